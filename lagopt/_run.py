"""The one loop that every solver runs in."""

import math
import os
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import TypedDict

import numpy as np
import pandas as pd
import torch
from tqdm.auto import tqdm

from ._batches import map_tensors
from ._checkpoint import Checkpoint, CheckpointMismatch
from ._identity import identity_of
from ._multiplier import Multiplier
from ._processes import deferring_ctrl_c, require_same_settings
from ._randomness import RandomStream
from ._solution import Solution, Status
from ._solver import Ending, Outcome, ProblemSpec, RunsAhead, Solver

_CHECKPOINT_EVERY = 500


class Options(TypedDict, total=False):
    """The options of `Problem.solve` and `Problem.start`.

    Attributes:
        multipliers: By constraint name, a number to fix its multiplier, or a `Multiplier`.
        confidence: That of the interval on held-out rows, whose worse end must keep the limit; 0.95 by
            default. With None, the bare figure is judged.
        seed: Fixes all that torch draws during the run; 0 by default. The global generators are left alone.
        device: Where to compute. By default, where the model or the variables are.
        max_steps: Stop after this many steps.
        max_seconds: Stop after this much time.
        progress: Whether to show a progress bar. By default only on a terminal.
        callbacks: Each is called with every new row of the history. One that returns True stops the run.
        checkpoint: A file that the run is saved to, and resumed from if it exists.
        checkpoint_every: The steps between two saves; 500 by default.
    """

    multipliers: Mapping[str, float | Multiplier] | None
    confidence: float | None
    seed: int
    device: str | torch.device | None
    max_steps: int | None
    max_seconds: float | None
    progress: bool | None
    callbacks: Sequence[Callable[[Mapping[str, float]], object]]
    checkpoint: str | os.PathLike[str] | None
    checkpoint_every: int


