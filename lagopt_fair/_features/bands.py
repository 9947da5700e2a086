"""Bands such as "<20%", "25-34" and "250,000+", as the ends of the range that each stands for."""

import math
import re
from typing import NamedTuple

from .._table.spelling import number_of

_END = r"[^\d<>=]{0,4}?[0-9.][0-9.,' ]*?(?: ?[^\s\w<>=+-])?"  # `number_of` has the last word.
_FORMS = tuple(
    re.compile(form)
    for form in (
        rf"(?:(?P<open_high><|under |below |less than |fewer than )|<=|≤|up to |at most ) ?(?P<high>{_END})",
        rf"(?:(?P<open_low>>|over |above |more than |greater than )|>=|≥|at least ) ?(?P<low>{_END})",
        rf"(?P<high>{_END})(?:-| (?:or|and) (?:less|fewer|under|below|lower|younger))",
        rf"(?P<low>{_END})(?: ?\+| plus| (?:or|and) (?:more|over|above|higher|older|up))",
        rf"(?P<low>{_END}) ?(?:[-\N{{EN DASH}}]|to) ?(?P<open_high><|under |less than )? ?(?P<high>{_END})",
    )
)
_THOUSANDS = re.compile(r"(?<![0-9.,])[1-9][0-9]{0,2}(,[0-9]{3})+(?![0-9,])")
# 01-05 is a code or a date, and the points of 1.000-2.500 may mark thousands.
_NOT_A_BAND = re.compile(r"(?<![0-9.,])(0[0-9]|[1-9][0-9]{0,2}\.[0-9]{2}0(?![0-9]))")


class Band(NamedTuple):
    """An end is infinite if there is none, and open if it lies outside the band. 20% is 20 here."""

    low: float
    high: float
    is_low_open: bool
    is_high_open: bool
    is_percent: bool

    @property
    def ends(self) -> list[float]:
        return [end for end in (self.low, self.high) if math.isfinite(end)]

    def scaled(self, factor: float) -> "Band":
        return self._replace(low=round(self.low * factor, 12), high=round(self.high * factor, 12))

    def number(self, decimals: int) -> float:
        """What stands for it: its middle, or one step past its only end, with no more decimals than given."""
        step = 10.0**-decimals
        if len(self.ends) == 2:
            return round((self.low + self.high) / 2 - step / 4, decimals) + 0.0
        return round(self.high - step if math.isinf(self.low) else self.low + step, decimals) + 0.0


def band_of(key: str) -> Band | None:
    key = _THOUSANDS.sub(lambda found: found[0].replace(",", ""), key)
    for form in () if _NOT_A_BAND.search(key) else _FORMS:
        if match := form.fullmatch(key):
            parts = match.groupdict()
            low, high = (
                number_of(parts.get(end, none).removesuffix("%").strip())
                for end, none in (("low", "-inf"), ("high", "inf"))
            )
            if low < high:
                return Band(low, high, bool(parts.get("open_low")), bool(parts.get("open_high")), "%" in key)
    return None
