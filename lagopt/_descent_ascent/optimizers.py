"""Making, pacing and saving torch optimisers."""

from collections.abc import Iterable
from enum import Enum
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from .._checkpoint import CheckpointMismatch


def adam(parameters: Iterable[Tensor], lr: float, momentum: float, weight_decay: float = 0.0) -> Optimizer:
    # Momentum is delay, and players who answer each other late go round in circles. The short second
    # moment lets the step size follow a multiplier that grows by factors.
    return torch.optim.AdamW(parameters, lr, betas=(momentum, 0.99), weight_decay=weight_decay, fused=True)


def step_at(optimizer: Optimizer, pace: float) -> None:
    """Step at a share of the optimiser's rates. They are put back, as their owner may schedule them too."""
    rates = [group["lr"] for group in optimizer.param_groups]
    try:
        for group in optimizer.param_groups:
            group["lr"] = group["lr"] * pace
        optimizer.step()
    finally:
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate


def check_optimizer(optimizer: Optimizer, trained: list[Tensor]) -> None:
    if isinstance(optimizer, torch.optim.LBFGS):
        raise ValueError(
            "LBFGS cannot follow moving multipliers. Use a first-order optimiser, or QuasiNewton."
        )
    # Nothing would move, and an objective that stands still looks converged.
    held = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
    if held.isdisjoint(map(id, trained)):
        raise ValueError(
            "The optimiser holds none of the trained parameters. Make it from this model's, or give a "
            "function such as optimizer=lambda parameters: torch.optim.SGD(parameters, lr=0.1)."
        )


def optimizer_state(optimizer: Optimizer) -> dict[str, Any]:
    """Without settings that are enums, as nuPI has: a safe load refuses them, and they never change."""
    state = optimizer.state_dict()
    groups = [
        {key: value for key, value in group.items() if not isinstance(value, Enum)}
        for group in state["param_groups"]
    ]
    return {**state, "param_groups": groups}


def load_optimizer(optimizer: Optimizer, state: dict[str, Any]) -> None:
    live, saved = optimizer.state_dict()["param_groups"], state["param_groups"]
    if [group["params"] for group in live] != [group["params"] for group in saved]:
        raise CheckpointMismatch("the optimiser's parameters")
    groups = [ours | theirs for ours, theirs in zip(live, saved, strict=True)]
    optimizer.load_state_dict({**state, "param_groups": groups})
