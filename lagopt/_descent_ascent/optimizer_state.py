"""The optimisers, the scheduler and the multipliers in a checkpoint."""

from enum import Enum
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from .._checkpoint import CheckpointMismatch
from .._lagrangian import DualUpdate
from .primal import Primal


def state_of(primal: Primal, lagrangian: DualUpdate) -> dict[str, Any]:
    return {
        "kinds": _kinds(primal, lagrangian),
        "optimizers": [_without_enums(each.state_dict()) for each in _optimizers(primal, lagrangian)],
        "scheduler": None if primal.scheduler is None else primal.scheduler.state_dict(),
        "ascent": [tensor.detach() for tensor in _tensors(lagrangian)],
    }


@torch.no_grad()
def load(primal: Primal, lagrangian: DualUpdate, state: dict[str, Any]) -> None:
    if state["kinds"] != _kinds(primal, lagrangian):
        raise CheckpointMismatch("the optimisers or the scheduler")
    for optimizer, saved in zip(_optimizers(primal, lagrangian), state["optimizers"], strict=True):
        _load_optimizer(optimizer, saved)
    if primal.scheduler is not None:
        primal.scheduler.load_state_dict(state["scheduler"])
    for tensor, saved in zip(_tensors(lagrangian), state["ascent"], strict=True):
        tensor.copy_(saved)


def _optimizers(primal: Primal, lagrangian: DualUpdate) -> list[Optimizer]:
    optimizers = (primal.optimizer, lagrangian.ascent.optimizer, lagrangian.adversaries.optimizer)
    return [each for each in optimizers if each is not None]


def _kinds(primal: Primal, lagrangian: DualUpdate) -> list[str]:
    return [type(each).__name__ for each in (*_optimizers(primal, lagrangian), primal.scheduler)]


def _tensors(lagrangian: DualUpdate) -> list[Tensor]:
    return [lagrangian.multipliers, *lagrangian.ascent.memory()]


def _without_enums(state: dict[str, Any]) -> dict[str, Any]:
    """nuPI has settings that are enums. A safe load refuses them, and they never change."""
    groups = [
        {key: value for key, value in group.items() if not isinstance(value, Enum)}
        for group in state["param_groups"]
    ]
    return {**state, "param_groups": groups}


def _load_optimizer(optimizer: Optimizer, state: dict[str, Any]) -> None:
    live, saved = optimizer.state_dict()["param_groups"], state["param_groups"]
    if [group["params"] for group in live] != [group["params"] for group in saved]:
        raise CheckpointMismatch("the optimiser's parameters")
    groups = [ours | theirs for ours, theirs in zip(live, saved, strict=True)]
    optimizer.load_state_dict({**state, "param_groups": groups})
