"""Dates and times as seconds since 1970. Arrow parses them; which text is a date, and which date, is ours."""

import math
import re
import unicodedata
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .._options import Option, OptionError
from .._table.cells import Cells
from .plain import in_seconds, iso_times, matches

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_USUAL_FIRST_YEAR = 1969  # as for strptime
_YEARS_AHEAD, _WIDEST_YEARS, _YEAR_SECONDS = 10, 80, 365.25 * 86_400

# A parser alone would also take 1.2.3, 10-12 or May for a date, so only these shapes reach it.
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY, _YEAR = r"\d\d?(st|nd|rd|th)?", r"(\d{4}|\d\d)"
_EITHER_ORDER = rf"\d\d?[-/]\d\d?[-/]{_YEAR}|\d\d?\. ?\d\d?\. ?\d{{4}}|\d\d\.\d\d\.\d\d"
_FORMATS = {
    "%Y %m %d": r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    "%d %b %Y": rf"{_DAY}\.?[- /]?{_MONTH},?[- /]?{_YEAR}",
    "%b %d %Y": rf"{_MONTH} {_DAY},? {_YEAR}",
}
_MAY_BE_DATE = re.compile(r"\d\D+\d+\D+\d|[a-z]{3}.*\d\d")
_DAY_AND_TIME = (
    r"^(?P<day>.*?)(?:(?:t|,? )(?P<hour>\d\d?)(?P<rest>:\d\d[\d:.]*) ?(?P<half>am|pm)? ?"
    r"(?:z|utc|gmt|(?P<zone>[-+][\d:]{2,8}))?)?$"
)
# Only ISO 8601 has a zone with seconds, as pandas writes for old dates.
_LONG_ZONE, _ISO_WITH_ZONE = r":.*[-+][\d:]{6,}$", r"^\d{4}-\d\d-\d\d[t ]\d\d:[\d:.]+[-+]"


def looks_like_dates(cells: Cells) -> bool:
    if not cells.is_text or not len(cells):
        return cells.is_datetime and len(cells) > 0
    sample = cells.keys[:: max(1, len(cells) // 200)]
    if sum(bool(_MAY_BE_DATE.search(key)) for key in sample) <= len(sample) / 2:
        return False  # Most columns end here, which matters in a table of thousands.
    written = _Written(sample)
    return bool((~np.isnan(np.fmax(written.seconds(True), written.seconds(False)))).mean() > 0.5)


def dates_of(
    cells: Cells, day_first: bool | None, known: Sequence[float] = ()
) -> tuple[NDArray[np.float64], bool | None]:
    """The distinct values in seconds, and whether the day comes first, if the cells or the caller say.

    Args:
        known: Some dates of the fit, in order. They settle the century of a year that has two digits.
    """
    if cells.is_datetime:
        return in_seconds(cells.values), day_first
    written = _Written(cells.keys)
    if day_first is None and written.has_two_orders:
        day_first = _day_comes_first(cells, written.seconds(True), written.seconds(False))
    seconds = written.seconds(day_first is not False)
    if not np.isnan(seconds).any() and len(written.short):
        first_year = _first_year(cells, written.short, seconds, known)
        seconds = written.seconds(day_first is not False, first_year)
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
    return seconds, day_first


def _first_year(
    cells: Cells, short: NDArray[np.int64], seconds: NDArray[np.float64], known: Sequence[float]
) -> int:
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


def _day_comes_first(
    cells: Cells, as_day_first: NDArray[np.float64], as_month_first: NDArray[np.float64]
) -> bool | None:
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


class _Written:
    """Keys as days and times of day. Few of those are distinct, and each is parsed once.

    Attributes:
        short: The places of the keys whose year has two digits.
    """

    def __init__(self, keys: Sequence[str]) -> None:
        texts = pa.array([key if key.isascii() else _in_ascii(key) for key in keys], pa.string())
        self._iso = in_seconds(iso_times(pc.ascii_upper(texts)))
        self._others = np.flatnonzero(np.isnan(self._iso))
        texts = texts.take(self._others)
        texts = pc.if_else(matches(texts, _LONG_ZONE) & ~matches(texts, _ISO_WITH_ZONE), "", texts)
        day, *clock = pc.extract_regex(texts, _DAY_AND_TIME).flatten()
        days, times = day.dictionary_encode(), pc.binary_join_element_wise(*clock, "|").dictionary_encode()
        micros = np.array([_micros(*each.split("|")) for each in times.dictionary.to_pylist()], dtype=float)
        self._days, self._day, self._micros = days.dictionary, days.indices.to_numpy(), micros[times.indices]
        self._is_short = matches(self._days, r"^(\d\d?\D|\D).*\D\d\d$")
        self.short = self._others[self._is_short[self._day]]
        self.has_two_orders = matches(self._days, f"^({_EITHER_ORDER})$").any()

    def seconds(self, day_first: bool, first_year: int = _USUAL_FIRST_YEAR) -> NDArray[np.float64]:
        """NaN for a key that is no date."""
        fields = pc.replace_substring_regex(self._days, _MONTH, r" \1 ")
        fields = pc.ascii_trim_whitespace(pc.replace_substring_regex(fields, r"(st|nd|rd|th)?\W+", " "))
        fields = np.array(fields.to_pylist(), dtype=object)
        fields[self._is_short] = [
            f"{each[:-2]}{first_year + (int(each[-2:]) - first_year) % 100}"
            for each in fields[self._is_short]
        ]
        days = np.full(len(fields), np.nan)
        for form, shape in {**_FORMATS, "%d %m %Y" if day_first else "%m %d %Y": _EITHER_ORDER}.items():
            if (fits := matches(self._days, f"^({shape})$")).any():
                days[fits] = _midnights(pa.array(fields[fits]), form)
        seconds = self._iso.copy()
        seconds[self._others] = (days[self._day] * 1e6 + self._micros) / 1e6
        return seconds


def _midnights(fields: pa.Array, form: str) -> NDArray[np.float64]:
    parsed = pc.strptime(fields, form, "s", error_is_null=True)
    day = pc.list_element(pc.split_pattern(fields, " "), form.split().index("%d")).cast(pa.int64())
    # strptime would carry February 30th over into March, and has a year 0.
    exists = pc.and_(pc.equal(pc.day(parsed), day), pc.greater(pc.year(parsed), 0))
    return np.asarray(pc.if_else(exists, parsed.cast(pa.int64()), None), dtype=np.float64)


def _micros(hour: str, rest: str, half: str, zone: str) -> float:
    """Since midnight in UTC."""
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour or 0)
    try:
        moment = datetime.fromisoformat(f"1970-01-01T{hours:02}{rest}{zone or 'Z'}")
    except ValueError:
        return math.nan
    return round((moment - _EPOCH).total_seconds() * 1e6)


def _in_ascii(key: str) -> str:
    """Digits of any script count."""
    return re.sub(r"[^\0-\x7f]", lambda found: str(unicodedata.decimal(found[0], "?")), key)
