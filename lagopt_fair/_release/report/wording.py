"""A verdict in words. Figures are rounded against us, so that none promises more than was found."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal

from lagopt import Sense

from ..._terms.adversary import GroupLimit
from ..._terms.base import Limit
from ..._verdict import Verdict

KINDS = {
    "certified": "a bound on every classifier that sees z alone, at the stated confidence",
    "audited": "the most that fresh probes found, with room for chance; a better probe may find more",
    "measured": "a figure from rows that the encoder did not train on",
}
BARE = "It has no allowance for chance, so other rows can fall outside the limit."

_SENSES = {Sense.AT_MOST.value: "at most", Sense.AT_LEAST.value: "at least", Sense.EQUAL.value: "equal to"}
_ROUNDING = {Sense.AT_MOST.value: ROUND_CEILING, Sense.AT_LEAST.value: ROUND_FLOOR}
_AMONG = {
    "odds": ", among people with the same true outcome",
    "opportunity": ", among people whose true outcome is the positive one",
}


def is_off(verdict: Verdict) -> bool:
    return math.isinf(verdict.limit) and verdict.met


def is_bare(verdict: Verdict) -> bool:
    """A plugin's figure with no audit, and so with no interval."""
    return verdict.kind == "measured" and verdict.confidence is None


def is_over_on_training_rows(verdict: Verdict) -> bool:
    """Those rows are released too, so it is worth saying even where the limit is met."""
    figure = verdict.on_training_rows
    if figure is None or verdict.sense == Sense.EQUAL.value:
        return False
    return figure > verdict.limit if verdict.sense == Sense.AT_MOST.value else figure < verdict.limit


def training_rows_note(verdict: Verdict) -> str:
    figure = rounded(verdict.on_training_rows or 0.0, verdict.sense)
    if verdict.kind == "certified":
        return (
            f"On the rows that the encoder trained on, which no certificate covers, the figure is {figure}, "
            "outside the limit. A tighter limit leaves them more room."
        )
    within_chance = ", though by no more than chance allows" if verdict.met else ""
    return f"On the rows that the encoder trained on, probes found {figure}, over the limit{within_chance}."


def small_groups_note(verdict: Verdict) -> str:
    if verdict.pooled:
        return (
            f"These groups count as one, and nothing is certified of any alone: {'; '.join(verdict.pooled)}."
        )
    figures = "; ".join(
        f"{name} ({rounded(value, verdict.sense)})" for name, value in verdict.measured.items()
    )
    return figures and (
        "These groups are too small, and are NOT certified. With each of them compared too, the figure "
        f"measured on this table is: {figures}."
    )


def outcome(verdict: Verdict) -> str:
    if verdict.carries_nothing:
        return "NOT MET: z carries nothing"
    return "no limit" if is_off(verdict) else "met" if verdict.met else "NOT MET"


def limit_text(verdict: Verdict) -> str:
    return "anything" if is_off(verdict) else f"{_SENSES[verdict.sense]} {verdict.limit:.10g}"


def reached(verdict: Verdict) -> str:
    return rounded(verdict.value, verdict.sense)


def rounded(value: float, sense: str, scale: int = 1) -> str:
    if not math.isfinite(value):
        return "unknown"
    if value == 0:
        return "0"
    context = Context(prec=3, rounding=_ROUNDING.get(sense, ROUND_HALF_EVEN))
    return f"{context.multiply(Decimal(repr(value)), scale):f}"


def claim(verdict: Verdict, term: object) -> str:
    """What the figure says, in one sentence that is true whether or not the limit is met."""
    name = term.registered_as if isinstance(term, Limit) else ""
    among = _AMONG.get(name.partition("_")[0], "")
    columns = " and ".join(term.of) if isinstance(term, GroupLimit) else ""
    groups = ("certified " if verdict.measured else "") + (f"groups of {columns}" if columns else "groups")
    if not math.isfinite(verdict.value):
        return "No figure could be found."
    if name in ("parity_gap", "odds_gap", "opportunity_gap") and verdict.kind == "certified":
        points = rounded(verdict.value, verdict.sense, scale=100)
        return (
            f"At the stated confidence, no classifier that sees z alone can give a decision to two {groups} "
            f"at rates more than {points} percentage points apart{among}."
        )
    if name == "parity_ratio":
        percent = rounded(verdict.value, verdict.sense, scale=100)
        return (
            f"At the stated confidence, any classifier that sees z alone gives each decision to each of the "
            f"{groups} at no less than {percent}% of the rate of any other."
        )
    if name.endswith("leakage") and verdict.kind == "certified":
        return f"At the stated confidence, z tells at most {reached(verdict)} nats about the {groups}{among}."
    if name in ("leakage", "odds_leakage", "opportunity_leakage"):
        return (
            f"Fresh probes recovered up to {reached(verdict)} nats about the {groups} from z{among}. "
            "A better probe may recover more."
        )
    if name == "rate":
        return f"On average, z carries at most {reached(verdict)} nats about a row."
    if name == "accuracy":
        share = rounded(verdict.value, verdict.sense, scale=100)
        return f"A classifier on z gets at least {share}% of the labels right."
    return f"The figure reached is {reached(verdict)}. {BARE * is_bare(verdict)}".rstrip()
