"""One run of descent-ascent: steps, an evaluation every so often, and the iterate that is returned."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from .._batches import map_tensors, moved
from .._checkpoint import require_same_terms
from .._each_row import RowLimits
from .._lagrangian import Adversaries, BatchBias, DualUpdate, StepPlan
from .._layout import Layout
from .._optimizers import adam
from .._processes import whole
from .._protocols import Estimate
from .._solution import Status
from .._solver import Ending, Outcome, ProblemSpec
from . import optimizer_state
from .best import BestIterate
from .capture import CapturedSteps, refusal
from .diagnosis import in_conflict
from .divergence import Divergence, Snapshots
from .first_pass import first_pass
from .history import History
from .primal import Primal
from .ranking import Ranking
from .rollback import Rollback
from .sampling_margin import SamplingMargin
from .saved_weights import SavedWeights
from .schedule import Schedule
from .settings import Settings
from .skips import Skips
from .step import NotFinite, extragradient_step, step
from .stopping import Stopping
from .stretch import Stretch, room_for_batches
from .tightening import Tightening
from .validator import Evaluation, Validator
from .window import Window

_EARLY_LOOK = 10  # the evaluation at which an objective with no floor is first looked for
_STILL_FALLING = (
    "The objective was still falling, and may be unbounded. Check that the learning rate does not fall "
    "too soon, or set tolerance=None."
)


class DescentAscentState:
    def __init__(self, settings: Settings, spec: ProblemSpec) -> None:
        if settings.capture and spec.device.type != "cuda":
            raise refusal(f'it runs on "{spec.device.type}", and CUDA graphs need device="cuda"')
        spec, self._batches, players, layout, graph, self._split, held_out = first_pass(spec)
        self._settings, self.spec = settings, spec
        self._players, self._layout, self._weights = players, layout, SavedWeights(players)

        self._primal = Primal(settings, spec, layout, players, self._forward, graph)
        make_optimizer = settings.adversary_optimizer or partial(adam, lr=settings.adversary_lr, momentum=0.5)
        self._bias = BatchBias(layout, _may_be_biased(spec, layout))
        self._lagrangian = lagrangian = DualUpdate(
            layout,
            spec.multipliers,
            settings.rule,
            Adversaries(players.adversaries, players.opposed, make_optimizer, spec.communicator),
            spec.communicator,
            # Otherwise the values are known only when the first gradients have been taken.
            alternating=settings.order == "alternating" and settings.accumulate == 1,
            bias=self._bias,
        )
        self._schedule = schedule = Schedule.of(settings.steps, settings.check_every, spec.max_steps)
        self._window, self._history = Window(), History(layout)
        self._skips, self._rows = Skips(), RowLimits(spec.constraints)
        self._on_last_batch: tuple[Tensor, Tensor] | None = None
        # Plain variables have no other batch to go on with.
        self._rollback = None if players.are_variables else self._make_rollback()
        self._room: int | None = None  # in bytes, for the batches of a stretch; known after the first step
        self._captured = (
            CapturedSteps(self._train_on, self._optimizers(), spec.device) if settings.capture else None
        )

        margin = SamplingMargin(layout, spec.confidence, held_out.validation_per_test_row)
        self._validator = validator = Validator(spec, layout, players, margin)
        fixed = lagrangian.ranges.fixed
        opposed = layout.entries_of(players.rests_on_adversaries) & ~fixed
        flatters_early = players.objective_is_opposed or bool(opposed.any())
        ranking = Ranking(layout, fixed, compares_objectives=not flatters_early)
        self._tolerance = ranking.tolerance
        self._best = BestIterate(players, validator, ranking, layout)
        self._divergence = Divergence(players, validator, ranking, layout)
        self._tightening = tightening = Tightening(layout, validator.audited)
        self._stopping = Stopping(
            settings,
            schedule,
            lagrangian,
            ranking,
            tightening,
            self._history,
            validator.audited,
            self._conflict,
        )
        tightening.set_sampling_margin(
            self._record(validator.evaluate(0, lagrangian.multipliers), audit=False)
        )

    @property
    def history(self) -> list[dict[str, float]]:
        return self._history.rows

    @property
    def latest(self) -> dict[str, float]:
        """Made only when it is read, since that waits for the device."""
        if self._on_last_batch is None or self._history.last.step == self._schedule.step:
            return self._history.rows[-1]
        objective, values = self._on_last_batch
        row = self._layout.history_row(values, self._lagrangian.multipliers)
        return {"step": self._schedule.step, "objective": float(objective), **row}

    @property
    def planned_steps(self) -> int:
        return self._schedule.end

    @property
    def batches_a_step(self) -> int:
        return self._settings.accumulate

    @property
    def may_run_ahead(self) -> bool:
        return bool(self._room)

    def step(self, given: Sequence[object]) -> Ending | None:
        batches = [moved(batch, self.spec.device) for batch in given]
        batches += [next(self._batches) for _ in range(self._settings.accumulate - len(given))]
        return self._step_on(batches)

    def run_ahead(self, most: int, is_late: Callable[[], object]) -> Iterator[Ending | None]:
        """Steps that do not wait for the device. If one was not finite, all are taken again by `_step_on`."""
        schedule, go_back = self._schedule, self._way_back()
        stretch = Stretch(self._batches, self.spec.device, self.batches_a_step, self._room or 0)
        try:
            was_finite = stretch.take(
                partial(self._update, found_inf=stretch.found_inf),
                self._optimizers(),
                stop=lambda: schedule.evaluation_due or len(stretch) >= most or bool(is_late()),
            )
        except BaseException:
            go_back()
            raise
        finally:
            if self._captured:
                self._captured.forget()
        if was_finite:
            yield from [None] * (len(stretch) - 1)
            yield self._evaluate() if schedule.evaluation_due else None
            return
        go_back()
        self._room = 0  # Such batches tend to come again, and each would cost a stretch.
        for batches in stretch.again():
            yield (ending := self._step_on(batches))
            if ending:
                return

    def _step_on(self, batches: list[object]) -> Ending | None:
        if self._rollback:
            self._rollback.keep()
        try:
            self._update(batches)
        except NotFinite as culprit:
            return self._skip(str(culprit))
        if self._room is None:
            self._room = self._room_to_run_ahead(batches)
        return self._evaluate() if self._schedule.evaluation_due else None

    def _update(self, batches: list[object], found_inf: Tensor | None = None) -> None:
        schedule = self._schedule
        moves_multipliers = (schedule.step + 1) % self._settings.primal_steps == 0
        plan = StepPlan(self._tightening.amount, schedule.lr_factor, moves_multipliers, found_inf=found_inf)
        self._players.resume_training()
        # Cuts keep lists that grow with each step, which a replay would not do.
        if self._captured and found_inf is not None and not self._bias.has_cuts:
            turns = [each.steps for each in self._players.adversaries]
            objective, values, seen = self._captured.take(batches, plan, (moves_multipliers, *turns))
        else:
            objective, values, seen = self._train_on(batches, plan)
        self._window.add(values, seen, self._lagrangian.multipliers)
        self._on_last_batch = objective, values
        schedule.step += 1

    def _train_on(self, batches: list[object], plan: StepPlan) -> tuple[Tensor, ...]:
        """The part of a step that can be captured."""
        take = extragradient_step if self._settings.order == "extragradient" else step
        self._rows.forget()
        take(self._primal, self._lagrangian, batches, plan, 2 * self._schedule.step)
        self._primal.after_step()
        self._rows.step(lambda *noted: self.spec.communicator.first("the rows", noted))
        # A graph that lived on would tie the next step's gradients to this step's CUDA stream.
        return self._lagrangian.release()

    def _optimizers(self) -> list[Optimizer]:
        return [each for each in (self._primal.optimizer, self._lagrangian.adversaries.optimizer) if each]

    def _room_to_run_ahead(self, batches: list[object]) -> int:
        """0 where waiting costs nothing, or a step has effects that `_way_back` cannot undo."""
        settings, spec = self._settings, self.spec
        room = room_for_batches(self._players.tensors(), batches)
        obstacles = {
            "it runs on the CPU": spec.device.type == "cpu",
            "it runs in several processes": spec.communicator.count > 1,
            "your own loop brings the batches": spec.caller_brings_batches,
            "the model draws the batches": self._batches.are_drawn_by_model,
            "the batches hold arrays or objects that differ": not self._batches.can_copy(batches),
            "it has your own optimiser or scheduler": any(
                (settings.optimizer, settings.adversary_optimizer, settings.scheduler)
            ),
            "fused AdamW cannot take the parameters": not all(
                each.defaults.get("fused") for each in self._optimizers()
            ),
            "the weights and batches are too large to gain from it": not room,
        }
        obstacle = next((reason for reason, applies in obstacles.items() if applies), None)
        if obstacle and settings.capture:
            raise refusal(obstacle)
        return 0 if obstacle else room

    def _way_back(self) -> Callable[[], None]:
        """A function that undoes every `_update` from now on."""
        players, ascent = self._players, self._lagrangian.ascent
        tensors = [*players.trained, *players.opposed, ascent.values, *ascent.memory()]
        rollback = Rollback(players.modules, tensors, [*self._optimizers(), ascent.optimizer])
        rollback.keep()
        parts: list[Window | BatchBias | RowLimits] = [self._window, self._bias, self._rows]
        # A step appends to their lists, but writes to none of these tensors.
        states = [map_tensors(part.state_dict(), lambda each: each) for part in parts]
        before = self._schedule.step, self._on_last_batch

        def go_back() -> None:
            rollback.restore()
            players.modules.zero_grad()
            for part, state in zip(parts, states, strict=True):
                part.load_state_dict(state)
            self._schedule.step, self._on_last_batch = before

        return go_back

    def _make_rollback(self) -> Rollback:
        ascent = self._lagrangian.ascent
        optimizers = [ascent.optimizer]
        if self._settings.order == "extragradient":
            optimizers.append(self._primal.optimizer)  # The trial step moves it.
        return Rollback(self._players.modules, [self._lagrangian.multipliers, *ascent.memory()], optimizers)

    def _skip(self, culprit: str) -> Ending | None:
        """Go on as if the batch had not come, if such batches are rare."""
        if self._rollback:
            self._rollback.restore()
            self._players.modules.zero_grad()
            if self._skips.admit(self._schedule.step, culprit):
                return None
        return self._divergence.ending(self._schedule.step, self._history.last, culprit)

    def _evaluate(self) -> Ending | None:
        """Evaluate, tighten, keep the best, and decide whether to stop."""
        schedule, stopping, last = self._schedule, self._stopping, self._history.last
        trained, ranges = self._window.close(), self._lagrangian.ranges
        # The window's mean is steadier than the last value, but rounding may push it out of range.
        present = self._validator.evaluate(schedule.step, trained.multipliers.clamp(ranges.floor, ranges.cap))
        if culprit := self._validator.not_finite(present):
            return self._divergence.ending(schedule.step, last, culprit)
        self._divergence.note_finite()
        self._primal.after_evaluation(present.objective)
        self._tightening.set_sampling_margin(present)
        followed = trained.values.masked_fill(self._rows.marked(self._layout), math.nan)
        self._tightening.after_evaluation(followed, self._validated(present, last), schedule.lr_factor)

        ending = None
        if stopping.is_time_to_judge(present):
            judged = self._record(present, audit=True)
            assert self._best.evaluation is not None
            ending = stopping.after_round(judged, self._best.evaluation, trained.values)
        else:
            self._record(present, audit=False)
            stopping.decay_if_level()
        if ending or len(self._history.rows) == _EARLY_LOOK:
            ending = self._unless_falling(present, ending)
        if schedule.at_full_rate and schedule.step < schedule.cooling_from and not ending:
            self._divergence.note_full_rate()
        return ending

    def _validated(self, present: Evaluation, last: Evaluation) -> Tensor:
        """What training follows, on the judged rows."""
        values = (present.values + last.values) / 2
        if not self._bias.count_check():
            return values
        with self._validator.outputs() as outputs:
            of_cuts = self.spec.communicator.first("the cuts", self._bias.review(outputs))
        return self._layout.with_entries(values, of_cuts)

    def _record(self, present: Evaluation, *, audit: bool) -> Evaluation:
        judged = self._validator.audit(present) if audit else present
        if judged.estimates:
            self._tightening.after_audit(present, judged)
        self._best.offer(judged)
        self._history.add(present, judged)
        return judged

    def _unless_falling(self, present: Evaluation, ending: Ending | None) -> Ending | None:
        fall = self._divergence.fall_ahead(present)
        if math.isinf(fall):
            return Ending(Status.UNBOUNDED)
        if ending and ending.status is Status.CONVERGED and self._stopping.was_still_falling(fall):
            return Ending(Status.OUT_OF_STEPS, _STILL_FALLING)
        return ending

    def _forward(self, batch: object, number: int) -> object:
        # Outputs gathered from other processes have no graph for a term to differentiate.
        return self._players.model(whole(batch)) if self._validator.needs_grad else self._split(batch, number)

    def _conflict(self, multipliers: Tensor, stuck: Tensor) -> Tensor:
        return in_conflict(
            self.spec, self._layout, self._players, whole(next(self._batches)), multipliers, stuck
        )

    def outcome(self) -> Outcome:
        last, steps = self._history.last, self._schedule.step
        if self._best.evaluation is None or last.step < steps or (steps and self._best.is_untrained):
            self._best.offer(self._validator.audit(self._divergence.last_finite(steps, last)))
        # Since the last check, a callback or the caller's loop may have moved a teacher.
        is_current = last.step < steps or self._players.are_variables
        best = self._best.restore(steps if is_current else None)
        validator, judged = self._validator, best
        if self.spec.test is not None:
            validator = validator.on_test_rows()
            judged = validator.audit(validator.evaluate(best.step, best.multipliers))
        self._players.finish()
        estimates = {name: Estimate(*parts) for name, parts in judged.estimates.items()}
        results = self._layout.results(
            judged.values,
            last.multipliers,
            self._tolerance,
            estimates,
            validator.judged_on,
            validator.chance_of(judged),
        )
        results |= self._rows.results(self._layout, last.multipliers, *self._validator.of_each_row())
        skips = self._skips
        return Outcome(
            self._players.variables(), best.objective, results, best.step, skips.count, skips.report
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            "players": self._weights.state_dict(),
            "stepper": optimizer_state.state_of(self._primal, self._lagrangian),
            "referee": {"seed": self._validator.seed, **self._best.state_dict()},
            "batches": self._batches.state_dict(),
            "schedule": dataclasses.asdict(self._schedule),
            "skips": dataclasses.asdict(self._skips),
            "last_batch": self._on_last_batch,
            "batch_bias": self._bias.state_dict(),
            "rows": self._rows.state_dict(),
            "aim": self._tightening.state(),
            **self._window.state_dict(),
            "checks": self._history.evaluations,
            "history": self._history.rows,
            "earlier_weights": list(self._divergence.snapshots),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        on_device = moved({key: state[key] for key in state.keys() - {"batches"}}, self.spec.device)
        self._history.evaluations = [Evaluation(*parts) for parts in on_device["checks"]]
        self._history.rows = state["history"]
        self._rows.load_state_dict(on_device.get("rows", {}))
        self._divergence.snapshots = Snapshots(*on_device["earlier_weights"])
        self._validator.seed = state["referee"]["seed"]
        with self._weights.loading(on_device["players"]):
            # No copy has a moving average as it was at the last evaluation, so that cannot be repeated.
            if not self._weights.have_moved(state["players"]):
                self._require_same_terms()
            self._batches.load_state_dict(state["batches"])
            optimizer_state.load(self._primal, self._lagrangian, state["stepper"])
        self._best.load_state_dict(on_device["referee"])
        if self.spec.confidence is not None:
            self._best.renew_sampling_margin()
        self._tightening.load(state["aim"])
        vars(self._schedule).update(state["schedule"])
        # Format 1 has neither.
        self._skips, self._on_last_batch = Skips(**state.get("skips", {})), on_device.get("last_batch")
        self._window.load_state_dict(on_device)
        self._bias.load_state_dict(on_device.get("batch_bias") or self._bias.state_dict())

    def _require_same_terms(self) -> None:
        """The weights of the last saved evaluation must give its values again."""
        saved = self._history.last
        with self._players.kept():
            self._players.restore(self._divergence.snapshots.finite)
            found = self._validator.evaluate(saved.step, saved.multipliers, bare=True)
        require_same_terms((saved.objective, saved.values), (found.objective, found.values))


def _may_be_biased(spec: ProblemSpec, layout: Layout) -> list[str]:
    """A mean and a rate are not, and an audit or an adversary has its own way to the whole."""
    return [
        name
        for name, info in spec.terms.constraints.items()
        if spec.model is not None and name not in layout.means and name not in layout.rates
        if not any(each.audit or each.adversaries for each in info.walk())
    ]
