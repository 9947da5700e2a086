"""Bands and words among numbers. A band takes its place in their order, and a word is a missing cell."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._options import Option, OptionError
from .._table.cells import Cells
from .._table.spelling import listed
from .bands import Band, band_of
from .numbers import FEW_VALUES, not_a_number

_MARK = re.compile(r"n|\([a-z]\)|\*+")  # What statistical offices print for a figure that they withhold.
_MOST_DECIMALS = 6
_LARGEST = float(np.finfo(np.float64).max)


class Span(NamedTuple):
    """A band as a released table has it. Every number from `low` to `high` is written as `spelling`."""

    spelling: str
    number: float
    low: float
    high: float


@dataclass(frozen=True)
class Notation:
    """What a column of the fit had beside numbers. A cell's number depends on this and its own text alone.

    Attributes:
        percent: What 1% is in this column: 1 if its bare numbers are percentages, and otherwise 0.01. None
            if the fit had no percent sign.
        has_signs: Whether all its numbers have a percent sign, so that a band needs one.
        lowest, middle: The least and the median of its numbers.
        spans: The bands that hold none of its numbers.
        gap: The word that all its missing cells were, if there is one.
    """

    words: tuple[str, ...]
    bands: tuple[str, ...]
    decimals: int
    percent: float | None
    has_signs: bool
    lowest: float
    middle: float
    missing_share: float
    spans: tuple[Span, ...] = ()
    gap: str | None = None

    @classmethod
    def learn(cls, cells: Cells) -> Notation:
        """Raises if some cell is neither a number, a band nor one of a few words that recur."""
        strays = np.flatnonzero(np.isnan(cells.numbers))
        words = [at for at in strays if _is_word(cells.keys[at])]
        bands = _bands_in(cells)
        if len(words) > FEW_VALUES or len(words) == len(cells):
            words = []
        elif cells.counts[words].max(initial=0) < 2:  # One alone is as likely a slip.
            words = [at for at in words if _MARK.fullmatch(cells.keys[at])]
        if len(unread := np.setdiff1d(strays, [*words, *bands])):
            raise not_a_number(cells, unread)
        is_plain = np.isfinite(cells.numbers)
        is_plain[list(bands)] = False
        has_sign = _have_percent_sign(cells)
        percent = _percent(cells, is_plain & ~has_sign, bands) if has_sign.any() else None
        plain = _numbers(cells, percent)[is_plain]
        scaled = {at: band.scaled(percent or 1) if band.is_percent else band for at, band in bands.items()}
        closed = [at for at, band in scaled.items() if len(band.ends) == 2]
        notation = cls(
            words=tuple(cells.keys[at] for at in words),
            bands=tuple(cells.keys[at] for at in bands),
            decimals=_decimals(np.append(plain, [end for band in scaled.values() for end in band.ends])),
            percent=percent,
            has_signs=bool(is_plain.any() and has_sign[is_plain].all()),
            lowest=float(plain.min(initial=_LARGEST)),
            middle=_quantile(
                np.append(plain, [np.mean(scaled[at].ends) for at in closed]),
                np.append(cells.counts[is_plain], cells.counts[closed]),
                0.5,
            ),
            missing_share=float(cells.n_missing + cells.counts[words].sum()) / len(cells.places),
            gap=cells.shown(words[0]) if len(words) == 1 and not cells.n_missing else None,
        )
        commonest_first = sorted(scaled, key=lambda at: -cells.counts[at])
        spans = (_span(cells.shown(at), scaled[at], notation.decimals, plain) for at in commonest_first)
        return replace(notation, spans=tuple(span for span in spans if span))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Notation:
        lists = {name: tuple(stored[name]) for name in ("words", "bands")}
        return cls(**{**stored, **lists, "spans": tuple(Span(*each) for each in stored["spans"])})

    def numbers(self, cells: Cells, n_other_rows: int = 0) -> NDArray[np.float64]:
        """The distinct values, with NaN for a word. `n_other_rows` are plain numbers that were read apart."""
        numbers, unread, new_words = _numbers(cells, self.percent), [], []
        if not cells.is_text and not cells.is_datetime:
            return numbers
        for at in np.flatnonzero(np.isnan(numbers) | cells.are_among(self.bands)):
            key = cells.keys[at]
            if self.words and _is_word(key):
                if key not in self.words and not _MARK.fullmatch(key):
                    new_words.append(at)
            elif band := band_of(key):
                numbers[at] = self._number(band, cells, int(at))
            else:
                unread.append(at)
        if unread:
            raise not_a_number(cells, np.array(unread))
        if (count := cells.counts[new_words].sum()) > (cells.n_present + n_other_rows) / 2:
            raise OptionError(
                f"Column {cells.name!r} should hold numbers, but most of its cells ({count:,}) hold words "
                f"that the fit did not have: {listed([cells.shown(at) for at in new_words])}. Check that it "
                "is the same column, or use ",
                Option("missing", cells.shown(new_words[0])),
                " if that means a missing value.",
            )
        return numbers

    def _number(self, band: Band, cells: Cells, at: int) -> float:
        if band.is_percent and self.percent:
            band = band.scaled(self.percent)
        other_unit = self.percent is None if band.is_percent else self.has_signs
        may_be_negative = cells.keys[at].endswith("-") and band.high > self.lowest
        if other_unit or may_be_negative or _swallows(band, self.middle):
            raise OptionError(
                f"Column {cells.name!r} holds {cells.shown(at)!r}, which has no clear place among its "
                f"numbers, whose median is {self.middle:g}. Write it in their unit, or fit with ",
                Option("types", "category", cells.name),
                ".",
            )
        return band.number(self.decimals)

    def snapped(self, numbers: NDArray[np.float64]) -> NDArray[np.float64]:
        """A number that the table would have given as a band becomes that band's."""
        is_band = np.isin(numbers, [span.number for span in self.spans])
        found = numbers.copy()
        for span in reversed(self.spans):
            found[(span.low <= numbers) & (numbers <= span.high) & ~is_band] = span.number
        return found

    def describe(self) -> str:
        """Without the words themselves, which are cells."""
        bands, words = len(self.bands), len(self.words)
        among = "percentages" if self.percent == 1 else "numbers"
        of_bands = f"; {bands:,} band{'s' * (bands > 1)} placed among the {among}" if bands else ""
        return of_bands + (f"; {words} word{'s' * (words > 1)} read as missing" if words else "")


