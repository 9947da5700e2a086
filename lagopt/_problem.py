"""Stating a problem, and the checks that need no evaluation."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, Protocol, TypeVar, Unpack, overload

import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from ._batches import tensors_in
from ._descent_ascent import DescentAscent
from ._each_row import with_stand_ins
from ._evaluation import CONFIDENCE, checked_confidence
from ._inspection import Terms, inspect_term, is_constraint, require_audit_kept
from ._layout import measure
from ._multiplier import Multiplier
from ._names import nearest
from ._processes import Communicator, batches_of, communicator_on, device_for
from ._protocols import Constraint, Objective, Sense
from ._quasi_newton import QuasiNewton
from ._randomness import RandomStream
from ._rates import in_pieces
from ._run import Options, Run
from ._solution import Solution, on_cpu
from ._solver import ProblemSpec, Solver
from ._structure import Bound, Bounds, Structure, Variables, box, check_variables, joined

Output = TypeVar("Output")
Output_co = TypeVar("Output_co", covariant=True)
Parts = TypeVar("Parts", bound=dict[Any, Tensor] | list[Tensor])


class Model(Protocol[Output_co]):
    """A torch module. Where its `forward` is annotated, mypy checks the terms against what it returns."""

    @property
    def forward(self) -> Callable[[Any], Output_co]: ...


class Problem(Generic[Output]):
    """Minimise an objective under constraints, over `variables` or over the parameters of a `model`.

    Args:
        objective: A function of the variables, or of what `model(batch)` returned.
        constraints: Functions of the same argument, with limits: see `at_most`, `at_least` and `equal_to`.
        variables: The start: a tensor, or a dict or list of tensors of one dtype. It is not changed in place.
        bounds: `(lower, upper)` for the variables: numbers, tensors (which may hold inf) or None, or a
            dict or list of those like the variables.
        model: A torch module, trained in place.
        data: Batches for the model: a list, a DataLoader, or anything else that can be passed over again.
            It may be left out if there is `validation`, and you give each batch to `Run.step`.
        validation: Batches on which the limits are judged. Left out, they are judged on `data`.
        test: Batches that steer nothing. The last verdict is then theirs, and certifies each of `rates`.

    >>> from lagopt import at_most
    >>> budget = at_most(torch.sum, 1.0, name="budget")
    >>> start = torch.zeros(2, dtype=torch.float64)
    >>> solution = Problem(lambda x: ((x - 1) ** 2).sum(), [budget], variables=start).solve()
    >>> solution.feasible, round(solution.constraints["budget"].multiplier, 2)
    (True, 1.0)
    """

    @overload
    def __init__(
        self: "Problem[Tensor]",
        objective: Objective[Tensor],
        constraints: Sequence[Constraint[Tensor]] = (),
        *,
        variables: Tensor,
        bounds: tuple[Bound, Bound] | None = None,
    ) -> None: ...

    @overload
    def __init__(
        self: "Problem[Parts]",
        objective: Objective[Parts],
        constraints: Sequence[Constraint[Parts]] = (),
        *,
        variables: Parts,
        bounds: tuple[Bounds, Bounds] | None = None,
    ) -> None: ...

    @overload
    def __init__(
        self,
        objective: Objective[Output],
        constraints: Sequence[Constraint[Output]] = (),
        *,
        model: Model[Output],
        data: Iterable[Any] | None = None,
        validation: Iterable[Any] | None = None,
        test: Iterable[Any] | None = None,
    ) -> None: ...

    def __init__(
        self,
        objective: Objective[Any],
        constraints: Sequence[Constraint[Any]] = (),
        *,
        variables: Variables | None = None,
        bounds: tuple[Bounds, Bounds] | None = None,
        model: Model[Any] | None = None,
        data: Iterable[Any] | None = None,
        validation: Iterable[Any] | None = None,
        test: Iterable[Any] | None = None,
    ) -> None:
        if not callable(objective):
            raise ValueError(f"The objective must be a function, not a {type(objective).__name__}.")
        if (variables is None) == (model is None):
            raise ValueError("Give either variables=, or model= with data=.")
        if variables is not None and any(each is not None for each in (data, validation, test)):
            raise ValueError("test=, data= and validation= go with model=, not with variables=.")
        if model is not None and bounds is not None:
            raise ValueError("A model takes no bounds=: state those as constraints.")
        if model is not None and data is None and validation is None:
            raise ValueError(
                "A model needs data=. If you give each batch to run.step, validation= is enough: the limits "
                "are judged there."
            )
        if not isinstance(model, nn.Module | None):
            raise ValueError(f"The model must be a torch.nn.Module, not a {type(model).__name__}.")
        for argument, batches in (("data", data), ("validation", validation), ("test", test)):
            if isinstance(batches, Dataset) and not isinstance(batches, Iterable):
                raise ValueError(
                    f"{argument}= needs batches, and a Dataset gives rows. Wrap it in a DataLoader."
                )
        if is_constraint(constraints):
            raise ValueError("constraints must be a list, even of one: [at_most(...)].")
        self.objective: Objective[Output] = objective
        self.constraints: dict[str, Constraint[Output]] = by_name(constraints)
        if variables is not None:
            check_variables(variables)
        self.variables = variables
        self.bounds = None if variables is None else box(variables, bounds or (None, None))
        self.model: nn.Module | None = model
        self.data = data
        self.validation = validation
        self.test = test

    def solve(self, solver: Solver | None = None, **options: Unpack[Options]) -> Solution:
        """Run to the end. An unsolved problem is returned, not raised: see `Solution.status`."""
        if self.model is not None and self.data is None:
            raise ValueError(
                "solve() needs data=. To bring each batch yourself, call start() and run.step(batch)."
            )
        return self.start(solver, **options).solve()

    def start(self, solver: Solver | None = None, **options: Unpack[Options]) -> Run:
        """Begin a run, for a caller who drives it one step at a time."""
        for name in options.keys() - Options.__annotations__.keys():
            raise TypeError(f"There is no option '{name}'. {nearest(name, Options.__annotations__)}")
        if isinstance(solver, torch.optim.Optimizer):
            raise ValueError("An optimiser is a setting of the solver: solve(DescentAscent(optimizer=...)).")
        tensors = tensors_in(self.variables) if self.model is None else self.model.parameters()
        held = next(iter(tensors), None)
        stated = options.get("device")
        device = torch.device(stated or ("cpu" if held is None else held.device))
        device = device_for(device, stated=bool(stated))
        communicator = communicator_on(device)
        with communicator.working():
            spec = self._spec(options, device, communicator)
            return Run(solver or _default_solver(spec), spec, options)

    def _spec(self, options: Options, device: torch.device, communicator: Communicator) -> ProblemSpec:
        multipliers, max_steps = options.get("multipliers") or {}, options.get("max_steps")
        confidence = checked_confidence(options.get("confidence", CONFIDENCE))
        for name in multipliers.keys() - self.constraints.keys():
            raise ValueError(
                f"There is no constraint '{name}' to set a multiplier for. {nearest(name, self.constraints)}"
            )
        settings = {name: Multiplier.of(setting) for name, setting in multipliers.items()}
        if max_steps is not None and max_steps < 1:
            raise ValueError(f"max_steps must be at least 1, not {max_steps}.")
        constraints = {name: in_pieces(name, each) for name, each in self.constraints.items()}
        constraints = constraints if self.data is None else with_stand_ins(constraints)
        terms = Terms.of(self.objective, constraints)
        spec = ProblemSpec(
            self.objective, constraints, terms, settings, max_steps, device, communicator=communicator
        )
        if self.variables is None or self.bounds is None:
            data, validation, test = (
                batches_of(communicator, getattr(self, name), name) for name in ("data", "validation", "test")
            )
            is_held_out = test is not None or not (validation is None or self.validation is self.data)
            return dataclasses.replace(
                spec,
                model=self.model,
                data=data,
                validation=validation,
                test=test,
                confidence=confidence if is_held_out else None,
            )
        start = joined(self.variables)
        if device.type == "mps" and start.dtype == torch.float64:
            raise ValueError("Apple's MPS has no float64. Give float32 variables, or solve on the CPU.")
        lower, upper = (bound.to(device) for bound in self.bounds)
        start = communicator.first("the start", start.to(device)).clamp(lower, upper)
        return dataclasses.replace(
            spec, variables=start, lower=lower, upper=upper, structure=Structure.of(self.variables)
        )


def _default_solver(spec: ProblemSpec) -> Solver:
    """Second-order steps for plain functions of variables, and first-order ones for all else."""
    if spec.variables is None or spec.variables.dtype not in (torch.float32, torch.float64):
        return DescentAscent()
    for info in spec.terms.walk():
        term = info.term
        has_weights = isinstance(term, nn.Module) and any(p.requires_grad for p in term.parameters())
        if has_weights or info.audit or info.adversaries or info.prepare:
            return DescentAscent()
    with RandomStream(0, spec.device):
        start = spec.structure.split(spec.variables.clone().requires_grad_())
        found = [measure(name, constraint, start) for name, constraint in spec.constraints.items()]
    return QuasiNewton() if all(each.surrogate is None for each in found) else DescentAscent()


def by_name(constraints: Iterable[Constraint[Any]]) -> dict[str, Constraint[Any]]:
    named: dict[str, Constraint[Any]] = {}
    for position, constraint in enumerate(constraints):
        if not is_constraint(constraint):
            raise ValueError(
                f"Constraint {position} is a {type(constraint).__name__} with no name, sense or limit. "
                "Wrap a function in at_most, at_least or equal_to."
            )
        name = constraint.name or f"constraint_{position}"
        if name in named:
            raise ValueError(f"Two constraints are named '{name}'. Give each its own name.")
        if name in ("step", "objective"):
            raise ValueError(f"'{name}' is a column of the history. Give the constraint another name.")
        _check_limit(name, constraint)
        named[name] = constraint
    for name in named.keys() & {f"{each}_multiplier" for each in named}:
        raise ValueError(f"'{name}' is a column of the history. Give the constraint another name.")
    return named


def _check_limit(name: str, constraint: Constraint[Any]) -> None:
    if not isinstance(constraint.sense, Sense):
        raise ValueError(f"The sense of '{name}' must be a lagopt.Sense, not {constraint.sense!r}.")
    limit = on_cpu(constraint.limit)
    if limit.isnan().any():
        raise ValueError(f"The limit of '{name}' is NaN. Give a number, or infinity to switch it off.")
    unreachable = {Sense.AT_MOST: limit.isneginf(), Sense.AT_LEAST: limit.isposinf()}.get(constraint.sense)
    if unreachable is not None and unreachable.any():
        raise ValueError(f"No value can meet the limit of '{name}'. To switch it off, change its sign.")
    info = inspect_term(constraint)
    require_audit_kept(name, info)
    tolerance = info.hints.tolerance
    if tolerance is not None and not 0 <= tolerance < torch.inf:
        raise ValueError(f"The tolerance of '{name}' must be finite and not negative, not {tolerance}.")
