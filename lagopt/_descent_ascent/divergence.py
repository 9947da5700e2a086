"""Runs that go astray: an objective with no floor, and weights that are no longer finite."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from .._layout import Layout
from .._solution import Status
from .._solver import Ending
from .players import Players
from .ranking import Ranking
from .validator import Evaluation, Validator

_STRIDE, _STRIDES = 8.0, 14
_LEADING_SHARE = 0.2


class Snapshots(NamedTuple):
    """The weights at the start, and at the last evaluations that were at the full rate, and finite."""

    start: list[Tensor]
    at_full_rate: list[Tensor]
    finite: list[Tensor]


class Divergence:
    def __init__(self, players: Players, validator: Validator, ranking: Ranking, layout: Layout) -> None:
        self._players, self._validator, self._ranking, self._layout = players, validator, ranking, layout
        self.snapshots = Snapshots(*[players.snapshot()] * 3)

    def note_finite(self) -> None:
        self.snapshots = self.snapshots._replace(finite=self._players.snapshot())

    def note_full_rate(self) -> None:
        self.snapshots = self.snapshots._replace(at_full_rate=self.snapshots.finite)

    def last_finite(self, step: int, last: Evaluation) -> Evaluation:
        """Evaluate the present iterate or, if it is not finite, go back to that of `last`."""
        present = self._validator.evaluate(step, last.multipliers)
        if not self._validator.not_finite(present):
            return present
        self._players.restore(self.snapshots.finite)
        return last

    def ending(self, step: int, last: Evaluation, culprit: str) -> Ending:
        """For a run in which `culprit` is not finite. It may have overflowed on its way down."""
        with self._players.kept():
            if math.isinf(self.fall_ahead(self.last_finite(step, last))):
                return Ending(Status.UNBOUNDED)
        return Ending(Status.NOT_FINITE, f"Not finite at step {step}: {culprit}.")

    def fall_ahead(self, here: Evaluation) -> float:
        """How far the objective falls within the limits, further along the way from an earlier iterate.

        It is infinite if there is no floor, which Adam's bounded steps would never show. A frozen adversary
        can always be fooled, and an audit is too slow, so with either there is no such test.
        """
        players = self._players
        if players.opposed or not here.judged or not math.isfinite(self._ranking.rank(here)[1]):
            return 0.0
        with players.kept() as present:
            origins = (self.snapshots.at_full_rate, self.snapshots.start)
            rays = (ray for origin in origins for ray in _rays(present[: len(players.trained)], origin))
            return max((self._fall_along(ray, here, present) for ray in rays), default=0.0)

    def _fall_along(self, ray: list[Tensor], here: Evaluation, present: list[Tensor]) -> float:
        cost = first = self._ranking.rank(here)[1]
        fallen = last_gain = 0.0
        for stride in range(1, _STRIDES + 1):
            far = [start + _STRIDE**stride * part for start, part in zip(present, ray, strict=False)]
            self._players.restore([*far, *present[len(far) :]])
            self._players.keep_in_bounds()
            try:
                there = self._validator.evaluate(here.step, here.multipliers, bare=True)
            except (ValueError, RuntimeError):
                return fallen  # The model refuses such weights.
            if there.objective == -math.inf:
                return fallen if self._ranking.beyond(there.values).any() else math.inf
            broken, further = self._ranking.rank(there)
            gain = cost - further
            # The gains of a logarithm stay level; those of anything with a floor die away.
            if broken or gain <= 0.7 * last_gain:
                return fallen
            fallen = max(fallen, first - further - self._cost_of_margin(here, there))
            cost, last_gain = further, gain
        return math.inf

    def _cost_of_margin(self, here: Evaluation, there: Evaluation) -> float:
        """Training stays inside the limits on purpose. What is gained by nearing them is no progress."""
        layout = self._layout
        used = (layout.violation(there.values) - layout.violation(here.values)).relu()
        return float((here.multipliers * used)[self._ranking.has_margin].sum())


def _rays(present: list[Tensor], origin: list[Tensor]) -> Iterator[list[Tensor]]:
    way = [now - then for now, then in zip(present, origin, strict=False)]
    longest = max((float(part.abs().max()) for part in way if part.numel()), default=0.0)
    if longest > 0:
        yield way
        # Settled parameters still jitter, and far out their jitter would hide the fall.
        yield [part * (part.abs() >= _LEADING_SHARE * longest) for part in way]
