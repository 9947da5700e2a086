"""Putting back the buffers that a forward pass has changed, such as batch statistics."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

_LARGE = 2**18


class _Copy(NamedTuple):
    buffer: Tensor
    value: Tensor
    version: int

    def is_current(self, buffer: Tensor | None) -> bool:
        """Batch statistics change without a new version, so a small buffer is current only if empty."""
        return buffer is self.buffer and not 0 < buffer.numel() < _LARGE and buffer._version == self.version


class Buffers:
    """The buffers of some modules, which a forward pass may write to or replace."""

    def __init__(self, root: nn.Module) -> None:
        self._slots = [(module._buffers, name) for module in root.modules() for name in module._buffers]
        self._copies: list[_Copy | None] = [None] * len(self._slots)

    def keep(self) -> None:
        for index, ((holder, name), kept) in enumerate(zip(self._slots, self._copies, strict=True)):
            if (buffer := holder.get(name)) is None or nn.parameter.is_lazy(buffer):
                self._copies[index] = None
            elif kept is None or not kept.is_current(buffer):
                self._copies[index] = _Copy(buffer, buffer.detach().clone(), buffer._version)

    @torch.no_grad()
    def restore(self) -> None:
        for (holder, name), kept in zip(self._slots, self._copies, strict=True):
            if kept is not None and not kept.is_current(holder.get(name)):
                fits = kept.buffer.shape == kept.value.shape
                holder[name] = kept.buffer if fits else kept.value
                if fits:
                    # `.data` keeps the version, which a graph that is still to be used has noted.
                    (kept.buffer.data if kept.buffer.layout is torch.strided else kept.buffer).copy_(
                        kept.value
                    )

    def are_spoiled(self) -> bool:
        """Whether one that was finite no longer is."""
        return any(
            kept is not None and not _is_finite(holder.get(name)) and _is_finite(kept.value)
            for (holder, name), kept in zip(self._slots, self._copies, strict=True)
        )


@contextmanager
def sparing_buffers(root: nn.Module, *, always: bool = False) -> Iterator[None]:
    """Put the buffers back if the block leaves one not finite, or else if `always`."""
    buffers = Buffers(root)
    buffers.keep()
    yield
    if always or buffers.are_spoiled():
        buffers.restore()


def _is_finite(buffer: Tensor | None) -> bool:
    if buffer is None or not buffer.is_floating_point() or buffer.layout != torch.strided:
        return True
    return bool(buffer.isfinite().all())
