"""The one loop that every solver runs in."""

import time
from collections.abc import Mapping
from typing import TypedDict

import pandas as pd
import torch
from tqdm.auto import tqdm

from ._multiplier import Multiplier
from ._randomness import RandomStream
from ._solution import Solution, Status
from ._solver import Ending, Solver, Statement


class Options(TypedDict, total=False):
    """The options of `Problem.solve` and `Problem.start`.

    Attributes:
        multipliers: By constraint name, a number to fix its multiplier, or a `Multiplier`.
        seed: Fixes all that torch draws during the run; 0 by default. The global generators are left alone.
        device: Where to compute. By default, where the model or the variables are.
        max_steps: Stop after this many steps.
        max_seconds: Stop after this much time.
        progress: Whether to show a progress bar. By default only on a terminal.
    """

    multipliers: Mapping[str, float | Multiplier] | None
    seed: int
    device: str | torch.device | None
    max_steps: int | None
    max_seconds: float | None
    progress: bool | None


class Run:
    """A solve in progress, from `Problem.start`: call `step` while it returns True, and then `finish`."""

    def __init__(self, solver: Solver, statement: Statement, options: Options) -> None:
        self.steps = 0
        self._statement = statement
        self._options = options
        self._started = time.monotonic()
        self._ending: Ending | None = None
        self._solution: Solution | None = None
        self._random = RandomStream(options.get("seed", 0), statement.device)
        with self._random, torch.enable_grad():
            self._search = solver.start(statement)

    @property
    def latest(self) -> Mapping[str, float]:
        """The newest row of the history."""
        return self._search.history[-1]

    def step(self, batch: object | None = None) -> bool:
        """Take one step, on `batch` or else the problem's next one. Returns whether the run goes on."""
        if self._ending is None:
            with self._random, torch.enable_grad():
                ending = self._search.step(batch)
            self.steps += 1
            self._ending = ending or self._spent_budget()
        return self._ending is None

    def solve(self) -> Solution:
        """Take all the remaining steps. Ctrl-C returns the best iterate so far."""
        shown = self._options.get("progress")
        hidden = None if shown is None else not shown
        with tqdm(desc="solving", unit="step", initial=self.steps, leave=False, disable=hidden) as bar:
            try:
                latest = None
                while self.step():
                    if self.latest is not latest:
                        latest = self.latest
                        bar.total = self._search.planned_steps
                        bar.set_postfix(objective=latest["objective"], refresh=False)
                    bar.update()
            except KeyboardInterrupt:
                self._ending = Ending(Status.INTERRUPTED)
        return self.finish()

    def finish(self) -> Solution:
        """End the run here, and return the best iterate. A model is left at that iterate."""
        if self._solution is None:
            self._ending = self._ending or Ending(Status.INTERRUPTED)
            with self._random, torch.enable_grad():
                outcome = self._search.outcome()
            history = pd.DataFrame(self._search.history).astype({"step": int}).set_index("step")
            self._solution = Solution(
                variables=outcome.variables,
                model=self._statement.model,
                objective=outcome.objective,
                constraints=outcome.constraints,
                status=self._ending.status,
                detail=self._ending.detail,
                steps=self.steps,
                history=history,
            )
        return self._solution

    def _spent_budget(self) -> Ending | None:
        max_steps, max_seconds = self._statement.max_steps, self._options.get("max_seconds")
        if max_steps is not None and self.steps >= max_steps:
            return Ending(Status.OUT_OF_STEPS)
        if max_seconds is not None and time.monotonic() - self._started >= max_seconds:
            return Ending(Status.OUT_OF_TIME)
        return None
