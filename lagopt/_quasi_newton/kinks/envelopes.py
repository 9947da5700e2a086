"""The terms with each kink replaced by its Moreau envelope about a multiplier."""

import copy
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._layout import Layout, measure
from ..._protocols import Constraint, Sense
from ..flat_problem import FlatProblem
from ..vectors import max_norm, standard_normal
from .pending import Ranked
from .rewriting import Rewriting
from .sets import ConvexSet, Support

_SAMPLES = 3


class Kink(NamedTuple):
    """One call that has kinks, in one evaluation. `multiplier` is the gradient of `value`."""

    convex: ConvexSet
    argument: Tensor
    multiplier: Tensor
    value: Tensor


class Evaluation(NamedTuple):
    """The terms' values, the kinks within them, and the variables as the `leaf` of their graph."""

    outputs: list[Tensor]
    kinks: dict[str, Kink]
    leaf: Tensor

    def weights(self, layout: Layout, multipliers: Tensor) -> dict[str, Tensor]:
        """The Lagrangian's derivative by each kink's value, in a shape that broadcasts to its argument."""
        objective, *constraints = self.outputs
        lagrangian = objective.sum() + layout.flatten(constraints) @ (multipliers * layout.sign)
        values = [self.leaf, *(kink.value for kink in self.kinks.values())]
        _, *weights = torch.autograd.grad(
            lagrangian + self.leaf.sum(), values, retain_graph=True, materialize_grads=True
        )
        return {
            key: weight.reshape(weight.shape + (1,) * kink.convex.ndim)
            for (key, kink), weight in zip(self.kinks.items(), weights, strict=True)
        }


class Envelopes:
    """A kink is max over y in Y of <y, u>. Like a constraint in `Merit`, it is replaced by

        max over y in Y of  <y, u> - |y - centre|^2 / (2 penalty)

    which is smooth. Its gradient is the best y, the projection of centre + penalty * u. That y is a
    subgradient of the kink itself at u - (y - centre) / penalty, so the envelope is exact once y = centre,
    however small the penalty (Bertsekas, Constrained Optimization and Lagrange Multiplier Methods, 3.3).

    A call is known by its term, its place in the order of calls, its set and its shape. One that has no
    centre yet is evaluated as written. With a penalty of 0, it is the linear function <centre, u>.
    """

    def __init__(self, problem: FlatProblem) -> None:
        self._problem = problem
        self.centres: dict[str, Tensor] = {}
        self.penalties: dict[str, float] = {}
        self._seen: dict[str, Kink] = {}
        spec = problem.spec
        self._constraints = list(spec.constraints.values())
        self._terms = [partial(self._term, 0, spec.objective)]
        for index, (name, term) in enumerate(spec.constraints.items(), start=1):
            self._terms.append(partial(self._term, index, partial(_value, name, term)))

    def smoothed(self, x: Tensor) -> FlatProblem:
        """The problem that starts at `x`, and whose terms follow the centres and penalties held here."""
        problem = copy.copy(self._problem)
        constraints: dict[str, Any] = dict(zip(problem.spec.constraints, self._terms[1:], strict=True))
        problem.spec = replace(problem.spec, objective=self._terms[0], constraints=constraints)
        problem.start = problem.at(x)
        problem.starts_finite = problem.start.non_finite_term() is None
        return problem

    def linearised(self, multipliers: dict[str, Tensor]) -> "Envelopes":
        """The terms with each kink replaced by the linear function that has this gradient."""
        linear = Envelopes(self._problem)
        linear.centres, linear.penalties = multipliers, dict.fromkeys(multipliers, 0.0)
        return linear

    def at(self, x: Tensor) -> Evaluation:
        problem, self._seen = self._problem, {}
        leaf = problem.shaped(problem.project(x)).requires_grad_()
        given = problem.given(leaf)
        outputs = [term(given) for term in self._terms]
        seen, self._seen = self._seen, {}
        return Evaluation(outputs, seen, leaf)

    def spreads(self, x: Tensor, move: Tensor, at_x: Evaluation) -> dict[str, Tensor]:
        """The root mean square change in each entry of each argument when the variables move by `move`."""
        problem, kinks = self._problem, at_x.kinks
        distance = problem.precision.probe / max_norm(move / x.abs().clamp(min=1.0))
        squares = {key: torch.zeros_like(kink.multiplier) for key, kink in kinks.items()}
        for seed in range(_SAMPLES):
            moved = self.at(x + problem.inwards(x, distance * move * standard_normal(x, seed))).kinks
            for key in kinks.keys() & moved:
                change = (moved[key].argument - kinks[key].argument).detach().nan_to_num(0.0, 0.0, 0.0)
                squares[key] += change.square() / _SAMPLES
        return {key: each.sqrt() / distance for key, each in squares.items()}

    def _term(self, index: int, term: Callable[[Any], Tensor], given: object) -> Tensor:
        seen: dict[str, Kink] = {}

        def support(convex: ConvexSet, argument: Tensor) -> Tensor:
            key = f"{index} {len(seen)} {convex} {tuple(argument.shape)}"
            seen[key] = self._kink(key, convex, argument.to(self._problem.lower.dtype, copy=True))
            return seen[key].value

        with _uncompiled(), Rewriting(support) as rewriting:
            value = term(given)
        if rewriting.differentiates:
            # The envelopes have the right gradients, but no second derivatives.
            return term(given)
        if index and isinstance(note := rewriting.note(value), Ranked) and value.dim() == 1:
            value = _worst_alone(self._constraints[index - 1], value, note, support)
        self._seen |= seen
        return value

    def _kink(self, key: str, convex: ConvexSet, argument: Tensor) -> Kink:
        u = argument.detach()
        if key in self.centres:
            centre, penalty = self.centres[key], self.penalties[key]
            y = convex.project(torch.add(centre, u, alpha=penalty)) if penalty else centre
            offset = (y - centre).square() / (2 * penalty or 1.0)
        else:
            y, offset = _subgradient(convex, u), u.new_zeros(())
        # Entries that are left out of a maximum may be -inf.
        value = y * argument.masked_fill(y == 0, 0.0) - offset
        return Kink(
            convex, argument, y, value.sum(dim=tuple(range(-convex.ndim, 0))) if convex.ndim else value
        )


def _uncompiled() -> AbstractContextManager[Any]:
    """A compiled term would hide its calls. Importing the compiler takes seconds, so it is not asked for."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


def _subgradient(convex: ConvexSet, u: Tensor) -> Tensor:
    """The projection of a point far out in the direction of `u`."""
    return convex.project(u / (max_norm(u.nan_to_num(0.0, 0.0, 0.0)) or 1.0) * 1e15)


def _worst_alone(constraint: Constraint[Any], values: Tensor, note: Ranked, support: Support) -> Tensor:
    """One limit on a vector of sorted values is a limit on the worst. The others are moved inside it."""
    limit = torch.as_tensor(constraint.limit)
    if constraint.sense is Sense.EQUAL or limit.numel() > 1 or not note.in_order:
        return values
    sign, rank = (1, min(note.ranks)) if constraint.sense is Sense.AT_MOST else (-1, max(note.ranks))
    inside = torch.full_like(values, float(limit) - sign * (1 + abs(float(limit))))
    place = torch.arange(len(values), device=values.device) == note.ranks.index(rank)
    return torch.where(place, note.sum(support, range(rank, rank + 1)).to(values.dtype), inside)


def _value(name: str, constraint: Callable[[Any], Any], given: object) -> Tensor:
    return measure(name, constraint, given).value
