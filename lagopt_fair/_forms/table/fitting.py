"""Solve for the least change, audit the result, and go further where the audit finds too much."""

import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from lagopt import (
    Constraint,
    ConstraintResult,
    DescentAscent,
    Estimate,
    Multiplier,
    Problem,
    RandomStream,
    Solution,
    Status,
)

from ..._evidence.histograms import Array
from ..._evidence.information import TRAINING_ROWS
from ..._features.task import Rows
from ..._problem.spec import ProblemSpec
from ..._terms.adversary import GroupLimit, is_built_in
from ..._verdict import Verdict
from .chain import Moved
from .limits import Change, Forecast, WithinClasses
from .mover import Mover
from .setup import Setup, group_limits
from .view import ranks

_BATCH, _ROWS_TO_STEER = 256, 1_024
_STEPS, _FIRST_STRENGTHS = 120, (0.0, 0.3, 0.55, 0.75, 0.9)
_TIGHTENINGS, _NOISES = 2, (0.0, 0.2, 0.5, 0.8)


@dataclass(frozen=True, eq=False)
class Candidate:
    """`moved` are the cells that the verdict is about."""

    spec: ProblemSpec
    setup: Setup
    mover: Mover
    moved: Array
    verdict: dict[str, Verdict]
    history: pd.DataFrame


