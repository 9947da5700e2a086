"""The kinks' part of an outer iteration: measure how exact they are, and move their envelopes."""

import math
from typing import Any

import torch
from torch import Tensor

from ..algorithm import Algorithm
from ..vectors import max_norm
from .envelopes import Envelopes, Evaluation

_GROWTH = 4.0
# For a call whose argument has a spread of 1.
_MAX_PENALTY = 1e8


class KinkUpdates:
    """For each call that has kinks, an update sets

        distance <- |multiplier - centre| / penalty
        centre   <- multiplier
        penalty  <- 4 * penalty, unless the distance fell to a quarter of the last one

    The multiplier is a subgradient at that distance from the call's argument.

    Attributes:
        spreads: How much each argument changes when the variables move by their scale.
    """

    def __init__(self, algorithm: Algorithm, envelopes: Envelopes) -> None:
        self._algorithm = algorithm
        self._envelopes = envelopes
        self.spreads: dict[str, float] = {}
        self._residuals: dict[str, float] = {}

    def admit(self, x: Tensor, evaluation: Evaluation) -> None:
        """Give a centre and a penalty to each call that has none. A term may branch, and make new calls."""
        envelopes = self._envelopes
        new = {key: kink for key, kink in evaluation.kinks.items() if key not in envelopes.centres}
        if not new:
            return
        spreads = envelopes.spreads(x, self._algorithm.variable_scales(x), evaluation)
        for key, kink in new.items():
            self.spreads[key] = _root_mean_square(spreads[key]) or 1.0
            envelopes.centres[key] = kink.convex.project(torch.zeros_like(kink.multiplier))
            envelopes.penalties[key] = 1 / self.spreads[key]
        if not envelopes.smoothed(x).starts_finite:
            # About its own subgradient, an envelope has the kink's value.
            envelopes.centres |= {key: kink.multiplier for key, kink in new.items()}

    def scaled_distance(self, evaluation: Evaluation) -> float:
        """The largest distance, as a move of the scaled variables."""
        return max((each / self.spreads[key] for key, each in self._distances(evaluation).items()), default=0)

    def residuals(self, x: Tensor, evaluation: Evaluation, negligible: float) -> dict[str, float]:
        """Each distance, over the argument's change when the variables make a `negligible` relative move."""
        precision, size = self._algorithm.problem.precision, x.abs()
        move = negligible * size.clamp(precision.smallest, 1.0) + 4 * precision.eps * size
        spreads, residuals = self._envelopes.spreads(x, move, evaluation), {}
        for key, distance in self._distances(evaluation).items():
            # A steep entry that is far from the kink must not loosen the test.
            at_kink = evaluation.kinks[key].multiplier != self._envelopes.centres[key]
            tolerance = _root_mean_square(spreads[key][at_kink]) or precision.eps * self.spreads[key]
            residuals[key] = distance / tolerance
        return residuals

    def update(
        self, evaluation: Evaluation, weights: dict[str, Tensor], residuals: dict[str, float], enough: float
    ) -> bool:
        """Say whether any penalty grew. That of a call whose residual is below `enough` stays."""
        centres, penalties = self._envelopes.centres, self._envelopes.penalties
        before = dict(penalties)
        for key, residual in residuals.items():
            kink = evaluation.kinks[key]
            # A kink with no weight, or a negative one, holds no minimum, so its centre hurries off it.
            far = kink.convex.project(centres[key] + 1e3 * penalties[key] * kink.argument.detach())
            centres[key] = torch.where(weights[key] > 0, kink.multiplier, far)
            slow = residual > max(enough, self._residuals.get(key, math.inf) / _GROWTH)
            if slow and (weights[key] >= 0).any():
                penalties[key] = min(_GROWTH * penalties[key], _MAX_PENALTY / self.spreads[key])
        self._residuals = residuals
        return penalties != before

    def relax(self) -> None:
        """Lower the penalties. One that is no longer needed only magnifies rounding."""
        penalties = self._envelopes.penalties
        penalties |= {key: max(penalties[key] / _GROWTH, 1 / spread) for key, spread in self.spreads.items()}

    def state_dict(self) -> dict[str, Any]:
        return {
            "centres": dict(self._envelopes.centres),
            "penalties": dict(self._envelopes.penalties),
            "spreads": dict(self.spreads),
            "residuals": self._residuals,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._envelopes.centres, self._envelopes.penalties = state["centres"], state["penalties"]
        self.spreads, self._residuals = state["spreads"], state["residuals"]

    def _distances(self, evaluation: Evaluation) -> dict[str, float]:
        centres, penalties = self._envelopes.centres, self._envelopes.penalties
        known = {key: kink for key, kink in evaluation.kinks.items() if key in centres}
        return {key: max_norm(kink.multiplier - centres[key]) / penalties[key] for key, kink in known.items()}


def _root_mean_square(values: Tensor) -> float:
    return float(values.norm()) / math.sqrt(max(1, values.numel()))
