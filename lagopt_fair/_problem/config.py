"""What the user asked for, frozen at the start of a fit."""

import os
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from numbers import Integral
from os import PathLike
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils import check_random_state

from lagopt import DescentAscent, Multiplier, Processes

from .._networks import Network
from .._options import Option, OptionError
from .format_1 import Format1Fit, format_1_fit
from .terms import Limits, Objectives

MOST_COMPONENTS = 1_024
MOST_LEVELS = 12  # The certificate goes through every set of them.
_SMALL_GROUPS = ("refuse", "pool", "measure")


def is_scikit_learns(estimator: object) -> bool:
    return hasattr(estimator, "fit") and hasattr(estimator, "get_params")


@dataclass(frozen=True, kw_only=True)
class Config:
    """The parameters of `FairEncoder`, which documents them."""

    sensitive: str | Sequence[str] | None = None
    limits: Limits | None = None
    objective: Objectives = "reconstruction"
    form: str = "auto"
    estimator: Any = None
    levels: int | None = None
    small_groups: str = "refuse"
    weights: Mapping[str, float] | None = None
    fixed: str | Sequence[str] | None = None
    n_components: int | None = None
    confidence: float = 0.95
    id_column: str | None = None
    types: Mapping[str, str] | None = None
    cuts: Mapping[str, Sequence[float]] | None = None
    continuous: str | None = None
    keep_missing: bool = False
    positive: object = None
    needs_sensitive: bool = True
    network: Network | None = None
    multipliers: Mapping[str, float | Multiplier] | None = None
    solver: DescentAscent | None = None
    batch_size: int | None = None
    device: str | torch.device = "cpu"
    checkpoint: str | PathLike[str] | None = None
    progress: bool | None = None
    random_state: int | np.random.RandomState | None = None
    decides: bool = False  # Whether the levels are to be the decisions themselves, as for a classifier.

    def __post_init__(self) -> None:
        if self.small_groups not in _SMALL_GROUPS:
            raise ValueError(
                f"small_groups must be one of {', '.join(_SMALL_GROUPS)}, not {self.small_groups!r}."
            )
        if self.levels is not None and not (
            isinstance(self.levels, Integral) and 2 <= self.levels <= MOST_LEVELS
        ):
            raise ValueError(f"levels must be a whole number from 2 to {MOST_LEVELS}, not {self.levels!r}.")
        estimator = self.estimator
        if isinstance(estimator, type) and hasattr(estimator, "fit"):
            raise ValueError(f"estimator must be an instance and not a class: write {estimator.__name__}().")
        if not (estimator is None or is_scikit_learns(estimator) or callable(estimator)):
            raise ValueError(
                "estimator must be a scikit-learn estimator, a torch module, or a function "
                f"(n_inputs, n_outputs) -> module, not {estimator!r}."
            )
        n_components = 1 if self.n_components is None else self.n_components
        if not (isinstance(n_components, Integral) and 1 <= n_components <= MOST_COMPONENTS):
            raise ValueError(
                f"n_components must be a whole number from 1 to {MOST_COMPONENTS:,}, not {n_components!r}."
            )
        batch_size = 2 if self.batch_size is None else self.batch_size
        if not (isinstance(batch_size, Integral) and batch_size >= 2):
            raise ValueError(f"batch_size must be a whole number of 2 or more, not {self.batch_size!r}.")

    @classmethod
    def of(cls, params: Mapping[str, Any]) -> Self:
        """From an estimator's `get_params`, which may hold others too."""
        return cls(**{each.name: params[each.name] for each in fields(cls) if each.name in params})

    @cached_property
    def format_1_fit(self) -> Format1Fit | None:
        """The fit in `checkpoint`, if it was begun in format 1."""
        return format_1_fit(self.checkpoint)

    def draw_seed(self) -> int:
        """The seed of one fit, the same in all its processes."""
        if self.random_state is None:
            # Each restart with a new seed would add to the chance of a wrong certificate.
            if self.checkpoint is not None or os.environ.get("TORCHELASTIC_MAX_RESTARTS", "0") != "0":
                raise OptionError(
                    "A run can be resumed or restarted only with a seed. Give one with ",
                    Option("random_state"),
                    ".",
                )
            return Processes().first(secrets.randbelow(2**31))
        if isinstance(self.random_state, int | np.integer) and 0 <= self.random_state < 2**32:
            return int(self.random_state)
        return Processes().first(int(check_random_state(self.random_state).randint(2**31)))

    def usable_device(self) -> torch.device:
        Processes()  # Under torchrun, this makes a plain "cuda" the process's own GPU.
        try:
            return torch.empty(0, device=self.device).device
        except (RuntimeError, AssertionError) as error:
            raise ValueError(f"The device {self.device!r} cannot be used here: {error}") from error
