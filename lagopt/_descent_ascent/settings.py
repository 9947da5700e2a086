"""What a user can set on the descent-ascent solver."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, get_args

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from .._lagrangian import AdaptivePI, Rule

Order = Literal["alternating", "simultaneous", "extragradient"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    lr: float = 1e-2
    adversary_lr: float = 5e-3
    weight_decay: float = 0.0
    steps: int = 20_000
    rule: Rule = field(default_factory=AdaptivePI)
    order: Order = "alternating"
    primal_steps: int = 1
    optimizer: Optimizer | Callable[[list[Tensor]], Optimizer] | None = None
    scheduler: LRScheduler | Callable[[Optimizer], LRScheduler] | None = None
    adversary_optimizer: Callable[[list[Tensor]], Optimizer] | None = None
    check_every: int = 100
    tolerance: float | None = 2e-3
    repairs: int = 4
    accumulate: int = 1
    max_grad_norm: float | None = None
    autocast: torch.dtype | None = None
    capture: bool = False

    def __post_init__(self) -> None:
        for name in ("lr", "adversary_lr", "steps", "primal_steps", "check_every"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be above 0, not {getattr(self, name)}.")
        if not (isinstance(self.accumulate, int) and self.accumulate > 0):
            raise ValueError(f"accumulate must be a whole number above 0, not {self.accumulate!r}.")
        if self.max_grad_norm is not None and not self.max_grad_norm > 0:
            raise ValueError(f"max_grad_norm must be above 0, or None, not {self.max_grad_norm}.")
        if self.autocast not in (None, torch.bfloat16):
            raise ValueError(
                f"autocast must be torch.bfloat16 or None, not {self.autocast!r}. The solver does not scale "
                "the loss, so gradients would underflow in float16. For that, use a Lagrangian with a "
                "GradScaler."
            )
        if self.order not in get_args(Order):
            raise ValueError(f"order must be one of {', '.join(get_args(Order))}, not {self.order!r}.")
        if self.optimizer is not None and (self.lr, self.weight_decay) != (Settings.lr, 0.0):
            raise ValueError("lr and weight_decay are for the default optimiser. Set them on your own.")
        if self.adversary_optimizer is not None and self.adversary_lr != Settings.adversary_lr:
            raise ValueError("adversary_lr is for the adversaries' default optimiser. Set it on your own.")
        if isinstance(self.scheduler, LRScheduler) and self.scheduler.optimizer is not self.optimizer:
            raise ValueError("Give the scheduler's own optimiser as optimizer=, or make it in a function.")
