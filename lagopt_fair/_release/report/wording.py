"""A verdict in words. Figures are rounded against us, so that none promises more than was found."""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal

from lagopt import Sense, find_component

from ..._terms.adversary import GroupLimit
from ..._terms.base import Limit
from ..._verdict import Verdict
from ..record import FileCheck
from .selection import FOUR_FIFTHS

KINDS = {
    "certified": "a bound on every classifier that sees z alone, at the stated confidence",
    "audited": "the most that probes (models trained to guess the group) found; a better one may find more",
    "measured": "a figure from rows that the encoder did not train on",
}
KINDS_FOR_CLASSIFIER = {
    "certified": "a bound on its decisions for new people from the same population, at the stated confidence",
    "measured": "the figure on the table, with each of a person's rows counted",
}
KINDS_FOR_RECIPIENT = {
    "certified": "a mathematical bound on every model that sees z alone, at the stated confidence.",
    "audited": "the sender's test models found no more. It is no guarantee: a better model may find more.",
    "measured": "a figure from rows that the encoder did not learn from.",
}
NAT = "A nat is a unit of information: 0 is nothing, and 0.69 reveals which of two equal groups a row is in."
SELECTION_RATE = "A selection rate is the share of a group that gets a decision, such as an approval."
BARE = "It has no margin for sampling error, so other rows can fall outside the limit."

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
            "outside the limit. A tighter limit would bring it closer."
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


def outcome(verdict: Verdict, *, decides: bool = False) -> str:
    if verdict.carries_nothing:
        return f"NOT MET: {'the decisions are of no use' if decides else 'z carries nothing'}"
    return "no limit" if is_off(verdict) else "met" if verdict.met else "NOT MET"


def limit_text(verdict: Verdict) -> str:
    return "anything" if is_off(verdict) else bound(verdict.sense, verdict.limit)


def bound(sense: str, limit: float) -> str:
    return f"{_SENSES[sense]} {limit:.10g}"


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
            f"At the stated confidence, no classifier that sees z alone can give two {groups} "
            f"selection rates more than {points} percentage points apart{among}."
        )
    if name in ("parity_gap", "odds_gap", "opportunity_gap"):
        points = rounded(verdict.value, verdict.sense, scale=100)
        return (
            f"Probes gave two {groups} selection rates up to {points} percentage points "
            f"apart{among}. This is audited and not certified: a better classifier may reach a wider gap."
        )
    if name == "parity_ratio":
        percent = rounded(verdict.value, verdict.sense, scale=100)
        return (
            f"At the stated confidence, any classifier that sees z alone gives each decision to each of the "
            f"{groups} at least {percent}% as often as to any other."
        )
    if name.endswith("leakage") and verdict.kind == "certified":
        return f"At the stated confidence, z tells at most {reached(verdict)} nats about the {groups}{among}."
    if name in ("leakage", "odds_leakage", "opportunity_leakage"):
        return (
            f"Probes recovered up to {reached(verdict)} nats about the {groups} from z{among}. "
            "A better probe may recover more."
        )
    if name == "rate":
        return f"On average, z carries at most {reached(verdict)} nats about a row: its information rate."
    if name == "accuracy":
        share = rounded(verdict.value, verdict.sense, scale=100)
        return f"A classifier on z gets at least {share}% of the labels right."
    return f"The figure reached is {reached(verdict)}. {BARE * is_bare(verdict)}".rstrip()


def promise(name: str, verdict: Verdict, sensitive: Sequence[str]) -> str:
    """What a limit asks, without what was reached. A stored encoder knows its limits by name alone."""
    stated, _, narrowed = name.partition(":")
    try:
        measure = getattr(find_component(stated).make, "registered_as", "")
    except ValueError:
        measure = ""
    columns = narrowed.split("+") if narrowed else sensitive
    groups = f"groups by {joined(columns)}{' together' if len(columns) > 1 else ''}"
    among = _AMONG.get(measure.partition("_")[0], "")
    share = f"{verdict.limit * 100:.10g}"
    if measure in ("parity_gap", "odds_gap", "opportunity_gap"):
        return f"Any two {groups} have selection rates at most {share} percentage points apart{among}."
    if measure == "parity_ratio":
        return f"Each of the {groups} gets each decision at least {share}% as often as any other."
    if measure in ("leakage", "odds_leakage", "opportunity_leakage"):
        return f"z tells at most {verdict.limit:.10g} nats about the {groups}{among}."
    if measure == "rate":
        return f"On average, z carries at most {verdict.limit:.10g} nats of information about a row."
    if measure == "accuracy":
        return f"A classifier on z can get at least {share}% of the outcomes right."
    return f"This measure is {limit_text(verdict)}. Ask the sender what it means."


def is_outside(check: FileCheck) -> bool:
    """Whether the bare figure breaks the limit, be it by chance."""
    return check.value < check.limit if check.sense == Sense.AT_LEAST.value else check.value > check.limit


def result(check: FileCheck) -> str:
    if check.over:
        return "REFUSED"
    if math.isnan(check.value):
        return "not judged"
    return "outside, within chance" if is_outside(check) else "within the limit"


def ratio(value: float) -> str:
    """Rounded down, so that no ratio under four fifths reads as 0.80."""
    return f"{math.floor(round(value * 100, 6)) / 100:.2f}" if math.isfinite(value) else "\N{EN DASH}"


def shift(value: float) -> str:
    return f"{value:+,.0f}" if abs(value) >= 100 else f"{value:+.2g}"


def is_under_four_fifths(value: float) -> bool:
    return bool(round(value, 8) < FOUR_FIFTHS)


def date(stamp: str) -> str:
    """A record's time in UTC, to the minute. A bare day is left as it is."""
    try:
        return f"{datetime.fromisoformat(stamp):%Y-%m-%d %H:%M} UTC" if ":" in stamp else stamp
    except ValueError:
        return stamp


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def joined(words: Iterable[str], by: str = "and") -> str:
    *first, last = list(words) or [""]
    return f"{', '.join(first)} {by} {last}" if first else last


def column_list(columns: Sequence[str]) -> str:
    if len(columns) > 6:
        return f"the {len(columns)} columns {', '.join(columns[:3])}, \N{HORIZONTAL ELLIPSIS}, {columns[-1]}"
    return f"the column{'' if len(columns) == 1 else 's'} {joined(columns)}"
