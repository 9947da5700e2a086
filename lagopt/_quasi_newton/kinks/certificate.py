"""The test of stationarity at a kink: 0 is a subgradient of the Lagrangian."""

import torch
from torch import Tensor

from ..algorithm import Algorithm
from ..flat_problem import FlatProblem
from ..limited_memory import LimitedMemory
from ..optimality import stationary_multipliers
from ..point import Point
from ..vectors import standard_normal
from .envelopes import Envelopes, Evaluation


def certified_multipliers(
    algorithm: Algorithm, envelopes: Envelopes, x: Tensor, estimates: list[Tensor], allowed: float
) -> Tensor | None:
    """The first of the `estimates` for which the Lagrangian is stationary, given the kinks' multipliers.

    The test is that of smooth terms, with each kink replaced by the linear function of its multiplier.
    The envelopes themselves would not do: their curvature is the penalty's, and it would loosen the test.
    """
    kinks = envelopes.at(x).kinks
    # A multiplier that should be 0 is only rounding error, with nothing to cancel it, so 0 is tried too.
    for floor in (0.0, allowed):
        linear = envelopes.linearised(
            {key: kink.multiplier * (kink.multiplier.abs() > floor) for key, kink in kinks.items()}
        )
        problem = linear.smoothed(x)
        derivatives = _Derivatives(problem, algorithm, linear.at(x))
        if (found := stationary_multipliers(derivatives, problem.start, estimates, allowed)) is not None:
            return found
    return None


class _Derivatives(LimitedMemory):
    """Counts the subgradients within a term among the gradients that cancel."""

    def __init__(self, problem: FlatProblem, algorithm: Algorithm, evaluation: Evaluation) -> None:
        super().__init__(problem)
        self._algorithm, self._evaluation = algorithm, evaluation

    def gradient_magnitudes(self, point: Point, multipliers: Tensor) -> Tensor:
        """Random factors keep the subgradients from cancelling."""
        kinks, leaf = self._evaluation.kinks, self._evaluation.leaf
        weights = self._evaluation.weights(self.problem.layout, multipliers)
        mixed = 0 * leaf.sum()
        for seed, (key, kink) in enumerate(kinks.items()):
            factors = weights[key] * kink.multiplier * standard_normal(kink.multiplier, seed)
            mixed = mixed + (factors * kink.argument).sum()
        (within,) = torch.autograd.grad(mixed, leaf, retain_graph=True)
        return self._algorithm.gradient_magnitudes(point, multipliers) + within.to_dense().reshape(-1).abs()
