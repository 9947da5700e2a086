"""Which tests belong to `make test-extras`, and the order in which the files run."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parent
# With -m "not extras" these are not even imported, so the packages that they need may be absent.
EXTRAS = (
    "lagopt/lightning.py",
    "lagopt/transformers.py",
    "tests/core/frameworks",
    "tests/core/quasi_newton/test_quasi_newton_convex.py",
    "tests/fair/files/test_dask.py",
    "tests/imitate",
)
# One worker runs a whole file, so a long one that starts last would leave the other idle.
LONG = ("tests/manual/test_pages.py", "tests/core/test_plugins.py", "tests/core/test_examples.py")


def is_among(path, names):
    return any(path.is_relative_to(ROOT / name) for name in names)


def pytest_ignore_collect(collection_path, config):
    return (config.option.markexpr == "not extras" and is_among(collection_path, EXTRAS)) or None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if is_among(item.path, EXTRAS) or "chromium" in item.fixturenames:
            item.add_marker("extras")
    items.sort(key=lambda item: not is_among(item.path, LONG))
