import pytest

from lagopt_imitate import _cloning, _comparison


@pytest.fixture(autouse=True, scope="module")
def few_steps():
    """Every `imitate` makes a converged clone and compares with it. On the toys both take few steps."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_cloning, "_STEPS", 150)
        patch.setattr(_comparison, "_STEPS", 60)
        yield
