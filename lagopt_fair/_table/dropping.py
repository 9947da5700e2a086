"""Applying `drop_rows`, and noticing if it missed its rows, which may be of people who did not consent."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._options import Option, OptionError
from .cells import Cells
from .decimals import with_decimal_point
from .frame import TableWarning, find_columns, holds
from .ids import normalise_ids
from .layout import TEXT
from .options import LaterOptions, ReadOptions
from .spelling import MISSING_ANYWHERE, TRUTH, fold, key_of, listed, positions

FEW_VALUES = 10
_MOST_ANSWERS = 3  # A yes, a no, and one such as "not asked".
_PAIRS = {"n": "y", "f": "t", "0": "1", "no": "yes", "false": "true"}
_OPPOSITE = _PAIRS | {yes: no for no, yes in _PAIRS.items()}


class DroppedRows:
    """Follows the rows that are kept, since only the whole column shows how it is coded.

    Args:
        ids: The columns that are compared as ids.
    """

    def __init__(self, options: ReadOptions, ids: Sequence[str]) -> None:
        pairs, kept_at_fit = options.drop_rows, LaterOptions.of(options).kept_at_fit
        self._unused, self._pairs, self._kept_at_fit = set(pairs), pairs, kept_at_fit
        self._ids, self._decimal = {fold(name) for name in ids}, options.decimal or ","
        self._kept = {
            name: set[str]() for name, value in pairs if key_of(value) in TRUTH or name in kept_at_fit
        }

    def kept(self, chunk: pd.DataFrame) -> NDArray[np.bool_]:
        is_kept = np.ones(len(chunk), bool)
        for name, value in self._pairs:
            if (dropped := self._holds(chunk[find_columns(chunk, [name])[0]][is_kept], value)).any():
                is_kept[is_kept] = ~dropped
                self._unused.discard((name, value))
        for name, keys in self._kept.items():
            if len(keys) <= 2 * FEW_VALUES:
                keys.update(values_in(chunk[find_columns(chunk, [name])[0]][is_kept]))
        return is_kept

    def check(self, path: Path | str) -> None:
        """After the last chunk."""
        for name, value in self._pairs:
            if name in self._kept:
                self._refuse_other_spelling(name, value, path)
                self._refuse_other_coding(name, value, path)

    def warn_of_unused(self, path: Path | str) -> None:
        for name, value in sorted(self._unused):
            warning = TableWarning(
                f"No row of {path} has {value!r} in {name!r}, so ",
                Option("drop_rows"),
                " left none out for it.",
            )
            warnings.warn(warning, stacklevel=3)

    def _holds(self, column: "pd.Series[Any]", value: str) -> NDArray[np.bool_]:
        typed = pd.Series([value], dtype=TEXT)
        if fold(str(column.name)) in self._ids:  # The ids 007 and 7 are two persons.
            ids, wanted = (normalise_ids(each, may_be_empty=True) for each in (column, typed))
            return np.asarray(ids == wanted[0], dtype=bool)
        found = holds(column, value)
        if "," in value:  # The column's numbers have lost their commas by now.
            found |= holds(column, with_decimal_point(typed, self._decimal)[0])
        return found

    def _refuse_other_spelling(self, name: str, value: str, path: Path | str) -> None:
        key, keys = key_of(value), self._kept[name]
        if not {key, *keys} <= TRUTH.keys():
            return
        for other in sorted(each for each in keys if TRUTH[each] == TRUTH[key]):
            # Beside 0 and 1 alone, N may be a third value, such as "not stated".
            if (name, value) in self._unused or _OPPOSITE[key] in keys or len(key + other) > 2:
                other = other.upper() if len(other) == 1 else other
                raise OptionError(
                    f"The rows with {value!r} in {name!r} are to be left out, and {path} has rows with "
                    f"{other!r} there, which may mean the same. If it does, add ",
                    Option("drop_rows", other, name),
                    ". If not, rename that value in the table.",
                )

    def _refuse_other_coding(self, name: str, value: str, path: Path | str) -> None:
        """No row has the value, and the column has some that were not expected beside it."""
        key, keys = key_of(value), sorted(self._kept[name])
        stated = {key_of(each) for column, each in self._pairs if fold(column) == fold(name)}
        if (name, value) not in self._unused:
            return
        if name in self._kept_at_fit:
            expected = self._kept_at_fit[name]
        elif key in TRUTH and stated - MISSING_ANYWHERE == {key} and len(keys) <= _MOST_ANSWERS:
            expected = [_OPPOSITE[key]]
        else:
            return
        if new := [each for each, at in zip(keys, positions(keys, expected), strict=True) if at < 0]:
            raise OptionError(
                f"The rows with {value!r} in {name!r} are to be left out. {path} has none, but has "
                f"{listed(new)} there, so the column may be coded in another way. Add ",
                Option("drop_rows", "VALUE", name),
                " for each value that means the same. To keep all rows, add it with a value that no row has.",
            )


def values_in(column: "pd.Series[Any]") -> list[str]:
    """As keys, and without those that mean a missing value."""
    return Cells.read(column, str(column.name)).without_markers().keys
