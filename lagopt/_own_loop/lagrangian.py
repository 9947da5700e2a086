"""The module that a user's loop calls."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Generic, Self, TypeVar

import torch
from torch import Tensor, nn

from .._batches import count_rows, map_tensors, tensors_in
from .._checkpoint import CheckpointMismatch
from .._each_row import RowLimits, with_stand_ins
from .._evaluation import CONFIDENCE, checked_confidence
from .._inspection import is_constraint
from .._layout import Layout, checked_objective, measure
from .._modes import start_training
from .._multiplier import Multiplier
from .._names import nearest
from .._problem import by_name
from .._processes import Communicator
from .._protocols import Constraint, Measurement
from .._rates import in_pieces
from .._solution import ConstraintResult
from .each_row import of_all_ranks, values_of_rows
from .gathered import GatheredOutput
from .judging import Judge
from .left_behind import Snapshot
from .multipliers import Multipliers
from .rows import Lengths, lengths_of
from .sharded_weights import OfWeights, on_sharded_weights
from .terms import Terms, under

Output = TypeVar("Output")

_MOST_CALLS = 4_096  # between two steps; more means that `step` was forgotten
_KEPT_LENGTHS = 4
_UNSTARTED = "unstarted"  # the one key of a state from before the first call


class Lagrangian(nn.Module, Generic[Output]):
    """Limits for a training loop of your own. Call it for the loss, and `step` it after your optimiser.

    It never calls `backward` on your loss, steps your optimiser, changes a module's mode or copies your
    weights. After the first call, neither the call nor `step` waits for the device. Under torch.distributed,
    all ranks must make the same training calls, steps and calls of `judge`.

    Args:
        constraints: Each is called with the model's output.
        multipliers: By name, a `Multiplier`, or a number for a fixed one. The others are learned.
        adversary_lr: The learning rate of the constraints' adversaries.

    >>> import torch
    >>> from lagopt import at_most
    >>> x = torch.zeros(2, requires_grad=True)
    >>> optimizer = torch.optim.SGD([x], lr=0.1)
    >>> lagrangian = Lagrangian([at_most(torch.sum, 1.0, name="budget")])
    >>> for _ in range(500):
    ...     lagrangian((x - 2).square().sum(), x).backward()
    ...     optimizer.step(); optimizer.zero_grad()
    ...     lagrangian.step()
    >>> result = lagrangian.judge([x])["budget"]
    >>> result.met, round(result.value, 1), round(result.multiplier)
    (True, 1.0, 3)
    """

    def __init__(
        self,
        constraints: Sequence[Constraint[Output]],
        *,
        multipliers: Mapping[str, float | Multiplier] | None = None,
        adversary_lr: float = 5e-3,
    ) -> None:
        super().__init__()
        if is_constraint(constraints):
            raise ValueError("constraints must be a list, even of one: [at_most(...)].")
        if not (named := by_name(constraints)):
            raise ValueError("Give at least one constraint. An infinite limit switches it off.")
        for name in (multipliers or {}).keys() - named.keys():
            raise ValueError(
                f"There is no constraint '{name}' to set a multiplier for. {nearest(name, named)}"
            )
        self._settings = {name: Multiplier.of(each) for name, each in (multipliers or {}).items()}
        self._ranks = Communicator(alone=False)
        self._stated, self._adversary_lr = named, adversary_lr
        self._restart()

    def _restart(self) -> None:
        """As before the first call."""
        constraints = {name: in_pieces(name, each) for name, each in self._stated.items()}
        self._terms = Terms(with_stand_ins(constraints), self._adversary_lr, self._ranks)
        self._rows = RowLimits(self._terms.constraints)
        self._multipliers: Multipliers | None = None
        self._has_trained = False
        self._on_global_batch: dict[str, Constraint[Any]] = {}
        self._on_weights: dict[str, OfWeights] = {}
        self._outputs: list[object] = []
        self._calls, self._may_accumulate = 0, True
        self._snapshot = Snapshot()
        self._lengths: set[Lengths] = set()

    def __call__(self, loss: Tensor, output: Output) -> Tensor:
        """`loss + multipliers . values`, to call `backward` on. The calls between two steps make one update.

        A call under `torch.no_grad()` does not count, and involves no other rank.
        """
        total: Tensor = super().__call__(loss, output)
        return total

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, loss: Tensor, output: Output) -> Tensor:
        loss, counts = checked_objective(loss), torch.is_grad_enabled()
        self._start(output, loss)
        if not self._snapshot:
            self._snapshot = Snapshot(self._terms.constraints.values())
        if counts and not self._has_trained:
            self._start_training(loss, output)
        assert self._multipliers is not None
        whole = GatheredOutput(output, self._ranks) if counts and self._on_global_batch else None
        with self._terms.adversaries_frozen():
            found = [
                whole.measure(name, each)
                if whole and name in self._on_global_batch
                else measure(name, self._on_weights.get(name, each) if counts else each, output)
                for name, each in self._terms.constraints.items()
            ]
        if counts:
            self._keep(output, loss.device)
        is_local = len(self._on_global_batch) + len(self._on_weights) < len(found)
        return self._multipliers.loss(loss, found, count_rows(output), counts=counts, is_local=is_local)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def step(self) -> None:
        """Update the multipliers and the adversaries from the calls since the last step, if there were any.

        If a loss or a value in one of those calls was not finite, nothing changes.
        """
        if self._multipliers is None or self._multipliers.pooled is None:
            return
        usable = self._multipliers.step()
        self._rows.step(partial(of_all_ranks, self._ranks, usable))
        outputs, self._outputs, self._calls = self._outputs, [], 0
        if not outputs:
            return
        self._may_accumulate = len(outputs) > 1
        rows = [count_rows(each) for each in outputs]
        mean = self._ranks.add_up(usable.new_full((), sum(rows), dtype=torch.float32)) / self._ranks.count
        shares = [(output, count / mean) for output, count in zip(outputs, rows, strict=True)]
        with torch.enable_grad(), torch.autocast(usable.device.type, enabled=False):
            self._terms.adversaries.step_on(shares, 1.0, usable)
        for parameter in self._terms.opposed:
            parameter.grad = None
        self._terms.agree(on_parameters=False)

    def metrics(self) -> dict[str, float]:
        """`NAME` and `NAME_multiplier` of each constraint at the last step. This waits for the device.

        A vector constraint shows its most violated entry and its largest multiplier.
        """
        return {} if self._multipliers is None else self._multipliers.metrics()

    def judge(
        self,
        outputs: Iterable[Output],
        *,
        training: Iterable[Output] | None = None,
        tighten: bool = False,
        confidence: float | None = CONFIDENCE,
    ) -> dict[str, ConstraintResult]:
        """Each constraint's verdict on all these rows, and those of the other ranks.

        A constraint that cannot be judged from the outputs alone raises `ValueError`, with what to write.

        Args:
            outputs: The model's, for each held-out batch. They are read once, under `torch.no_grad()`.
            training: The same for training batches, if an audit fits a probe on them. `for_each_row` is
                judged on these alone, and needs every training row.
            tighten: Whether later steps allow for how much worse these rows and the audits are than the
                training batches. These rows then steer training.
            confidence: That of the interval whose worse end must keep a limit that depends on the rows. With
                None, the bare figure is judged.
        """
        if isinstance(outputs, Tensor | Mapping) or self._is_one_output(outputs):
            raise ValueError("judge takes the outputs of several batches. For one, write judge([output]).")
        confidence = checked_confidence(confidence)
        judge = partial(
            Judge, ranks=self._ranks, snapshot=self._snapshot, lengths=self._lengths, confidence=confidence
        )
        torch.clear_autocast_cache()  # It may hold casts of earlier weights.
        try:
            with torch.inference_mode(False):
                of_rows, training = values_of_rows(self._terms, training, self._ranks, judge, self._start)
                if len(of_rows) == len(self._terms.constraints):
                    return self._results_of(of_rows)
                layout, values, estimates, chance = judge(self._terms).judge(outputs, training, self._start)
        finally:
            torch.clear_autocast_cache()  # Casts made without a graph would stop training.
        assert self._multipliers is not None
        self._terms.warn_if_untrained()
        if tighten:
            bounds = values if chance is None else layout.bounds(values, chance.offsets)
            self._multipliers.margin.set_gap(torch.where(layout.equality, values, bounds))
        multipliers = self._multipliers.update.multipliers
        results = layout.results(
            values, multipliers, layout.usual_tolerance(), estimates, "validation", chance
        )
        return results | self._results_of(of_rows)

    def _results_of(self, of_rows: Mapping[str, Tensor]) -> dict[str, ConstraintResult]:
        assert self._multipliers is not None
        return self._rows.results(self._multipliers.layout, self._multipliers.update.multipliers, of_rows)

    def _is_one_output(self, outputs: object) -> bool:
        """Whether it is a tuple or list such as training saw, whose parts would pass for batches."""
        if not isinstance(outputs, tuple | list) or not outputs:
            return False
        counts = set(map(len, self._lengths))
        return len(lengths_of(outputs)) in counts and len(lengths_of(outputs[0])) not in counts

    def _start(self, output: object, loss: Tensor | None = None) -> Layout:
        """Size the terms and the multipliers from the first output, if that is still to do."""
        if self._multipliers is None or not self._terms.is_prepared:
            if output is None and loss is None:
                raise ValueError("Before the first training call, judge needs an output on every rank.")
            floats = [each for each in tensors_in([loss, output]) if each.is_floating_point()]
            first = floats[0] if floats else next(iter(tensors_in(output)), torch.zeros(0))
            # What is made in inference mode could never be trained.
            with torch.inference_mode(False):
                output = map_tensors(output, lambda each: each.clone() if each.is_inference() else each)
                if not self._terms.is_prepared:
                    self._terms.prepare(output, first.device)
                    if not self.training:
                        self.eval()  # It was asked for before these networks were made.
                with torch.no_grad() if loss is None or not loss.requires_grad else torch.enable_grad():
                    found = self._terms.measure_watched(output)
                self._build(found, first.new_zeros(0, dtype=torch.promote_types(first.dtype, torch.float32)))
        assert self._multipliers is not None
        return self._multipliers.layout

    def _start_training(self, loss: Tensor, output: object) -> None:
        terms, ranks = self._terms, self._ranks
        terms.variables = [each for each in tensors_in(output) if each.is_leaf and each.requires_grad]
        assert self._multipliers is not None
        layout = self._multipliers.layout
        if layout.limit.device != loss.device:
            self._rebuild(layout.shapes.values(), layout.limit.to(loss.device))

        def look() -> list[str]:
            for name in on_sharded_weights(terms.constraints, output, ranks):
                self._on_weights[name] = OfWeights(name, terms.constraints[name])
                self._on_weights[name].shard_gradients()
            with terms.adversaries_frozen():
                found = terms.measure_watched(output)
            _require_gradients(layout, found)
            terms.find_own_weights(found, [loss, output])
            return [name for name, each in zip(terms.constraints, found, strict=True) if each.rows is None]

        plain = {name for names in ranks.results_of("the first call", look) for name in names}
        if ranks.count > 1:
            terms.agree(on_parameters=True)
            self._multipliers.load_state_dict(
                ranks.every("the first call", self._multipliers.state_dict())[0]
            )
            ranks.adopt_first(self._rows.tensors())
            plain -= self._on_weights.keys()
            self._on_global_batch = {name: each for name, each in terms.constraints.items() if name in plain}
            alike: dict[str, Any] = {**self._on_global_batch, **self._on_weights}
            if alike:
                GatheredOutput(output, ranks).require_only_rows(alike, loss.device)
        self._rows.forget()
        self._has_trained = True

    def _keep(self, output: object, device: torch.device) -> None:
        self._calls += 1
        if self._calls > _MOST_CALLS:
            raise RuntimeError(
                f"The Lagrangian was called {_MOST_CALLS:,} times without a step, so its multipliers stand "
                "still. Call lagrangian.step() after optimizer.step(), and validate under torch.no_grad()."
            )
        if len(self._lengths) < _KEPT_LENGTHS:
            self._lengths.add(lengths_of(output))
        if self._terms.opposed:
            # The adversaries learn in their own precision, since no GradScaler guards their gradients.
            low = torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else None
            own = self._terms.opposed[0].dtype
            self._outputs.append(
                map_tensors(output, lambda it: it.detach().to(own if it.dtype == low else it.dtype))
            )
            if len(self._outputs) == 1 and self._may_accumulate:
                with torch.autocast(device.type, enabled=False):
                    self._terms.adversaries.note_first(self._outputs[0])

    def _build(self, first: Sequence[Measurement], like: Tensor) -> None:
        """New multipliers for these shapes, on this device, which go on from the present ones."""
        earlier, layout = self._multipliers, Layout(self._terms.infos, first, like)
        if earlier is not None and earlier.layout.shapes != layout.shapes:
            raise ValueError("The saved state is of constraints with other shapes than these have.")
        self._multipliers = Multipliers(layout, self._settings, self._terms.adversaries, self._ranks)
        if earlier is not None:
            self._multipliers.load_state_dict(earlier.state_dict())
            self._multipliers.pooled = None if earlier.pooled is None else earlier.pooled.to(like)

    def _rebuild(self, shapes: Iterable[torch.Size], like: Tensor) -> None:
        with torch.inference_mode(False):
            self._build([Measurement(like.new_zeros(shape)) for shape in shapes], like)

    def train(self, mode: bool = True) -> Self:
        """Set the mode of the constraints' networks too. `train` leaves frozen ones as they are."""
        for module in self._terms.modules():
            start_training(module) if mode else module.eval()
        return super().train(mode)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """What `to` and its kin call. The multipliers stay in float32 at least."""
        self._terms.modules()._apply(fn)
        self._terms.renew_optimizer()
        self._outputs = [map_tensors(each, fn) for each in self._outputs]
        if self._multipliers is not None:
            layout = self._multipliers.layout
            like = fn(layout.limit.new_zeros(0))
            self._rebuild(layout.shapes.values(), like.to(torch.promote_types(like.dtype, torch.float32)))
            self._rows.move_to(like)
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        if self._multipliers is None:
            destination[prefix + _UNSTARTED] = torch.ones(())
            return
        multipliers = self._multipliers.state_dict()
        destination.update({f"{prefix}constraints.{key}": each for key, each in multipliers.items()})
        destination.update({f"{prefix}terms.{key}": each for key, each in self._terms.state_dict().items()})
        destination.update({f"{prefix}rows.{key}": each for key, each in self._rows.state_dict().items()})

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        metadata: object,
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        state, names = under(prefix, state_dict), self._terms.constraints
        if _UNSTARTED in state:
            self._restart()
            return
        saved = under("constraints.", state)
        unexpected += [
            prefix + key
            for key in state
            if not key.startswith(("terms.", "rows."))
            and key.removeprefix("constraints.").rpartition(".")[0] not in names
        ]
        if lacking := [name for name in names if f"{name}.multipliers" not in saved]:
            # Weights that were saved without limits may start a run with them.
            if state or self._multipliers is not None:
                missing += [f"{prefix}constraints.{name}.multipliers" for name in lacking]
            return
        starts = [saved[f"{name}.multipliers"] for name in names]
        if self._multipliers is None:
            self._rebuild([each.shape for each in starts], starts[0])
        assert self._multipliers is not None
        if [each.shape for each in starts] != list(self._multipliers.layout.shapes.values()):
            errors.append("The saved state is of constraints with other shapes than these have.")
            return
        try:
            self._rows.load_state_dict(under("rows.", state))
        except CheckpointMismatch as difference:
            errors.append(f"The saved state differs in {difference}.")
            return
        self._terms.load_state_dict(under("terms.", state))
        self._multipliers.load_state_dict(saved)
        self._multipliers.pooled, self._outputs, self._calls = None, [], 0

    def extra_repr(self) -> str:
        return ", ".join(
            f"{name} {it.sense.value} {it.limit}" for name, it in self._terms.constraints.items()
        )


def _require_gradients(layout: Layout, found: Sequence[Measurement]) -> None:
    for name, value in layout.differentiated(found).items():
        if not value.requires_grad:
            raise ValueError(
                f"Constraint '{name}' has no gradient: it is cut off from what is trained. Remove any "
                ".detach() or torch.tensor(...) in it; give a constraint that counts or compares a surrogate."
            )