class Run:
    """A solve in progress, from `Problem.start`: call `step` while it returns True, and then `finish`.

    Attributes:
        steps: How many have been taken, those on a skipped batch included.
    """

    def __init__(self, solver: Solver, spec: ProblemSpec, options: Options) -> None:
        self.steps = 0
        self._options = options
        self._started = time.monotonic()
        self._ending: Ending | None = None
        self._solution: Solution | None = None
        self._given: list[object] = []
        self._rows_told = 0
        self._in_mid_step = False
        self._ctrl_c = False
        self._communicator = communicator = spec.communicator
        every, path = options.get("checkpoint_every", _CHECKPOINT_EVERY), options.get("checkpoint")
        seed, self._save_every, path = communicator.first(
            "the options", (options.get("seed", 0), every, path)
        )
        if self._save_every < 1:
            raise ValueError(f"checkpoint_every must be at least 1, not {self._save_every}.")
        require_same_settings(communicator, lambda: identity_of(solver, spec, seed))
        self._random = RandomStream(seed, spec.device)
        with self._random, torch.enable_grad():
            self._state = solver.start(spec)
        self._spec = spec = self._state.spec
        self._ahead = self._state if isinstance(self._state, RunsAhead) else None
        self._checkpoint = None if path is None else Checkpoint(path, identity_of(solver, spec, seed))
        if self._checkpoint is not None:
            self._resume(self._checkpoint)
            if self._ending is None and communicator.writes:
                self._checkpoint.require_room()
        communicator.every("the first step", None)

    @property
    def latest(self) -> Mapping[str, float]:
        """The last step's figures, with the history's keys. Between checks they are the training batch's."""
        return self._state.latest

    @property
    def history(self) -> pd.DataFrame:
        """The checks so far, as in `Solution.history`."""
        rows = [dict(row) for row in self._state.history]
        steps = pd.Index([int(row.pop("step")) for row in rows], name="step")
        return pd.DataFrame(rows, index=steps)

    def step(self, batch: object | None = None) -> bool:
        """Take one step, on `batch` or else the problem's next one. Returns whether the run goes on.

        Under `DescentAscent(accumulate=...)`, given batches wait until there are enough for a step.
        """
        if self._ending is None:
            with self._communicator.working():
                if batch is None and self._spec.caller_brings_batches:
                    raise ValueError("The problem has no data=, so each step needs a batch: run.step(batch).")
                if batch is not None and len(self._given) + 1 < self._state.batches_a_step:
                    self._given.append(map_tensors(batch, torch.clone))  # The caller may reuse its memory.
                else:
                    given, self._given = self._given + ([] if batch is None else [batch]), []
                    self._take(self._one_step(given))
        return self._ending is None

    def _advance(self, allowed: float) -> bool:
        """As `step`, but it may take many: up to the next save, or the last step that is allowed."""
        if self._ending or self._ahead is None or not self._ahead.may_run_ahead:
            return self.step()
        most = int(min(allowed, self._save_every - self.steps % self._save_every))
        if self._spec.max_steps is not None:
            most = min(most, self._spec.max_steps - self.steps)
        with self._communicator.working():
            self._take(self._ahead.run_ahead(most, self._spent_time))
        return self._ending is None

    def _one_step(self, given: Sequence[object]) -> Iterator[Ending | None]:
        yield self._state.step(given)

    def _take(self, steps: Iterator[Ending | None]) -> None:
        # A step that was cut off leaves its mark for good: no later state is the unbroken run's.
        torn, self._in_mid_step = self._in_mid_step, True
        with self._random, torch.enable_grad():
            for self._ending in steps:
                self.steps += 1
        self._in_mid_step = torn
        self._ending = self._ending or self._spent_steps()
        pause = self._tell_callbacks() or self._spent_time() or self._interrupted()
        # What stops one process stops all, at this step.
        endings, pauses = zip(
            *self._communicator.every("the end of a step", (self._ending, pause)), strict=True
        )
        self._ending, pause = next(filter(None, endings), None), next(filter(None, pauses), None)
        if self._ending or pause or self.steps % self._save_every == 0:
            self._save()
        self._ending = self._ending or pause

    def solve(self) -> Solution:
        """Take all the remaining steps. Ctrl-C returns the best iterate so far."""
        self._go_on(pauses=False)
        return self.finish()

    def solve_round(self) -> bool:
        """Take steps until the next would end a round with its audits. Returns whether the run goes on."""
        self._go_on(pauses=True)
        if self._ending is None:
            with self._communicator.working():
                self._save()  # What the caller builds on these weights must not depend on steps taken again.
        return self._ending is None

    def _go_on(self, *, pauses: bool) -> None:
        def until_pause() -> float:
            left = (self._state.planned_steps or 0) - 1 - self.steps
            return left if pauses and left >= 0 else math.inf

        shown = self._options.get("progress") if self._communicator.writes else False
        hidden = None if shown is None else not shown
        bar = tqdm(desc="solving", unit="step", initial=self.steps, leave=False, disable=hidden)
        with deferring_ctrl_c(self._note_ctrl_c) if self._communicator.count > 1 else nullcontext():
            try:
                latest = None
                while (most := until_pause()) and self._advance(most):
                    if not bar.disable and self._state.history[-1] is not latest:
                        latest = self._state.history[-1]
                        bar.total = self._state.planned_steps
                        bar.set_postfix(objective=latest["objective"], refresh=False)
                    bar.update(self.steps - bar.n)
            except KeyboardInterrupt:
                self._ending = self._ending or Ending(Status.INTERRUPTED)
            finally:
                bar.close()

    def finish(self) -> Solution:
        """End the run here, and return the best iterate. A model is left at that iterate."""
        if self._solution is None:
            with self._communicator.working():
                if self._ending is None:
                    self._save()
                    self._ending = Ending(Status.INTERRUPTED)
                with self._random, torch.enable_grad():
                    outcome = self._state.outcome()
                outcome = self._communicator.first("the solution", outcome)
            if self.steps and not outcome.step and self._spec.model is not None:
                outcome, self._ending = _untrained(outcome, self._ending)
            self._ending = _as_judged(self._ending, outcome, has_test=self._spec.test is not None)
            self._solution = Solution(
                variables=self._spec.structure.split(outcome.variables),
                model=self._spec.model,
                objective=outcome.objective,
                constraints=outcome.constraints,
                status=self._ending.status,
                detail=f"{self._ending.detail} {outcome.skip_report}".strip(),
                steps=self.steps,
                step=outcome.step,
                history=self.history,
                skipped=outcome.skipped,
            )
            if outcome.skipped and self._ending.status is not Status.NOT_FINITE and self._communicator.writes:
                warnings.warn(outcome.skip_report, RuntimeWarning, stacklevel=2)
        return self._solution

    def _spent_steps(self) -> Ending | None:
        most = self._spec.max_steps
        return Ending(Status.OUT_OF_STEPS) if most is not None and self.steps >= most else None

    def _spent_time(self) -> Ending | None:
        most = self._options.get("max_seconds")
        spent = most is not None and time.monotonic() - self._started >= most
        return Ending(Status.OUT_OF_TIME) if spent else None

    def _note_ctrl_c(self) -> None:
        self._ctrl_c = True

    def _interrupted(self) -> Ending | None:
        return Ending(Status.INTERRUPTED) if self._ctrl_c else None

    def _tell_callbacks(self) -> Ending | None:
        rows = self._state.history[self._rows_told :]
        self._rows_told += len(rows)
        answers = [callback(dict(row)) for row in rows for callback in self._options.get("callbacks", ())]
        # Only a truth value counts: a logger may return anything.
        if any(isinstance(answer, bool | np.bool_) and answer for answer in answers):
            return Ending(Status.INTERRUPTED, "A callback stopped the run.")
        return None

    def _save(self) -> None:
        """A pause (time, a callback, `finish`) is saved before it is the ending, so the run can go on."""
        if self._checkpoint is None:
            return
        if self._communicator.writes and not self._in_mid_step:
            ending = self._ending and (self._ending.status.name, self._ending.detail)
            with self._random:
                search = self._state.state_dict()
            state = {"steps": self.steps, "ending": ending, "random": self._random.states, "search": search}
            self._checkpoint.write(state)
        self._communicator.every("a save", None)

    def _resume(self, checkpoint: Checkpoint) -> None:
        try:
            # Only rank 0 needs the file. `every` keeps the tensors on the CPU, as generators' states must be.
            state = self._communicator.every(
                "the checkpoint", checkpoint.read() if self._communicator.writes else None
            )[0]
            if state is None:
                self._save()  # A path that cannot be written should fail now, and not after an hour.
                return
            with self._random, torch.enable_grad():
                self._state.load_state_dict(state["search"])
        except CheckpointMismatch as difference:
            raise checkpoint.refusal(f"is of another problem or run: it differs in {difference}") from None
        self.steps, self._random.states = state["steps"], state["random"]
        self._rows_told = len(self._state.history) if self.steps else 0
        if state["ending"] is not None:
            self._ending = Ending(Status[state["ending"][0]], state["ending"][1])


