"""The outer iteration: after each round, move the multipliers and the penalty, or end."""

import math

from torch import Tensor

from .._solution import Status
from .._solver import Ending
from .course import STIFFEST, Course
from .descent import Pause
from .optimality import stationary_multipliers, way_down
from .point import Point
from .record import Kept, Record
from .repair import begin_repair
from .scales import norm, row_norms, unit_at

_FAR = 1e18
_POLISHES = 3
_ESCAPES = 2


class Rounds:
    """The method of multipliers. When a round has minimised the merit,

        multipliers <- clamp(multipliers + penalty * violation, floor, cap)

    and the penalty grows tenfold unless that change, over the penalty, fell well below the last one.
    """

    def __init__(self, course: Course, record: Record) -> None:
        self._course = course
        self._record = record
        self._terms = course.terms
        self._descent = course.descent

    def after_step(self, kept: Kept, tolerance: Tensor, pause: Pause | None) -> Ending | None:
        """`tolerance` is the default one, which sets the accuracy even where a looser one is declared."""
        tally, stuck = self._course.tally, pause is Pause.STUCK
        # A limited memory's steps may stray far outside the limits on their way to the merit's minimum.
        if (pause or self._terms.dense) and self._ran_away(kept) and not tally.polishes:
            return self._retreat(kept, 10)
        if self._diverged(kept):
            return self._after_divergence(kept)
        if pause is None:
            return None

        settled = self._complementary(kept, tolerance)
        multipliers = self._certified(kept, stuck) if settled else None
        if multipliers is not None and self._escaped(multipliers):
            return None
        if multipliers is not None or tally.polishes:
            if self._polished(kept, multipliers, tolerance):
                return self._record.at_solution()
        elif stuck and self._descent.broken is not None:
            # Outside the limits, a stiffer penalty may keep the search away from where the term fails.
            hopeless = kept.feasible or tally.stiffness >= 1e8
            return self._against(self._descent.broken, kept) if hopeless else self._retreat(kept, 100)
        elif settled and stuck:
            # A penalty that is no longer needed only magnifies rounding.
            tally.stalls, tally.stiffness = tally.stalls + 1, max(1.0, tally.stiffness / 10)
            if tally.stalls > 6:
                return self._record.given_up(self._descent.scales.rows)
        elif not settled and pause is not Pause.REVIEW:
            self._stiffen(kept, stuck)
            if tally.stagnant >= 6:
                return begin_repair(self._course, self._record, self._descent.here.point)
        if settled or pause is not Pause.REVIEW:
            tally.multipliers = kept.multipliers
        self._course.carry_on(tolerance, afresh=stuck and (settled or tally.stagnant > 0))
        return None

    def _complementary(self, kept: Kept, tolerance: Tensor) -> bool:
        """Whether each entry is at its limit, or has its multiplier at the end of its range."""
        merit = self._descent.merit
        shifted = self._descent.here.point.violation + merit.margin
        movable = (kept.multipliers < merit.cap).where(shifted > 0, kept.multipliers > merit.floor)
        return not (movable & ((shifted.abs() > tolerance + merit.margin) | (kept.excess > 0))).any()

    def _certified(self, kept: Kept, stuck: bool) -> Tensor | None:
        ranges, precision = self._course.ranges, self._terms.precision
        candidates = [kept.multipliers]
        # Where no limit has a price, the estimate is all rounding and cancels nothing.
        if kept.feasible and ((ranges.floor <= 0) & (ranges.cap >= 0) | ranges.fixed).all():
            candidates.append(ranges.weights)
        allowed = max(precision.optimality, precision.acceptable if stuck else 0.0)
        return stationary_multipliers(self._terms, self._descent.here.point, candidates, allowed)

    def _escaped(self, multipliers: Tensor) -> bool:
        tally = self._course.tally
        if tally.polishes or tally.escapes >= _ESCAPES:
            return False
        lower = way_down(self._terms, self._descent, multipliers, tally.escapes)
        if lower is not None:
            tally.escapes, tally.multipliers, tally.residual = tally.escapes + 1, multipliers, None
            self._course.restart(lower)
        return lower is not None

    def _polished(self, kept: Kept, multipliers: Tensor | None, tolerance: Tensor) -> bool:
        """Keep a solution, and say whether to end: a few more rounds may spare it its tolerance."""
        tally, layout, merit = self._course.tally, self._terms.layout, self._descent.merit
        priced = (merit.floor < kept.multipliers) & (kept.multipliers < merit.cap)
        close = (1e-4 if self._terms.dense else 1.0) * tolerance * layout.equality

        def rough(each: Kept) -> float:
            return norm((layout.excess(each.values) - close).relu() * priced / self._descent.scales.rows)

        if multipliers is not None and (not tally.polishes or rough(kept) < rough(self._record.best) / 2):
            self._record.pin(kept._replace(multipliers=multipliers))
        tally.polishes += 1
        if self._terms.dense:
            tally.stiffness = min(STIFFEST, 10 * tally.stiffness)
        return tally.polishes > _POLISHES or not rough(self._record.best)

    def _stiffen(self, kept: Kept, stuck: bool) -> None:
        tally, merit, rows = self._course.tally, self._descent.merit, self._descent.scales.rows
        residual = (kept.multipliers - merit.centre) / merit.penalty
        now = norm(residual / rows)
        before = math.inf if tally.residual is None else norm(tally.residual / rows)
        # Multipliers that swing back are following the rounds' errors, which a stiffer penalty makes worse.
        swung = tally.residual is not None and float((residual / rows) @ (tally.residual / rows)) < 0
        tally.residual = residual
        tally.stagnant = tally.stagnant + 1 if stuck or now >= 0.9 * before else 0
        slow = now >= 0.1 * before if self._terms.dense else now >= 0.4 * before and not swung
        if slow or tally.stagnant >= 3:
            tally.stiffness = min(STIFFEST, 10 * tally.stiffness)

    def _ran_away(self, kept: Kept) -> bool:
        """Whether the objective falls faster outside the limits than this penalty rises."""
        rows, merit = self._descent.scales.rows, self._descent.merit
        excess = kept.excess * (kept.multipliers.abs() < merit.cap)
        return norm(excess / rows) > 2 * norm(self._course.tally.anchor_excess / rows) + math.sqrt(
            len(kept.x)
        )

    def _retreat(self, kept: Kept, factor: float) -> Ending | None:
        tally = self._course.tally
        anchor = self._terms.at(tally.anchor)
        if anchor.broken_term() is not None:
            return self._against(anchor, kept)
        if tally.stiffness >= STIFFEST:
            return begin_repair(self._course, self._record, anchor)
        tally.stiffness *= factor
        self._course.restart(anchor)
        return None

    def _diverged(self, kept: Kept) -> bool:
        terms = self._terms
        far = _FAR * max(1.0, norm(terms.start.x))
        beyond = ((kept.x > far) & terms.upper.isinf()) | ((kept.x < -far) & terms.lower.isinf())
        return bool(beyond.any()) or kept.cost < min(-terms.precision.deepest, 10 * terms.start.objective)

    def _after_divergence(self, kept: Kept) -> Ending | None:
        point, rows = self._descent.here.point, self._descent.scales.rows
        best = self._record.best
        # So far out the limits can be checked only in proportion, so some earlier point must have met them.
        near = 1e-6 * row_norms(self._terms, point, unit_at(self._terms, kept.x), self._terms.precision.probe)
        if not best.feasible or kept.cost > best.cost or (kept.excess > near).any():
            return begin_repair(self._course, self._record, self._terms.start)
        pace = norm(point.gradient(1.0, self._course.ranges.weights) * kept.x)
        if pace < 1e-6 * abs(self._terms.start.objective - kept.objective):
            return self._record.given_up(rows, "The objective levels off as the variables grow without end.")
        return Ending(Status.UNBOUNDED, f"The objective passed {kept.objective:.3g} as the variables grew.")

    def _against(self, broken: Point, kept: Kept) -> Ending:
        if broken.objective == -math.inf and kept.feasible:
            return Ending(Status.UNBOUNDED, f"The objective passed {kept.objective:.3g} on its way to -inf.")
        self._record.pin(kept)
        return Ending(Status.NOT_FINITE, f"{self._terms.culprit(broken)} is not finite one step further on.")
