"""The output on the rows of all processes, so that a gap, a maximum or a ratio needs no rule of its own."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._batches import combine, leaves_of
from .communicator import MESSAGE_BYTES, Communicator
from .serialisation import as_bytes


class GlobalBatch:
    """Gathers each tensor of the output that `is_rows` on every process, with the same other dimensions.

    Only this process's rows have a gradient. It is multiplied by the number of processes, which the averaging
    of gradients divides by.

    Args:
        rows: How many this process has.
        is_rows: For each of `leaves_of(output, [rows])`.
        note: Anything that the caller wants the others to know, which saves it a message.

    Attributes:
        notes: Each process's `note`.
        is_complete: Whether all that any process took for rows was gathered.
    """

    def __init__(
        self, communicator: Communicator, output: object, rows: int, is_rows: Sequence[bool], note: Any = None
    ) -> None:
        self._output, self._rows = output, rows
        leaves = zip(leaves_of(output, [rows]), is_rows, strict=True)
        tensors = [leaf if marked else None for leaf, marked in leaves if isinstance(leaf, Tensor)]
        offered = {place: each for place, each in enumerate(tensors) if each is not None}
        kinds = {place: (len(tensors), each.dtype, *each.shape[1:]) for place, each in offered.items()}
        trained = {place for place, each in offered.items() if each.requires_grad}
        # A small output on the host goes with the message.
        is_small = (
            sum(each.nbytes if each.is_cpu else math.inf for each in offered.values()) < MESSAGE_BYTES / 2
        )
        told = communicator.every("the model's output", (rows, kinds, trained, is_small and offered, note))
        lengths, their_kinds, their_trained, sent, self.notes = zip(*told, strict=True)
        self.is_complete = all(each == kinds for each in their_kinds)
        shared = {
            at: it for at, it in offered.items() if all(each.get(at) == kinds[at] for each in their_kinds)
        }
        if shared and not all(sent):
            sent = _gathered(communicator, shared, lengths)
        self._parts = {place: [each[place] for each in sent] for place in shared}
        for place, tensor in shared.items():
            own = tensor.view_as(tensor)
            if any(place in each for each in their_trained):
                own.requires_grad_().register_hook(lambda it: it if it is None else it * len(lengths))
            self._parts[place][communicator.rank] = own

    def joined(self, otherwise: Callable[[Any], object] = lambda leaf: leaf, order: int = 1) -> object:
        """The output with all rows, by rank or in reverse. Any other leaf goes to `otherwise`."""
        place = -1

        def join(leaves: Sequence[Any]) -> object:
            nonlocal place
            (leaf,) = leaves
            place += isinstance(leaf, Tensor)
            is_gathered = isinstance(leaf, Tensor) and place in self._parts
            return torch.cat(self._parts[place][::order]) if is_gathered else otherwise(leaf)

        return combine([self._output], join, [self._rows])


def _gathered(
    communicator: Communicator, tensors: dict[int, Tensor], lengths: Sequence[int]
) -> tuple[dict[int, Tensor], ...]:
    """Each process's tensors. They travel as one vector of bytes, padded to the most rows."""
    padded = [
        torch.cat([each.detach(), each.new_zeros(max(lengths) - len(each), *each.shape[1:])])
        for each in tensors.values()
    ]
    device = next((each.device for each in padded if not each.is_cpu), padded[0].device)
    found = communicator.gather(torch.cat([as_bytes(each).to(device) for each in padded]))
    return tuple(
        {
            place: piece.to(like.device, copy=True).view(like.dtype).view(like.shape)[:length]
            for place, like, piece in zip(
                tensors, padded, flat.split([it.nbytes for it in padded]), strict=True
            )
        }
        for flat, length in zip(found, lengths, strict=True)
    )
