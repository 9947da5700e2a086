"""Networks compute in float32 and evidence in float64, whatever the caller's default dtype or autocast."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor


def float64_device(device: torch.device) -> torch.device:
    """Where to compute in float64: on `device`, unless it is Apple's MPS, which has no such type."""
    return torch.device("cpu") if device.type == "mps" else device


def in_float64(tensor: Tensor) -> Tensor:
    """On the tensor's `float64_device`."""
    return tensor.to(float64_device(tensor.device)).double()


@contextmanager
def without_autocast() -> Iterator[None]:
    """Half precision would judge another encoder than is released, and with weaker probes."""
    accelerator = torch.accelerator.current_accelerator()
    with ExitStack() as stack:
        for kind in ("cpu",) if accelerator is None else ("cpu", accelerator.type):
            if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        yield


@contextmanager
def for_training() -> Iterator[None]:
    """Undo the caller's `autocast`, `no_grad` and `inference_mode`."""
    with without_autocast(), torch.inference_mode(False), torch.enable_grad():
        yield


def on_cpu(figure: float | torch.Tensor) -> torch.Tensor:
    """In float64, which not every device has."""
    return torch.as_tensor(figure.cpu() if isinstance(figure, torch.Tensor) else figure, dtype=torch.float64)
