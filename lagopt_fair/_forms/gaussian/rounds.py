"""Training in rounds, each of which stops short of an audit that it is forecast to fail."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from lagopt import AdaptivePI, DescentAscent, Multiplier, Problem, Run

from ..._terms.encoded import Encoded
from .problem import Setup
from .steering import LeakageForecast, leakages_to_steer

Multipliers = Mapping[str, float | Multiplier]


@dataclass(frozen=True)
class Round:
    """A run that has ended or, if it `would_miss`, has its last step and its audit still to come.

    Attributes:
        forecast: The latest, if any leakage is steered.
        earlier: The histories of the rounds before it.
    """

    run: Run
    forecast: LeakageForecast | None
    would_miss: bool
    earlier: list[pd.DataFrame] = field(default_factory=list)

    @classmethod
    def first(cls, setup: Setup, problem: Problem[Encoded]) -> "Round":
        return cls.of(setup, problem, problem, setup.solver, setup.multipliers, [])

    def next(self, setup: Setup, problem: Problem[Encoded], share: float) -> "Round":
        """Go on from the problem's weights, for this share of the first round's steps."""
        steered = problem if self.forecast is None else self.forecast.steered(setup, problem)
        earlier = [*self.earlier, self.run.history]
        # The limits are tightened from the first check on, and the multipliers must follow quickly.
        solver, steps = setup.solver, round(share * setup.solver.steps)
        solver = replace(solver, lr=max(share, 0.2) * solver.lr, steps=steps, check_every=steps // 8)
        solver = replace(solver, rule=AdaptivePI(integral=0.03, proportional=0.25), tolerance=None)
        return self.of(setup, problem, steered, solver, self.multipliers(setup, problem), earlier)

    @classmethod
    def of(
        cls,
        setup: Setup,
        problem: Problem[Encoded],
        trained: Problem[Encoded],
        solver: DescentAscent,
        multipliers: Multipliers,
        earlier: list[pd.DataFrame],
    ) -> "Round":
        """Train on `trained`, which is `problem` with any limits steered."""
        spec, folder = setup.spec, setup.spec.config.checkpoint
        run = trained.start(
            solver,
            multipliers=multipliers,
            confidence=spec.solver_confidence,
            seed=spec.seed + len(earlier),
            device=spec.device,
            progress=spec.config.progress,
            checkpoint=None if folder is None else Path(folder, f"run-{len(earlier) + 1}.pt"),
        )
        forecast = None
        while leakages_to_steer(setup, problem) and run.solve_round():
            forecast = LeakageForecast.of(setup, problem)
            if forecast.usage(problem) > 1:
                return cls(run, forecast, True, earlier)
            run.step()
        run.solve()
        return cls(run, forecast, False, earlier)

    def multipliers(self, setup: Setup, problem: Problem[Encoded]) -> Multipliers:
        """Those for a run that goes on from this one."""
        starts = dict(setup.multipliers)
        for name in problem.constraints:
            if (reached := self.run.latest.get(f"{name}_multiplier")) is not None:
                starts[name] = Multiplier.of(starts.get(name)).starting_at(reached)
        return starts

    def history(self) -> pd.DataFrame:
        """Of all rounds, with their steps counted on."""
        whole, *others = [*self.earlier, self.run.history]
        for later in others:
            whole = pd.concat([whole, later.iloc[1:].set_axis(later.index[1:] + whole.index[-1])])
        return whole
