import importlib
import sys

import pytest


@pytest.mark.parametrize(
    ("extra", "absent"),
    [("lightning", "lightning"), ("transformers", "transformers"), ("transformers", "accelerate")],
)
def test_an_adapter_without_its_extra_says_what_to_install(extra, absent, monkeypatch):
    monkeypatch.delitem(sys.modules, f"lagopt.{extra}", raising=False)
    for name in {absent, *(each for each in sys.modules if each.startswith(f"{absent}."))}:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=rf'pip install "lagopt\[{extra}\]"'):
        importlib.import_module(f"lagopt.{extra}")
