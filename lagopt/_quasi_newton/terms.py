"""A problem's terms as functions of one flat vector, and the mistakes found at their first evaluation."""

from typing import Any

import torch
from torch import Tensor

from .._inspection import walk
from .._layout import Layout, checked_objective, measure
from .._solver import ProblemSpec
from .point import Point
from .precision import PRECISIONS

# Beyond these, the Jacobian and the dense linear algebra cost more than the steps that they save.
_DENSE_VARIABLES = 400
_DENSE_ENTRIES = 1000
# In a large problem, a constraint this short can still afford a backward pass for each entry.
_FEW_ENTRIES = 16


class Terms:
    """Evaluates the terms in the variables' own type and shape. All other arithmetic is in float64."""

    def __init__(self, spec: ProblemSpec, optimality: float | None) -> None:
        if spec.variables is None or spec.lower is None or spec.upper is None:
            raise ValueError("QuasiNewton needs variables=. To train a model, use DescentAscent.")
        self._spec = spec
        self._like = like = spec.variables
        if like.dtype not in PRECISIONS:
            raise ValueError(f"QuasiNewton needs float32 or float64 variables, not {like.dtype}.")
        # Apple's GPUs have no float64.
        dtype = like.dtype if like.device.type == "mps" else torch.float64
        self.lower = spec.lower.reshape(-1).to(dtype)
        self.upper = spec.upper.reshape(-1).to(dtype)
        x = like.reshape(-1).to(dtype)

        leaf = self.shaped(x).requires_grad_()
        _check_players(spec, leaf)
        objective = checked_objective(spec.objective(leaf))
        first = [measure(name, term, leaf) for name, term in spec.constraints.items()]
        self.layout = Layout(spec.constraints, first, x)
        self.labels = ["The objective", *(f"Constraint '{name}'" for name in spec.constraints)]
        for label, found in zip(self.labels[1:], first, strict=True):
            if found.surrogate is not None:
                raise ValueError(f"{label} has a surrogate, which QuasiNewton cannot use. Use DescentAscent.")

        outputs = [objective, *(found.value for found in first)]
        self.live = [True, *(not bool(self.layout.off[where].all()) for where in self.layout.slices.values())]
        for label, output, live in zip(self.labels, outputs, self.live, strict=True):
            if live:
                _check_connected(label, output, leaf)
        single = any(each.dtype == torch.float32 for each in [leaf, *outputs])
        self.dense = len(x) <= _DENSE_VARIABLES and self.layout.size <= _DENSE_ENTRIES
        precision = PRECISIONS[torch.float32 if single else torch.float64]
        # A dense model gains the last digit in one step, and a limited memory in hundreds.
        default = precision.optimality * (1 if self.dense else 10)
        self.precision = precision._replace(optimality=optimality or default)
        sizes = [shape.numel() for shape in self.layout.shapes.values()]
        self.few = self.layout.spread([float(size <= _FEW_ENTRIES) for size in sizes]).bool()
        self.start = self._point(leaf, outputs)

    def shaped(self, x: Tensor) -> Tensor:
        """A copy of `x` as the terms and the caller see it."""
        return x.detach().to(self._like.dtype, copy=True).reshape(self._like.shape)

    def inside(self, x: Tensor) -> Tensor:
        """The nearest point within the bounds that the variables' type can hold."""
        return x.clamp(self.lower, self.upper).to(self._like.dtype).to(x.dtype)

    def inwards(self, x: Tensor, step: Tensor) -> Tensor:
        """`step`, turned away from the bounds that `x` is on and kept off the rest: terms may fail there."""
        step = torch.where(((x <= self.lower) & (step < 0)) | ((x >= self.upper) & (step > 0)), -step, step)
        return step.clamp((self.lower - x) / 2, (self.upper - x) / 2)

    def at(self, x: Tensor) -> Point:
        leaf = self.shaped(self.inside(x)).requires_grad_()
        with torch.enable_grad():
            return self._point(leaf, [checked_objective(self._spec.objective(leaf)), *self._values(leaf)])

    def values_at(self, x: Tensor) -> Tensor:
        """The constraints alone. The leaf is there for terms that take derivatives of their own."""
        return self.layout.flatten(self._values(self.shaped(self.inside(x)).requires_grad_())).detach()

    def culprit(self, point: Point) -> str:
        """Names the first term whose value or gradient is not finite at `point`."""
        index = point.broken_term()
        return "The Lagrangian" if index is None else self.labels[index]

    def _values(self, leaf: Tensor) -> list[Tensor]:
        return [measure(name, term, leaf).value for name, term in self._spec.constraints.items()]

    def _point(self, leaf: Tensor, outputs: list[Tensor]) -> Point:
        return Point(leaf, outputs, self.live, self.layout, explicit=self.dense)


def _check_players(spec: ProblemSpec, leaf: Tensor) -> None:
    labelled: dict[str, Any] = {f"Constraint '{name}'": term for name, term in spec.constraints.items()}
    for label, whole in {"The objective": spec.objective, **labelled}.items():
        for info in walk([whole]):
            if info.prepare:
                info.prepare(leaf)
            if info.audit or (info.adversaries and list(info.adversaries())):
                raise ValueError(
                    f"{label} has adversaries or an audit, which QuasiNewton cannot run. Use DescentAscent."
                )


def _check_connected(label: str, output: Tensor, leaf: Tensor) -> None:
    if output.requires_grad:
        (gradient,) = torch.autograd.grad(output.sum(), leaf, retain_graph=True, allow_unused=True)
        if gradient is not None:
            return
    raise ValueError(
        f"{label} has no gradient with respect to the variables. Compute it from its argument with torch "
        "operations, without .detach(), .item(), comparisons or torch.tensor(...)."
    )