class Fit:
    """One setting of the limits, with the latest solution and the last audit's cells and findings."""

    _trained: Solution
    _results: Mapping[str, ConstraintResult]
    _moved: Array

    def __init__(self, setup: Setup, spec: ProblemSpec) -> None:
        self._setup, self._spec, self._stated = setup, spec, group_limits(spec)
        self._mover = replace(setup.mover, chain=copy.deepcopy(setup.mover.chain))
        share = len(spec.held_out) / len(spec.training)
        self._forecasts = {
            each.name: (Forecast if each.given == "nothing" else WithinClasses)(each, spec.task, share)
            for each in self._stated
        }
        terms: list[Constraint[Any]] = [
            self._forecasts[each.name] if is_built_in(each) else each for each in spec.terms.limits
        ]
        self._has_others = len(self._stated) < len(terms)
        self._reads_z = any(type(each) is not Forecast for each in terms)
        self._mover.chain.follows_moves = self._reads_z
        self._problem: Problem[Moved] = Problem(
            Change(setup.weights),
            terms,
            model=self._mover.chain,
            data=spec.training.batches(_BATCH, shuffle=True),
            validation=(spec.held_out if self._reads_z else _some_of(spec.held_out, spec.seed)).batches(
                _ROWS_TO_STEER
            ),
        )
        persons = setup.audit.rows.person.cpu().numpy()
        self._uniforms = self._mover.uniforms(str(spec.seed).encode(), persons)
        self._found: dict[str, Estimate] = {}

    def run(self) -> Candidate:
        self._solve(_STEPS, self._start())
        history = self._trained.history
        self._audit()
        for _ in self._remedies() if self._unmet() else ():
            self._audit()
            if not self._unmet():
                break
        self._mover.chain.follows_moves = False
        verdict = {
            name: Verdict.of(
                self._results[name],
                term,
                self._trained.constraints[name].multiplier,
                self._spec.config.confidence,
            )
            for name, term in self._problem.constraints.items()
        }
        verdict |= {it.name: _audited(it, self._found[it.name], verdict[it.name]) for it in self._stated}
        return Candidate(self._spec, self._setup, self._mover, self._moved, verdict, history)

    @torch.no_grad()
    def _start(self) -> dict[str, Multiplier]:
        """Set all columns to the least strength that keeps the forecasts, and guess the multipliers.

        A multiplier is a ratio of slopes: the change is about linear in the strength s, and a leakage
        goes as (1 - s)^2.
        """
        chain, rows = self._mover.chain, _some_of(self._spec.training, self._spec.seed)
        forecasts = [each for each in self._forecasts.values() if 0 < each.limit < math.inf]
        if self._reads_z:
            return {}
        for strength in _FIRST_STRENGTHS:
            chain.set_strength(strength)
            with RandomStream(self._spec.seed, self._spec.device):
                output = chain(rows)
            if all(each.to(self._spec.device)(output).value <= each.limit for each in forecasts):
                break
        slope = float(Change(self._setup.weights)(output)) / max(strength, 0.1) * (1 - strength) / 2
        return {each.name: Multiplier(start=min(slope / each.limit, 1e3)) for each in forecasts}

    def _remedies(self) -> Iterator[None]:
        """Apply one after another, from the mildest on, and pause after each for an audit."""
        for _ in range(_TIGHTENINGS):
            if telling := self._telling_columns():
                self._mover = replace(self._mover, redrawn={*self._mover.redrawn, *telling})
                yield
            for limit in self._unmet():
                self._tighten(limit)
            starts = {name: _from_last(each.multiplier) for name, each in self._trained.constraints.items()}
            self._solve(_STEPS * 2 // 3, starts)
            yield
        # The laws are wrong where the probes look. What follows depends on them less and less.
        columns = set(range(self._setup.numbers.shape[1])) - set(self._mover.fixed)
        self._mover = replace(self._mover, redrawn=columns)
        self._mover.chain.set_strength(1.0)
        for noise in _NOISES:
            self._mover.chain.noise = noise
            self._results = self._problem.start(**self._options()).finish().constraints
            yield

    def _solve(self, steps: int, multipliers: dict[str, Multiplier]) -> None:
        """A term that reads z may have an adversary to train, and has no remedy but the solver's repairs."""
        steps *= 3 if self._reads_z else 1
        solver = DescentAscent(
            lr=0.1,
            adversary_lr=0.01,
            steps=steps,
            check_every=steps // 4,
            tolerance=None,
            repairs=3 if self._has_others else 0,
        )
        self._trained = self._problem.solve(solver, multipliers=multipliers, **self._options())
        self._results = self._trained.constraints
        if self._trained.status is Status.INTERRUPTED:
            raise KeyboardInterrupt

    def _options(self) -> Any:
        spec = self._spec
        # For the leakages and gaps, it is the audit that leaves room for chance.
        confidence = spec.solver_confidence if self._has_others else None
        return {
            "seed": spec.seed,
            "device": spec.device,
            "progress": spec.config.progress,
            "confidence": confidence,
        }

    def _audit(self) -> None:
        setup = self._setup
        self._moved, by_laws = self._mover.moved(setup.numbers, setup.audit.rows, self._uniforms)
        view = setup.view.of(self._moved, self._mover)
        with RandomStream(self._spec.seed, torch.device("cpu")):
            self._found = {each.name: setup.audit.of(view, each, by_laws) for each in self._stated}

    def _unmet(self) -> list[GroupLimit]:
        return [each for each in self._stated if not _holds(each, self._found[each.name])]

    def _tighten(self, limit: GroupLimit) -> None:
        forecast, found = self._forecasts[limit.name], self._found[limit.name]
        width = float(found.high) - float(found.value)
        share = (limit.limit - width) / max(float(found.value), 1e-9)
        reached = min(forecast.limit, max(float(self._results[limit.name].value), forecast.limit / 10))
        forecast.limit = reached * (min(max(0.9 * share, 0.1), 0.8) if math.isfinite(share) else 0.1)

    def _telling_columns(self) -> set[int]:
        """Those whose exact values tell of the groups. No move between levels can mend that."""
        setup, mover = self._setup, self._mover
        levels = dict(zip(mover.donors, mover.levels(self._moved).T, strict=True))
        found = set()
        for column, details in setup.view.details(self._moved, mover).items():
            if details and column not in {*mover.fixed, *mover.redrawn}:
                level = levels.get(column, np.zeros(len(self._moved), int))
                parts = [ranks(self._moved[:, column]), *details]
                with RandomStream(self._spec.seed, torch.device("cpu")):
                    if any(setup.audit.tells(level, parts, each) for each in self._unmet()):
                        found.add(column)
        return found


def _some_of(rows: Rows, seed: int) -> Rows:
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))[:_ROWS_TO_STEER]]


def _from_last(multiplier: float | torch.Tensor) -> Multiplier:
    return Multiplier(start=min(float(torch.as_tensor(multiplier).abs().max()), 1e3))


def _holds(limit: GroupLimit, found: Estimate) -> bool:
    return float(found.high) <= limit.limit + limit.tolerance


def _audited(limit: GroupLimit, found: Estimate, of_training: Verdict) -> Verdict:
    notes = dict(found.notes or {})
    return replace(
        of_training,
        value=float(found.high),
        limit=limit.limit,
        met=_holds(limit, found),
        kind="audited",
        estimate=float(found.value),
        interval=(float(found.low), float(found.high)),
        confidence=limit.confidence,
        on_training_rows=notes.pop(TRAINING_ROWS, None),
        probes=notes,
    )
