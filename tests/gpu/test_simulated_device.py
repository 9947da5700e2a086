"""The stand-in refuses what a real device refuses, or the tests on it would show nothing."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from tests.gpu.simulated import simulated


@pytest.mark.parametrize(
    "mix",
    [
        lambda there, here: there + here,
        lambda there, here: torch.cat([there, here]),
        lambda there, here: here[there.long()],
        lambda there, here: here.index_add(0, there.long(), there),
        lambda there, here: here.sum().add_(there.sum()),
        lambda there, here: nn.Linear(2, 2)(there),
    ],
)
def test_tensors_of_two_devices_do_not_mix(simulated_device, mix):
    with pytest.raises(RuntimeError, match="same device"):
        mix(torch.ones(2, device=simulated_device), torch.ones(2))


def test_scalars_and_indices_may_stay_on_the_cpu(simulated_device):
    here = torch.ones(2)
    picked = (here.to(simulated_device) * torch.tensor(3.0))[torch.tensor([1])]
    assert (picked.device.type, picked.cpu().numpy().tolist(), here.is_cpu) == (simulated_device, [3.0], True)


@pytest.mark.parametrize("read", [torch.Tensor.numpy, np.asarray])
def test_numpy_cannot_read_the_device(simulated_device, read):
    with pytest.raises(TypeError, match="to numpy"):
        read(torch.ones(2, device=simulated_device))


@pytest.mark.parametrize(
    "widen",
    [
        torch.Tensor.double,
        lambda there: torch.as_tensor(there, dtype=torch.float64),
        lambda there: torch.ones(2, dtype=torch.float64).to(there.device),
    ],
)
def test_only_mps_has_no_float64(widen):
    with simulated("cuda"):
        assert widen(torch.ones(2, device="cuda")).is_cuda
    with simulated("mps"), pytest.raises(TypeError, match="float64"):
        widen(torch.ones(2, device="mps"))


def test_a_module_trains_on_the_device(simulated_device):
    layer = copy.deepcopy(nn.Linear(2, 1).to(simulated_device))
    optimizer = torch.optim.Adam(layer.parameters(), fused=True)
    layer(torch.ones(3, 2, device=simulated_device)).sum().backward()
    optimizer.step()
    held = [layer.weight, layer.weight.grad, *optimizer.state[layer.weight].values()]
    assert {each.device.type for each in held} == {simulated_device}


def test_the_device_has_its_own_generator(simulated_device):
    before = torch.get_rng_state()
    assert not torch.equal(*(torch.randn(2, device=simulated_device) for _ in range(2)))
    assert torch.equal(torch.get_rng_state(), before)
