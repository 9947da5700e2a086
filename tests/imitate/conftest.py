import pytest

from lagopt_imitate import _cloning


@pytest.fixture(autouse=True, scope="module")
def brief_cloning():
    """Every `imitate` makes a converged clone, and on the toys that takes few steps."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_cloning, "_STEPS", 150)
        yield
