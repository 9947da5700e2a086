"""What a problem is made of: an objective, constraints, and the adversaries that they own.

Every term is a function of one argument: the variables, or what `model(batch)` returned.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple, Protocol, TypeVar, runtime_checkable

from torch import Tensor

Output_contra = TypeVar("Output_contra", contravariant=True)


class Sense(Enum):
    """How a constraint's value must stand to its limit."""

    AT_MOST = "<="
    AT_LEAST = ">="
    EQUAL = "=="


class Measurement(NamedTuple):
    """A constraint's value on one batch, for when a plain tensor does not say enough.

    Attributes:
        value: What is compared with the limit, and moves the multiplier.
        surrogate: A differentiable stand-in of the same shape that rises and falls with `value`, and moves
            the model. Left out, `value` does both.
        rows: How many rows `value` is the mean of: one count, or one for each entry. An entry with no rows
            sits the step out. Validation batches are averaged with these weights.
    """

    value: Tensor
    surrogate: Tensor | None = None
    rows: Tensor | int | None = None


class Estimate(NamedTuple):
    """An audit's finding with its interval. The end that is worse for the limit decides.

    `notes` are further figures for people to read, by name.
    """

    value: float | Tensor
    low: float | Tensor
    high: float | Tensor
    notes: dict[str, float] | None = None


@dataclass(frozen=True)
class Hints:
    """The optional attributes of a term. Declare one by giving the term an attribute of that name.

    Attributes:
        tolerance: The violation that still counts as met, in place of the solver's default.
        ideal: The best value there can be, such as 0 for information. Training is never asked to pass it.
        headroom: How much worse than the plain value the first audit is expected to be.
        falls_with_noise: Whether noise on the model's output lowers the value. `FairEncoder` then adds some
            if training misses the limit.
        needs_rate: Whether an output with no noise can hide fine detail from the term. `FairEncoder` then
            limits the rate, if you do not.
        needs_label: Whether the term reads the label, so that a bad label is an error and not passed over.
    """

    tolerance: float | None = None
    ideal: float | Tensor | None = None
    headroom: float | Tensor | None = None
    falls_with_noise: bool = False
    needs_rate: bool = False
    needs_label: bool = False


class Objective(Protocol[Output_contra]):
    """A differentiable scalar to minimise. A plain function is one."""

    def __call__(self, output: Output_contra, /) -> Tensor: ...


class Constraint(Protocol[Output_contra]):
    """A measured value, scalar or vector, that must keep to a limit. An infinite limit switches it off.

    It may also have any attribute of `Hints`.
    """

    @property
    def name(self) -> str: ...

    @property
    def sense(self) -> Sense: ...

    @property
    def limit(self) -> float | Tensor: ...

    def __call__(self, output: Output_contra, /) -> Tensor | Measurement: ...


class Adversary(Protocol[Output_contra]):
    """An inner player, which takes `steps` steps down its own loss for each step of the model.

    The model's step never moves it, nor its steps the model.
    """

    @property
    def steps(self) -> int: ...

    def parameters(self) -> Iterable[Tensor]: ...

    def loss(self, output: Output_contra, /) -> Tensor: ...


@runtime_checkable
class OwnsAdversaries(Protocol[Output_contra]):
    """A term whose value depends on inner players. They are asked for after `prepare`."""

    def adversaries(self) -> Iterable[Adversary[Output_contra]]: ...


@runtime_checkable
class Prepared(Protocol[Output_contra]):
    """A term that sizes its networks from the model's first output, before any step and under the seed."""

    def prepare(self, output: Output_contra, /) -> None: ...


@runtime_checkable
class Audited(Protocol[Output_contra]):
    """A constraint with a slower, stricter measure, which alone decides whether it is met.

    The solver calls it a few times a run, and trains to a limit corrected for what it found. Both arguments
    run the frozen model on each pass, and give its outputs a batch at a time.
    """

    def audit(self, validation: Iterable[Output_contra], training: Iterable[Output_contra]) -> Estimate: ...


@runtime_checkable
class Composite(Protocol):
    """A term made of others, whose parameters and adversaries count as its own.

    If a part has an audit, a constraint needs one too.
    """

    def parts(self) -> Sequence[object]: ...


@runtime_checkable
class DrawnByModel(Protocol):
    """Data that the model itself draws, such as a policy's episodes.

    If `from_model` is true, a resumed run begins a new pass, since the interrupted one cannot be drawn again.
    """

    @property
    def from_model(self) -> bool: ...

    def __iter__(self) -> Iterator[object]: ...
