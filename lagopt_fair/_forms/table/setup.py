"""From a problem spec to what every limit's fit shares: the columns' types, their order, and their laws."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np
import pandas as pd
import torch

from lagopt import RandomStream

from ..._evidence.histograms import Array
from ..._evidence.information import detection_limit
from ..._features.task import Rows
from ..._options import Option, OptionError
from ..._problem.spec import ProblemSpec
from ..._table.frame import find_columns
from ..._table.spelling import listed
from ..._terms.adversary import GroupLimit, is_built_in
from ..._terms.gap import Gap, refuse_continuous
from .audit import Audit
from .cells import OwnTypes
from .chain import Chain
from .derived import Relation, formulas_among, lookups_in
from .laws import Laws, train_laws
from .levels import codes_by_name, information, variables_of
from .mover import Mover
from .regression import Regression, regressions
from .values import Donors
from .view import View

_LEAST_NATS = 1e-4


@dataclass(frozen=True, eq=False)
class Setup:
    """`numbers` are the cells of the audit's rows, and `weights` those of the chain's columns."""

    mover: Mover
    view: View
    audit: Audit
    numbers: Array
    weights: torch.Tensor

    @classmethod
    def of(cls, specs: list[ProblemSpec]) -> Self:
        """The specs differ in their limits alone. Those that cannot be met are refused before training."""
        spec = specs[0]
        rows, n_training = Rows.joined([spec.training, spec.held_out]), len(spec.training)
        frame = spec.read_raw()
        types = OwnTypes.learn(spec.task.schema, frame)
        numbers, names = types.read(frame)[0], types.names
        weights = _weights(spec, frame, names)
        fixed = {place for place, weight in enumerate(weights) if math.isinf(weight)}
        learned = numbers[:n_training]
        relations, found = _relations(learned, types, fixed)
        derived = [each for each in relations if each.column not in fixed]
        for each in reversed(derived):  # A change to a source changes the derived column too.
            weights[list(each.sources)] += weights[each.column] / len(each.sources)

        codes, member = codes_by_name(spec.training), spec.training.membership()
        places = [
            at for at, name in enumerate(names) if name in codes and all(it.column != at for it in derived)
        ]
        # What tells least of the groups goes first, and so moves least: later columns must follow its moves.
        places.sort(key=lambda at: max(information(codes[names[at]], member), _LEAST_NATS) / weights[at])
        # A cell that is the same in all of a person's rows moves alike in them only if it comes first.
        varies = pd.DataFrame(learned).groupby(spec.training.person.cpu().numpy()).nunique().gt(1).mean()
        places.sort(key=lambda at: (at not in fixed, varies[at] > varies.max() / 10))
        donors = {at: Donors.learn(learned[:, at], codes[names[at]].cpu().numpy()) for at in places}
        with RandomStream(spec.seed, spec.device):
            laws = Laws(variables_of(spec.training, [names[at] for at in places]), len(spec.task.groups))
        chain = Chain(laws, spec.task.counts.sum(1), len(fixed & set(places))).to(spec.device)
        constants = {
            at: None if np.isnan(cell) else float(cell)
            for at, cell in enumerate(np.fmin.reduce(learned))
            if names[at] not in codes and at not in fixed
        }
        mover = Mover(types, chain, donors, relations, fixed, constants=constants)
        moving = torch.tensor(
            np.nan_to_num(weights[places], posinf=0.0), dtype=torch.float32, device=spec.device
        )
        setup = cls(
            mover,
            View.learn(learned, mover, found),
            Audit(rows, n_training),
            numbers,
            moving / moving.sum().clamp(min=1e-30),
        )
        raw = setup.view.of(numbers, mover)
        for limit in (limit for each in specs for limit in group_limits(each) if math.isfinite(limit.limit)):
            if isinstance(limit, Gap):
                refuse_continuous(limit, spec.task.groups)
            with RandomStream(spec.seed, torch.device("cpu")):
                setup._require_rows(limit, raw)
                setup._require_fixed_within(limit, fixed)
        train_laws(laws, spec)
        return setup

    def _require_rows(self, limit: GroupLimit, view: Array) -> None:
        training, held_out, strata = self.audit.samples(view, limit)
        if isinstance(limit, Gap) or not len(held_out):
            return
        if (least := detection_limit(held_out, training, strata.log_shares)) >= limit.limit:
            raise ValueError(
                f"'{limit.name}' of {limit.limit:g} cannot be shown on these rows: probes could miss "
                f"{least:.2g} nats in so few. Loosen it to {2 * least:.2g}, give more rows, or drop columns."
            )

    def _require_fixed_within(self, limit: GroupLimit, fixed: Collection[int]) -> None:
        def found(columns: Collection[int]) -> float:
            view = self.view.of(self.numbers, self.mover, columns)
            return float(self.audit.of(view, limit).low) if view.size else 0.0

        if not fixed or (together := found(fixed)) <= limit.limit:
            return
        alone = {self.mover.types.names[at]: found([at]) if len(fixed) > 1 else together for at in fixed}
        most_first = sorted(alone, key=alone.__getitem__, reverse=True)
        over = [name for name in most_first if alone[name] > limit.limit]
        blamed = (
            f"{listed(over, 20)} would {'each ' * (len(over) > 1)}break it alone"
            if over
            else f"No one column does it alone. Those that tell most come first: {listed(most_first, 20)}"
        )
        raise OptionError(
            f"The fixed columns break '{limit.name}': it is at least {together:.3g} on them, and must be "
            f"<= {limit.limit:g}. {blamed}. Loosen the limit, or take a column out of ",
            Option("fixed"),
            ".",
        )


def _relations(
    numbers: Array, types: OwnTypes, fixed: Collection[int]
) -> tuple[list[Relation], list[Regression]]:
    """The derived columns, in an order in which each can be computed, and all regressions."""
    are_numbers = [each.is_number for each in types.types]
    lookups = lookups_in(numbers, are_numbers, fixed)
    looked_up = {each.column for each in lookups}
    columns = [at for at, is_number in enumerate(are_numbers) if is_number and at not in looked_up]
    found = list(regressions(numbers, columns)) if len(columns) > 1 else []
    formulas = formulas_among(found, numbers, fixed)
    # Flags may be one category, spread out: then exactly one of them is set.
    flags = [at for at, each in enumerate(types.types) if len(each.keys) == 2 and at not in looked_up]
    return [*formulas, *lookups], [*found, *(regressions(numbers, flags) if len(flags) > 2 else ())]


def group_limits(spec: ProblemSpec) -> list[GroupLimit]:
    return [each for each in spec.terms.limits if is_built_in(each)]


def _weights(spec: ProblemSpec, frame: pd.DataFrame, names: list[str]) -> Array:
    """A fixed column's is infinite."""
    stated, fixed = spec.config.weights or {}, spec.config.fixed
    if not isinstance(stated, Mapping):
        raise ValueError(f'weights must be a dict such as {{"age": 3}}, not {stated!r}.')
    for name, weight in stated.items():
        if isinstance(weight, bool) or not isinstance(weight, Real) or not float(weight) > 0:
            raise ValueError(f"The weight of {name!r} must be a number above 0, not {weight!r}.")
    fixed = [fixed] if isinstance(fixed, str) else [] if fixed is None else fixed
    stated = {**stated, **dict.fromkeys(fixed, math.inf)}
    weights = pd.Series(1.0, index=names)
    for name, weight in zip(find_columns(frame, list(stated)), stated.values(), strict=True):
        if name not in names:
            raise OptionError(
                f"{name!r} can be neither fixed nor weighed, as it is not released: it is sensitive, the "
                "label, an id or free text. To release a column that was taken for one of the last two, "
                "state its type with ",
                Option("types"),
                ".",
            )
        weights[name] = weight
    return weights.to_numpy(copy=True)
