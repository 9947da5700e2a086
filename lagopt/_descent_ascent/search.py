"""One run of the game: steps, a check every so often, and the iterate that is returned."""

import dataclasses
import math
from typing import Any

import torch
from torch import Tensor

from .._batches import moved
from .._layout import Layout
from .._modes import frozen_modes, start_training
from .._solution import Status
from .._solver import Ending, Outcome, ProblemSpec
from .diagnosis import fall_ahead, in_conflict
from .evaluator import Check, Evaluator
from .passes import Passes
from .players import Players, first_output, model_of
from .readings import check_gradients, measure_all
from .referee import Referee
from .rounds import Rounds
from .schedule import Schedule
from .settings import Settings
from .stepper import NotFinite, Stepper
from .window import Window

_REPAIR_SHARE = 0.2
_EARLY_LOOK = 10  # the check at which an objective with no floor is first looked for
_STILL_FALLING = (
    "The objective was still falling, and may have no floor. "
    "Check that the steps do not shrink too soon, or set tolerance=None."
)


class Game:
    def __init__(self, settings: Settings, spec: ProblemSpec) -> None:
        self._settings, self._spec = settings, spec
        model = model_of(spec)
        start_training(model, frozen := frozen_modes(model))
        spec.communicator.require_same_data(spec.data, spec.validation)
        self._batches = Passes([None] if spec.data is None else spec.data, spec.device)
        output = first_output(model, first_batch := next(self._batches))
        self._players = players = Players(spec, model, output, frozen)
        like = players.trained[0].new_zeros(
            0, dtype=torch.promote_types(players.trained[0].dtype, torch.float)
        )
        self._layout = layout = Layout(spec.constraints, measure_all(spec, output), like)
        graph = check_gradients(spec, layout, output, players.trained)
        players.start_alike()

        split = spec.communicator.forward(model, first_batch)

        def forward(batch: object, number: int) -> object:
            # Outputs gathered from other processes have no graph for a term to differentiate.
            return model(batch) if self._evaluator.needs_grad else split(batch, number)

        self._stepper = Stepper(settings, spec, layout, players, forward, graph)
        ascent = self._stepper.ascent
        self._evaluator = Evaluator(spec, layout, players)
        self._referee = Referee(self._evaluator, layout, players, fixed=ascent.floor >= ascent.cap)
        steps = settings.steps
        if spec.max_steps is not None:
            steps = min(steps, math.ceil(spec.max_steps * (1 - _REPAIR_SHARE)))
        self._schedule = Schedule(steps, settings.check_every)
        self._rounds = Rounds(settings, layout, self._referee, ascent, self._schedule, self._conflict)
        self._log = self._rounds.log
        self._window = Window()
        # The weights at the start, at the last check before cooling, and at the last finite check.
        self._first = self._last_hot = self._last_good = players.snapshot()
        self._log.record(self._referee.check(0, ascent.values))

    @property
    def history(self) -> list[dict[str, float]]:
        return self._log.history

    @property
    def planned_steps(self) -> int:
        return self._schedule.end

    def step(self, batch: object | None) -> Ending | None:
        schedule = self._schedule
        batch = next(self._batches) if batch is None else moved(batch, self._spec.device)
        try:
            reading = self._stepper.step(batch, schedule.step, self._rounds.aim.inset, schedule.pace)
        except NotFinite as culprit:
            return self._not_finite(str(culprit))
        self._window.add(reading, self._stepper.ascent.values)
        schedule.step += 1
        return self._check() if schedule.check_due else None

    def _check(self) -> Ending | None:
        schedule, ascent = self._schedule, self._stepper.ascent
        trained = self._window.close()
        # The window's mean is steadier than the last value, but rounding may push it out of range.
        check = self._referee.check(schedule.step, trained.multipliers.clamp(ascent.floor, ascent.cap))
        if culprit := self._referee.not_finite(check):
            return self._not_finite(culprit)
        self._last_good = self._players.snapshot()
        self._stepper.after_check(check.objective)
        ending = self._rounds.after_check(check, trained.values)
        if ending or len(self._log.checks) == _EARLY_LOOK:
            fall = self._fall_ahead(check)
            if math.isinf(fall):
                return Ending(Status.UNBOUNDED)
            if ending and ending.status is Status.CONVERGED and self._rounds.stopped_too_soon(fall):
                return Ending(Status.OUT_OF_STEPS, _STILL_FALLING)
        if schedule.holding and schedule.step < schedule.cooling_from:
            self._last_hot = self._last_good
        return ending

    def _not_finite(self, culprit: str) -> Ending:
        present = self._players.snapshot()
        fall = self._fall_ahead(self._last_finite())
        self._players.restore(present)  # `outcome` goes back itself, and so knows which step it returns.
        if math.isinf(fall):
            return Ending(Status.UNBOUNDED)
        return Ending(Status.NOT_FINITE, f"Not finite at step {self._schedule.step}: {culprit}.")

    def _last_finite(self) -> Check:
        """Check the present iterate or, if it is not finite, go back to the last that was."""
        last = self._log.checks[-1]
        check = self._referee.check(self._schedule.step, last.multipliers)
        if not self._referee.not_finite(check):
            return check
        self._players.restore(self._last_good)
        return last

    def _fall_ahead(self, here: Check) -> float:
        return fall_ahead(self._players, self._referee, here, [self._last_hot, self._first])

    def _conflict(self, multipliers: Tensor, stuck: Tensor) -> Tensor:
        batch = next(self._batches)
        found = in_conflict(self._spec, self._layout, self._players, batch, multipliers, stuck)
        return self._spec.communicator.first("a conflict", found)

    def outcome(self) -> Outcome:
        referee, last = self._referee, self._log.checks[-1]
        if referee.best is None or referee.best.step == 0 < last.step or last.step < self._schedule.step:
            check = self._last_finite()
            referee.offer(check if check.judged else referee.judge(check)[0])
        best = referee.return_to_best(self._schedule.step)
        self._players.finish()
        results = self._layout.results(
            best.values,
            last.multipliers,
            referee.tolerance,
            referee.estimates(best),
            self._evaluator.judged_on,
            best.each_batch,
        )
        return Outcome(self._players.variables(), best.objective, results, best.step)

    def state_dict(self) -> dict[str, Any]:
        return {
            "players": self._players.state_dict(),
            "stepper": self._stepper.state_dict(),
            "referee": self._referee.state_dict(),
            "batches": self._batches.state_dict(),
            "schedule": dataclasses.asdict(self._schedule),
            "aim": self._rounds.aim.memory(),
            "window": self._window.steps,
            "checks": self._log.checks,
            "history": self._log.history,
            "earlier_weights": [self._first, self._last_hot, self._last_good],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        on_device = moved({key: state[key] for key in state.keys() - {"batches"}}, self._spec.device)
        self._log.checks = [Check(*parts) for parts in on_device["checks"]]
        self._log.history = state["history"]
        self._first, self._last_hot, self._last_good = on_device["earlier_weights"]
        with self._players.put_back_on_error():
            self._players.load_state_dict(on_device["players"])
            self._players.restore(self._last_good)
            self._referee.load_state_dict(on_device["referee"], self._log.checks[-1])
            self._players.load_state_dict(on_device["players"])
            self._batches.load_state_dict(state["batches"])
            self._stepper.load_state_dict(state["stepper"])
        for tensor, saved in zip(self._rounds.aim.memory(), state["aim"], strict=True):
            tensor.copy_(saved)
        vars(self._schedule).update(state["schedule"])
        self._window.steps = on_device["window"]
