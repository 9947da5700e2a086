"""The objective and the constraints as functions of one flat vector, checked at their first evaluation."""

import copy

import torch
from torch import Tensor

from .._evaluation import watched
from .._inspection import Terms
from .._layout import Layout, checked_objective, measure
from .._solver import ProblemSpec
from .._structure import Variables
from .point import Point
from .precision import PRECISIONS


class FlatProblem:
    """Evaluates the terms in the variables' own type and shape. All other arithmetic is in float64.

    Attributes:
        spec: The problem, with its terms prepared.
        units: What 1 in each entry of the vector is to the terms. None if all are 1.
        lower, upper: The bounds.
        layout: Where each constraint lies in the vector of all entries.
        precision: The tolerances for the least precise type among the variables and the terms.
        start: The first evaluation.
        starts_finite: Whether all values and gradients are finite there.
    """

    def __init__(self, spec: ProblemSpec) -> None:
        if spec.variables is None or spec.lower is None or spec.upper is None:
            raise ValueError("QuasiNewton needs variables=. To train a model, use DescentAscent.")
        self._like = like = spec.variables
        if like.dtype not in PRECISIONS:
            raise ValueError(f"QuasiNewton needs float32 or float64 variables, not {like.dtype}.")
        # Apple's GPUs have no float64.
        dtype = like.dtype if like.device.type == "mps" else torch.float64
        self.lower = spec.lower.reshape(-1).to(dtype)
        self.upper = spec.upper.reshape(-1).to(dtype)
        self._shaped_bounds = self.lower.view(like.shape), self.upper.view(like.shape)
        self.units: Tensor | None = None
        x = like.reshape(-1).to(dtype)

        leaf = self.shaped(x).requires_grad_()
        given = spec.structure.split(leaf)
        self.spec = spec.prepared(given)
        terms = self.spec.terms
        _refuse_hooks(terms)
        objective = checked_objective(watched(terms.objective, None, ())(given))
        first = [measure(name, watched(info, name, ()), given) for name, info in terms.constraints.items()]
        self.layout = Layout(terms.constraints, first, x)
        self._labels = ["The objective", *(f"Constraint '{name}'" for name in spec.constraints)]
        for label, found in zip(self._labels[1:], first, strict=True):
            if found.surrogate is not None:
                raise ValueError(f"{label} has a surrogate, which QuasiNewton cannot use. Use DescentAscent.")

        outputs = [objective, *(found.value for found in first)]
        self._enabled = [
            True,
            *(not bool(self.layout.off[where].all()) for where in self.layout.slices.values()),
        ]
        for label, output, enabled in zip(self._labels, outputs, self._enabled, strict=True):
            if enabled:
                _require_gradient(label, output, leaf)
        single = any(each.dtype == torch.float32 for each in [leaf, *outputs])
        self.precision = PRECISIONS[torch.float32 if single else torch.float64]
        self.start = Point(leaf, outputs, self._enabled, self.layout)
        self.starts_finite = self.start.non_finite_term() is None

    def shaped(self, x: Tensor) -> Tensor:
        """A copy of `x` in the type and shape of the start."""
        return x.detach().to(self._like.dtype, copy=True).reshape(self._like.shape)

    def in_units(self, units: Tensor, start: Tensor) -> "FlatProblem":
        """The same problem, for a vector in other units. `start` is in those."""
        problem, factor = copy.copy(self), units if self.units is None else units / self.units
        problem.units, problem.lower, problem.upper = units, self.lower / factor, self.upper / factor
        problem._shaped_bounds = problem.lower.view(self._like.shape), problem.upper.view(self._like.shape)
        problem.start = problem.at(start)
        problem.starts_finite = problem.start.non_finite_term() is None
        return problem

    def in_own_units(self, shaped: Tensor) -> Tensor:
        """Those of the caller and the terms."""
        return shaped if self.units is None else shaped * self.shaped(self.units)

    def given(self, leaf: Tensor) -> Variables:
        """What the terms are called with."""
        return self.spec.structure.split(self.in_own_units(leaf))

    def project(self, x: Tensor) -> Tensor:
        """The nearest point within the bounds that the variables' type can hold."""
        return x.clamp(self.lower, self.upper).to(self._like.dtype).to(x.dtype)

    def inwards(self, x: Tensor, step: Tensor) -> Tensor:
        """`step`, reflected at active bounds and cut to half the way to the others.

        A term may not be finite on a bound, so a probe must stay off it.
        """
        step = torch.where(((x <= self.lower) & (step < 0)) | ((x >= self.upper) & (step > 0)), -step, step)
        return step.clamp((self.lower - x) / 2, (self.upper - x) / 2)

    def projected_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        """The gradient without the entries that only push against an active bound."""
        active = ((x <= self.lower) & (gradient > 0)) | ((x >= self.upper) & (gradient < 0))
        return gradient.masked_fill(active, 0.0)

    def at(self, x: Tensor) -> Point:
        """Evaluate all terms at the projection of `x`."""
        leaf = self._leaf_at(x)
        with torch.enable_grad():
            outputs = [checked_objective(self.spec.objective(self.given(leaf))), *self._values(leaf)]
            return Point(leaf, outputs, self._enabled, self.layout)

    def values_at(self, x: Tensor) -> Tensor:
        """The constraints' values alone. `x` requires a gradient, since a term may differentiate itself."""
        return self.layout.flatten(self._values(self._leaf_at(x))).detach()

    def non_finite_label(self, point: Point) -> str:
        """Names the first term whose value or gradient is not finite at `point`."""
        index = point.non_finite_term()
        return "The Lagrangian" if index is None else self._labels[index]

    def _leaf_at(self, x: Tensor) -> Tensor:
        """`shaped(project(x))` in fewer calls, which count on a small problem."""
        inside = x.detach().view(self._like.shape).clamp(*self._shaped_bounds)
        return inside.to(self._like.dtype).requires_grad_()

    def _values(self, leaf: Tensor) -> list[Tensor]:
        given = self.given(leaf)
        return [measure(name, term, given).value for name, term in self.spec.constraints.items()]


def _refuse_hooks(terms: Terms) -> None:
    labelled = {f"Constraint '{name}'": info for name, info in terms.constraints.items()}
    for label, whole in {"The objective": terms.objective, **labelled}.items():
        for info in whole.walk():
            if info.audit or (info.adversaries and list(info.adversaries())):
                raise ValueError(
                    f"{label} has adversaries or an audit, which QuasiNewton cannot run. Use DescentAscent."
                )


def _require_gradient(label: str, output: Tensor, leaf: Tensor) -> None:
    if output.requires_grad:
        (gradient,) = torch.autograd.grad(output.sum(), leaf, retain_graph=True, allow_unused=True)
        if gradient is not None:
            return
    raise ValueError(
        f"{label} has no gradient with respect to the variables. Compute it from its argument with torch "
        "operations, without .detach(), .item(), comparisons or torch.tensor(...)."
    )
