import pytest
from torch import distributed

from lagopt._processes import joining


def test_a_process_that_never_joins_is_named_and_not_waited_for_without_end(monkeypatch):
    monkeypatch.setattr(joining, "_SECONDS_TO_JOIN", 1.0)
    store = distributed.HashStore()
    store.set("here/2", "")
    with (
        pytest.warns(UserWarning, match="Processes.alone"),
        pytest.raises(RuntimeError, match=r"rank \[1\] have not"),
    ):
        joining._roll_call(store, 0, 3)
