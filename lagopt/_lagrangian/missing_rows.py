"""Keeps an entry of 0 / 0 out of the gradient, without asking the device whether there is one."""

import heapq
from functools import partial
from typing import Any

import torch
from torch import Tensor

# 0 / 0 arises where rows have been summed. Clearing a language model's logits too costs a tenth of a step.
_MOST_ENTRIES = 2**20


def forgive_where(needed: Tensor, surrogates: Tensor, objective: Tensor) -> None:
    """`forgive_missing_rows`, if `needed` is true. Otherwise NaN stays, since a GradScaler looks for it."""
    for node in _not_shared(surrogates, objective):
        node.register_hook(partial(_without_nan, needed))


def _without_nan(needed: Tensor, inputs: tuple[Tensor | None, ...], _: object) -> tuple[Tensor | None, ...]:
    return tuple(
        each.masked_fill(each.isnan() & needed.to(each.device), 0.0)
        if each is not None and each.layout is torch.strided and each.numel() <= _MOST_ENTRIES
        else each
        for each in inputs
    )


def _not_shared(value: Tensor, other: Tensor) -> list[Any]:
    """The nodes of `value` that `other` lacks. Going from the newest back, it stops short of the model's."""
    waiting: list[tuple[int, int, Any]] = []
    queued, own, found = set(), set(), []

    def reach(node: Any, is_own: bool) -> None:
        if node is None or not node.next_functions:
            return
        if node not in queued:
            queued.add(node)
            heapq.heappush(waiting, (-node._sequence_nr(), len(queued), node))
            if is_own:
                own.add(node)
        elif not is_own:
            own.discard(node)

    reach(value.grad_fn, True)
    reach(other.grad_fn, False)
    while own:
        node = heapq.heappop(waiting)[2]
        if is_own := node in own:
            own.remove(node)
            found.append(node)
        for earlier, _ in node.next_functions:
            reach(earlier, is_own)
    return found
