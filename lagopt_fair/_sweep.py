"""The trade-off curve: one fit for each of several limits."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median_low
from typing import TYPE_CHECKING, Any, cast

import pandas as pd
import torch
from sklearn.base import clone
from torch import nn

import lagopt
from lagopt import RandomStream, Sense

from ._estimator import FairEncoder
from ._fit.fitting import Fit
from ._fit.terms import PAPERS_LIMITS, constraints_of, refuse_repeated_limits
from ._model.encoder import Encoded
from ._model.precision import for_training
from ._progress import bar
from ._terms.gaps import gaps_among
from ._terms.leakage import Leakage
from ._terms.measured import Accuracy
from ._terms.objectives import LabelLoss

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
            | {"carries_nothing": encoder.fitted_.carries_nothing}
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

    def at(setting: Mapping[str, float]) -> FairEncoder:
        changed: FairEncoder = clone(encoder).set_params(limits={**(encoder.limits or {}), **setting})  # type: ignore[dict-item]
        return changed

    # One network and one step size serve all settings, so they are chosen for the middle one.
    middle = at({name: median_low(each) for name, each in values.items()})
    fit = Fit(middle, X, y, sensitive_features, encoder._seed())
    named = dict(zip(middle.limits, fit.problem.constraints, strict=False))  # type: ignore[arg-type]
    swept = {
        named[name]: _loosest_first(each, fit.problem.constraints[named[name]].sense)
        for name, each in values.items()
    }
    for gap in gaps_among(fit.limits):
        gap.limit = min(swept.get(gap.name, [gap.limit]))
    fit.plan(fit.problem, 1 / len(settings))
    points = _solve(fit, swept)
    if len(points) < len(settings):
        raise KeyboardInterrupt

    # The sealed rows are looked at only now, so that no look at them can reach another setting's encoder.
    encoders = []
    for setting in bar(settings, "judging", "setting", encoder.progress):
        trainer = fit.trainer(*points[tuple(values[name][stated] for name, stated in setting.items())])
        encoders.append(at(setting)._holding(fit.conclude(trainer, 1 / len(settings))))
    return Sweep(settings, encoders)


@for_training()
def _solve(
    fit: Fit, swept: Mapping[str, Sequence[float]]
) -> dict[tuple[float, ...], tuple[lagopt.Problem[Encoded], lagopt.Solution]]:
    for limit in fit.limits:
        if isinstance(limit, Leakage):
            limit.keep_probe()
    # A label is learned by heart if training piles up along the sweep.
    terms = [*cast("nn.Module", fit.problem.objective).modules(), *fit.limits]
    overfits = any(isinstance(term, LabelLoss | Accuracy) for term in terms)
    solver = fit.solver
    if fit.params.solver is None and not overfits:
        # Each run inherits the training before it. A long first one keeps that from tilting the curve.
        solver = replace(solver, steps=2 * solver.steps)
    solved = lagopt.sweep(
        fit.problem,
        solver,
        limits=swept,
        multipliers=fit.multipliers,
        weights_from="first" if overfits else "neighbour",
        seed=fit.seed,
        device=fit.device,
        progress=fit.params.progress,
    )
    return {tuple(point.setting.values()): (point.problem, point.solution) for point in solved.points}


def _loosest_first(values: Mapping[float, float], sense: Sense) -> list[float]:
    """What z has lost is hard to win back."""
    return sorted(values.values(), reverse=sense is not Sense.AT_LEAST)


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