def without_marks(cells: Cells) -> Cells:
    """With N, (X) and ** as missing too, for a column that is known to hold numbers."""
    if not cells.is_text:
        return cells
    return cells.only(np.array([not _MARK.fullmatch(key) for key in cells.keys], dtype=bool))


def _is_word(key: str) -> bool:
    return not any(map(str.isnumeric, key))


def _bands_in(cells: Cells) -> dict[int, Band]:
    """By their places. "2500-" is a negative number, unless it is the only one and faces a "250000+"."""
    keys, numbers = cells.keys, cells.numbers
    bands = {int(at): band for at in np.flatnonzero(np.isnan(numbers)) if (band := band_of(keys[at]))}
    if any(keys[at].endswith("+") for at in bands) and len(negative := np.flatnonzero(numbers < 0)) == 1:
        at = int(negative[0])
        if (band := band_of(keys[at])) and not ((numbers >= 0) & (numbers < band.high)).any():
            bands[at] = band
    return bands


def _have_percent_sign(cells: Cells) -> NDArray[np.bool_]:
    return np.array(["%" in key and not _is_word(key) for key in cells.keys], dtype=bool)


def _numbers(cells: Cells, percent: float | None) -> NDArray[np.float64]:
    if percent != 1 or not cells.is_text:
        return cells.numbers.copy()
    return np.where(_have_percent_sign(cells), (100 * cells.numbers).round(12), cells.numbers)


def _percent(cells: Cells, is_bare: NDArray[np.bool_], bands: Mapping[int, Band]) -> float:
    """Whether "<20%" stands beside 36 or beside 0.36: the reading that puts the bands nearer the numbers."""
    percentages = [band for band in bands.values() if band.is_percent]
    if not (percentages and is_bare.any()):
        return 0.01
    bare, counts = cells.numbers[is_bare], cells.counts[is_bare]
    middle, large = _quantile(bare, counts, 0.5), _quantile(np.abs(bare), counts, 0.9)
    largest_end = max(abs(end) for band in percentages for end in band.ends)
    nearer_first = (1.0, 0.01) if large > largest_end / 10 else (0.01, 1.0)
    return min(nearer_first, key=lambda it: any(_swallows(band.scaled(it), middle) for band in percentages))


def _swallows(band: Band, middle: float) -> bool:
    """A band with one end lies beyond the numbers. One that holds most of them is in another unit."""
    return len(band.ends) == 1 and band.low < middle < band.high


def _span(spelling: str, band: Band, decimals: int, plain: NDArray[np.float64]) -> Span | None:
    number, half_step = band.number(decimals), 10.0**-decimals / 2
    if number in plain or ((band.low < plain) & (plain < band.high)).any():
        return None
    low = band.low + half_step * (band.is_low_open or band.low in plain)
    high = band.high - half_step * (band.is_high_open or band.high in plain)
    return Span(spelling, number, max(low, -_LARGEST), min(high, _LARGEST))


def _decimals(numbers: NDArray[np.float64]) -> int:
    with np.errstate(over="ignore"):
        enough = (each for each in range(_MOST_DECIMALS) if (numbers.round(each) == numbers).all())
        return next(enough, _MOST_DECIMALS)


def _quantile(numbers: NDArray[np.float64], counts: NDArray[np.int64], share: float) -> float:
    if not len(numbers):
        return math.inf
    order = np.argsort(numbers)
    return float(numbers[order][np.searchsorted(counts[order].cumsum(), counts.sum() * share)])
