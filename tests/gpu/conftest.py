import pytest
import torch

from lagopt_imitate import _cloning, _comparison
from tests.gpu.simulated import simulated

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(autouse=True)
def brief_imitation(monkeypatch):
    """Every `imitate` trains a clone and compares with it. These tests ask only that two runs agree."""
    monkeypatch.setattr(_cloning, "_STEPS", 20)
    monkeypatch.setattr(_comparison, "_STEPS", 20)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    """Each test also runs on the CPU, so that it is known to be right where there is no GPU."""
    return request.param


@pytest.fixture(params=["cuda", "mps"])
def simulated_device(request):
    """The name of a device that is simulated for the length of the test."""
    with simulated(request.param):
        yield request.param
