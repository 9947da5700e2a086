"""Dates and times in their usual spellings, as seconds since 1970."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from .._options import Option, OptionError
from .._table.cells import Cells

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = datetime(1970, 1, 1)
_USUAL_FIRST_YEAR = 1969  # as for strptime
_YEARS_AHEAD, _WIDEST_YEARS, _YEAR_SECONDS = 10, 80, 365.25 * 86_400
_ISO = re.compile(r"\d{4}-\d\d-\d\d([t ]\d\d:[\d:.]+(z|[-+][\d:]+)?)?")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAME = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_TIME = r"(?:(?:t|,? )(?P<time>\d\d?:\d\d[\d:.]*) ?(?P<half>am|pm)? ?(?P<zone>z|utc|gmt|[-+][\d:]{2,5})?)?"
_FORMS = tuple(
    re.compile(form + _TIME)
    for form in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        rf"(?P<first>\d\d?)[-/](?P<second>\d\d?)[-/]{_YEAR}",
        r"(?P<first>\d\d?)\. ?(?P<second>\d\d?)\. ?(?P<year>\d{4})",
        r"(?P<first>\d\d)\.(?P<second>\d\d)\.(?P<year>\d\d)",
        rf"{_DAY}\.?[- /]?{_NAME},?[- /]?{_YEAR}",
        rf"{_NAME} {_DAY},? {_YEAR}",
    )
)


def looks_like_dates(cells: Cells) -> bool:
    if not cells.is_text or not len(cells):
        return cells.is_datetime and len(cells) > 0
    sample = cells.keys[:: max(1, len(cells) // 200)]
    dates = sum(not math.isnan(_seconds(key, True)) or not math.isnan(_seconds(key, False)) for key in sample)
    return dates > len(sample) / 2


def dates_of(
    cells: Cells, day_first: bool | None, known: Sequence[float] = ()
) -> tuple[NDArray[np.float64], bool | None]:
    """The distinct values in seconds, and whether the day comes first, if the cells or the caller say.

    Args:
        known: Some dates of the fit, in order. They settle the century of a year that has two digits.
    """
    if cells.is_datetime:
        return cells.values.astype(np.int64) / 1e6, day_first
    as_day_first = np.array([_seconds(key, True) for key in cells.keys], dtype=np.float64)
    if day_first is None and any(_has_two_readings(key) for key in cells.keys):
        day_first = _day_comes_first(cells, as_day_first)
    seconds = as_day_first
    if day_first is False:
        seconds = np.array([_seconds(key, False) for key in cells.keys], dtype=np.float64)
    strays = np.flatnonzero(np.isnan(seconds))
    if len(strays):
        example = cells.shown(strays[0])
        order = {None: "", True: " with the day first", False: " with the month first"}[day_first]
        raise OptionError(
            f"Column {cells.name!r} should hold dates{order}, but {cells.counts[strays].sum():,} of its "
            f"cells do not, such as {example!r}. Write them as YYYY-MM-DD, or use ",
            Option("missing", example),
            " if that means a missing value. If they are not dates, fit with ",
            Option("types", "category", cells.name),
            ".",
        )
    short = [
        at for at, key in enumerate(cells.keys) if not key[:4].isdigit() and len(_parts(key)["year"]) == 2
    ]
    if short:
        first_year = _first_year(cells, short, seconds, known)
        if first_year != _USUAL_FIRST_YEAR:
            seconds[short] = [_seconds(cells.keys[at], day_first is not False, first_year) for at in short]
    return seconds, day_first


def _first_year(cells: Cells, short: list[int], seconds: NDArray[np.float64], known: Sequence[float]) -> int:
    """Of the hundred that two digits stand for. `seconds` are by the usual reading."""
    if len(known) and known[-1] - known[0] < _WIDEST_YEARS * _YEAR_SECONDS:
        return _EPOCH.year + round((known[0] + known[-1]) / 2 / _YEAR_SECONDS) - 50
    latest = short[int(seconds[short].argmax())]
    if len(known) or seconds[latest] > datetime.now(UTC).timestamp() + _YEARS_AHEAD * _YEAR_SECONDS:
        raise ValueError(
            f"Column {cells.name!r} holds dates such as {cells.shown(latest)!r}, whose year could be in "
            "either of two centuries. Write the years with four digits."
        )
    return _USUAL_FIRST_YEAR


def _day_comes_first(cells: Cells, as_day_first: NDArray[np.float64]) -> bool | None:
    as_month_first = np.array([_seconds(key, False) for key in cells.keys], dtype=np.float64)
    unread_day_first, unread_month_first = np.isnan(as_day_first).sum(), np.isnan(as_month_first).sum()
    if unread_day_first != unread_month_first:
        return bool(unread_day_first < unread_month_first)
    differing = np.flatnonzero((as_day_first != as_month_first) & ~np.isnan(as_day_first + as_month_first))
    if len(differing):
        raise OptionError(
            f"Column {cells.name!r} holds dates such as {cells.shown(differing[0])!r}, and none shows "
            "whether the day or the month comes first. Write them as YYYY-MM-DD, or fit with ",
            Option("types", "date-dmy", cells.name),
            " or ",
            Option("types", "date-mdy", cells.name),
            ".",
        )
    return None


def _has_two_readings(key: str) -> bool:
    return not key[:4].isdigit() and "first" in _parts(key)


def _parts(key: str) -> dict[str, str]:
    for form in _FORMS:
        if match := form.fullmatch(key):
            return match.groupdict("")
    return {}


def _seconds(key: str, day_first: bool, first_year: int = _USUAL_FIRST_YEAR) -> float:
    try:
        moment = datetime.fromisoformat(
            key.upper() if _ISO.fullmatch(key) else _as_iso(key, day_first, first_year)
        )
    except ValueError:
        return math.nan
    return (moment - (_EPOCH if moment.tzinfo else _NAIVE_EPOCH)).total_seconds()


def _as_iso(key: str, day_first: bool, first_year: int) -> str:
    parts = _parts(key)
    if not parts:
        return ""
    if "first" in parts:
        first, second = parts["first"], parts["second"]
        parts["day"], parts["month"] = (first, second) if day_first else (second, first)
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year = first_year + (year - first_year) % 100
    month = _MONTHS.index(parts["month"]) + 1 if parts["month"] in _MONTHS else int(parts["month"])
    hour, _, rest = (parts["time"] or "0:00").partition(":")
    zone = parts["zone"] if parts["zone"].startswith(("+", "-")) else "Z"
    hours = int(hour) % 12 + 12 * (parts["half"] == "pm") if parts["half"] else int(hour)
    return f"{year:04}-{month:02}-{int(parts['day']):02}T{hours:02}:{rest}{zone}"
