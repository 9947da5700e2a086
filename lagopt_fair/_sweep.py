"""The trade-off curve: one fit for each of several limits."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import TYPE_CHECKING, Any, cast

import pandas as pd
import torch
from sklearn.base import clone

import lagopt
from lagopt import RandomStream

from ._estimator import FairEncoder
from ._fit import fit_each
from ._problem.config import Config
from ._problem.terms import PAPERS_LIMITS, constraints_of, refuse_repeated_limits
from ._stating import state_problem
from ._verdict import carries_nothing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_SETTINGS = 100


@dataclass(frozen=True)
class Sweep:
    """The fitted `encoders`, and for each its `settings`: the swept limits, in the order given."""

    settings: list[dict[str, float]]
    encoders: list[FairEncoder]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each encoder. `utility` is its `score` on the held-out rows, in nats a row."""
        return pd.DataFrame(
            {f"{name}_limit": limit for name, limit in setting.items()}
            | {"utility": -encoder.fitted_.objective_value}
            | {"met": all(each.met for each in encoder.verdict_.values())}
            | {name: each.value for name, each in encoder.verdict_.items()}
            | {"carries_nothing": carries_nothing(encoder.verdict_)}
            for setting, encoder in zip(self.settings, self.encoders, strict=True)
        )

    def plot(self) -> "Figure":
        """Utility against the last swept limit, with a line for each value of the others."""
        return lagopt.plot_curve(self.table, [f"{name}_limit" for name in self.settings[0]], "utility", "met")


def sweep(
    encoder: FairEncoder,
    limits: Mapping[str, Sequence[float]],
    X: Any,
    y: Any = None,
    *,
    sensitive_features: Any = None,
) -> Sweep:
    """Fit `encoder` at every combination of the listed `limits`, for far less than as many fits would cost.

    Its own limits hold in all of them, unless they are swept; the default ones do not. A limit that is
    not met is marked in the table, and its encoder refuses to transform. All certified gaps hold together at
    the stated confidence, so any one may be chosen afterwards.

    Args:
        encoder: Gives the other parameters, and is not changed.
        limits: Registered names, each with the values to try.
    """
    with RandomStream(0, torch.device("cpu")):  # Making a plugin's constraint may draw its weights.
        values = _checked(limits, encoder)
    settings = [dict(zip(values, each, strict=True)) for each in itertools.product(*values.values())]

    def limits_at(setting: Mapping[str, float]) -> dict[str, float]:
        return {**cast("Mapping[str, float]", encoder.limits or {}), **setting}

    # One network and one step size serve all settings, so they are chosen for the middle one.
    middle = limits_at({name: median_low(each) for name, each in values.items()})
    config = Config.of(encoder.get_params(deep=False) | {"limits": middle})
    spec, table = state_problem(config, config.draw_seed(), X, y, sensitive_features)
    names = {stated: term.name for stated, term in zip(middle, spec.terms.limits, strict=True)}
    in_terms = [{names[name]: values[name][each] for name, each in setting.items()} for setting in settings]
    encoders = [
        clone(encoder).set_params(limits=limits_at(setting))._holding(fitted)
        for setting, fitted in zip(settings, fit_each(spec, table, in_terms), strict=True)
    ]
    return Sweep(settings, encoders)


def _checked(limits: Mapping[str, Sequence[float]], encoder: FairEncoder) -> dict[str, dict[float, float]]:
    """Each stated value with the limit that its constraint makes of it, which may be in other units."""
    if not isinstance(encoder.limits, Mapping | None):
        raise ValueError(f"To sweep, give the encoder's limits as a dict such as {PAPERS_LIMITS}.")
    if not isinstance(limits, Mapping) or not limits:
        raise ValueError('Nothing is swept. Give limits such as {"leakage": [0.02, 0.05, 0.1]}.')
    if encoder.checkpoint is not None:
        raise ValueError("A sweep cannot be resumed. Give an encoder with no checkpoint.")
    refuse_repeated_limits({**(encoder.limits or {}), **limits}, [])
    values = {}
    for name, listed in limits.items():
        if not pd.api.types.is_list_like(listed) or not len(listed):
            raise ValueError(f"To sweep '{name}', give a list of numbers, not {listed!r}.")
        made = [constraints_of({name: limit}, encoder.confidence)[0] for limit in listed]
        values[name] = {float(stated): float(each.limit) for stated, each in zip(listed, made, strict=True)}
        if len(set(values[name].values())) < len(values[name]):
            raise ValueError(f"'{name}' makes the same limit of two values. Leave one out: {values[name]}.")
    if (count := math.prod(map(len, values.values()))) > MOST_SETTINGS:
        raise ValueError(f"The sweep has {count:,} settings, and the most is {MOST_SETTINGS}.")
    return values