def _as_judged(ending: Ending, outcome: Outcome, *, has_test: bool) -> Ending:
    """The last verdict may differ from the one that ended the run."""
    unmet = ", ".join(f"'{name}'" for name, each in outcome.constraints.items() if not each.met)
    if has_test and ending.status in (Status.CONVERGED, Status.NOT_MET, Status.OUT_OF_STEPS):
        if not unmet:
            # A miss on the validation rows no longer counts, but any other reason for the status does.
            detail = "" if ending.detail.startswith("Not met") else ending.detail
        elif any(not each.met and each.judged_on == "test" for each in outcome.constraints.values()):
            detail = f"Not met on the test rows: {unmet}. To try again, use new test rows."
        else:
            detail = f"Not met: {unmet}."
        settled = Status.NOT_MET if unmet else Status.CONVERGED
        return Ending(ending.status if ending.status is Status.OUT_OF_STEPS else settled, detail)
    if unmet and ending.status is Status.CONVERGED:
        return Ending(Status.NOT_MET, f"Not met when judged again: {unmet}.")
    return ending


def _untrained(outcome: Outcome, ending: Ending) -> tuple[Outcome, Ending]:
    """Weights that have learned nothing keep many a limit, and must not pass for a solution."""
    results = {name: replace(result, met=False) for name, result in outcome.constraints.items()}
    detail = (
        f"{ending.detail} No trained iterate is finite: the model has its initial weights, and no limit "
        "counts as met."
    )
    return outcome._replace(constraints=results), ending._replace(detail=detail.strip())
