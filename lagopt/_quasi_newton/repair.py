"""What to do when the multipliers do not bring the limits within reach: look for any feasible point."""

from .._solution import Status
from .._solver import Ending
from .course import Course
from .descent import Pause
from .point import Point
from .record import Kept, Record
from .scales import scatter

_REPAIRS = 3
_NUDGES = 3


def begin_repair(course: Course, record: Record, point: Point) -> Ending | None:
    course.tally.repairs += 1
    if course.tally.repairs > _REPAIRS:
        return record.given_up(course.descent.scales.rows)
    course.repair(point, afresh=True)
    return None


def after_repair_step(course: Course, record: Record, kept: Kept, pause: Pause | None) -> Ending | None:
    """Go back to the objective from a feasible point, or end at a minimum of the violation."""
    terms, tally, descent = course.terms, course.tally, course.descent
    if not kept.feasible and pause is not Pause.STUCK:
        if pause is Pause.REVIEW:
            course.repair(descent.here.point, afresh=False)
        return None
    if descent.broken is not None and (again := terms.at(kept.x)).broken_term() is not None:
        return Ending(Status.NOT_FINITE, f"{terms.culprit(again)} is no longer finite where it was.")
    if record.best.feasible:
        tally.multipliers, tally.stiffness = course.ranges.start, 10.0 * 100**tally.repairs
        tally.residual, tally.stagnant = None, 0
        course.restart(descent.here.point if kept.feasible else terms.at(record.best.x))
        return None
    # The violation's gradient also vanishes at its maxima and saddles, such as 0 for x * x == 1.
    while tally.nudges < _NUDGES:
        tally.nudges += 1
        # The last is from the start, in case the objective has drawn the search somewhere hopeless.
        x = kept.x if tally.nudges < _NUDGES else terms.start.x
        distance = 0.1 ** (1 + tally.nudges % 2) * x.abs().clamp(min=1.0)
        nudged = terms.at(x + terms.inwards(x, distance * scatter(x, tally.nudges)))
        if nudged.broken_term() is None:
            course.repair(nudged, afresh=True)
            return None
    return record.given_up(descent.scales.rows)
