"""The table's own columns, for an estimator of the user's.

A certificate is for one function of a row. So every table is written as the fit's was, whatever its own
spellings and dtypes.
"""

import datetime
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from .._features.columns import Binned, Column, LeftOut
from .._features.numbers import numbers_of
from .._features.task import Task
from .._table.cells import Cells
from .._table.chunks import Chunk
from .._table.frame import find_columns
from .._table.spelling import MISSING_AMONG_NUMBERS, is_boolean, positions
from .config import Config

Series: TypeAlias = "pd.Series[Any]"

_OFFSET = re.compile(r"[-+][0-9]{2}:[0-9]{2}$")
_ISO = "%Y-%m-%d %H:%M:%S"


@dataclass(frozen=True, eq=False)
class OwnColumns:
    """The columns that the estimator gets, and how the fit wrote each. With no estimator there are none."""

    styles: Mapping[str, "_Constant | _Numbers | Dates | Spellings"]
    sensitive: tuple[str, ...] = ()

    @classmethod
    def learn(cls, chunk: Chunk, task: Task, config: Config) -> "OwnColumns":
        if config.estimator is None:
            return cls({})
        # A Pipeline may name a column that happens not to vary.
        coded = {
            column.name: column
            for column in task.schema.columns
            if not isinstance(column, LeftOut) or column.reason in ("constant", "empty")
        }
        seen = task.groups.columns if config.needs_sensitive else ()
        assert chunk.sensitive is not None
        styles = {
            name: _style((chunk.sensitive if name in seen else chunk.frame)[name], name, coded.get(name))
            for name in chunk.frame.columns
            if name in coded or name in seen
        }
        return cls(styles, tuple(name for name in seen if name in styles))

    def of(self, chunk: Chunk) -> pd.DataFrame:
        columns = {}
        for name, style in self.styles.items():
            source = chunk.sensitive if name in self.sensitive else chunk.frame
            assert source is not None
            if isinstance(style, _Constant):
                column = style.cell.repeat(len(chunk))
            else:
                column = style.write(source[find_columns(source, [name])[0]], name)
            columns[name] = column.reset_index(drop=True)
        return pd.DataFrame(columns, index=range(len(chunk)))


def numbers_by_row(column: Series, name: str) -> Any:
    cells = Cells.read(column, name).without_markers()
    return cells.per_row(numbers_of(cells), np.nan)


def values_by_row(column: Series, coded: Binned) -> Any:
    """A date is its seconds."""
    return coded.values(column, coded.name)


def _style(column: Series, name: str, coded: Column | None) -> "_Constant | _Numbers | Dates | Spellings":
    """`coded` is None for a sensitive column."""
    if isinstance(coded, LeftOut):
        places = pd.factorize(column, use_na_sentinel=False)[0]
        return _Constant(column.iloc[[int(np.argmax(places == np.bincount(places).argmax()))]])
    if isinstance(coded, Binned) and coded.is_date:
        return Dates.learn(column, coded)
    is_binned = isinstance(coded, Binned)
    if column.dtype.kind in "iufm" and (
        is_binned or (coded is None and not is_boolean(Cells.read(column, name).keys))
    ):
        return _Numbers(column.dtype)
    return Spellings.learn(column, name, coded if isinstance(coded, Binned) else None)


@dataclass(frozen=True, eq=False)
class _Constant:
    """The certificate covers no other value of a column that did not vary, so it keeps the fit's."""

    cell: Series


@dataclass(frozen=True)
class _Numbers:
    dtype: Any

    def write(self, column: Series, name: str) -> Series:
        if column.dtype == self.dtype:
            return column
        return with_dtype(pd.Series(numbers_by_row(column, name)), self.dtype)


@dataclass(frozen=True)
class Dates:
    """`form` is a format for `strftime`, or the type of the cells if they are not text."""

    dtype: Any
    coded: Binned
    form: str | type

    @classmethod
    def learn(cls, column: Series, coded: Binned) -> "Dates":
        seconds = values_by_row(column, coded)
        present = column[~np.isnan(seconds)]
        if len(present) and not isinstance(present.iloc[0], str):
            return cls(column.dtype, coded, type(present.iloc[0]))
        for example in present.iloc[:: max(1, len(present) // 10)]:
            with warnings.catch_warnings(action="ignore"):
                form = guess_datetime_format(str(example).strip(), dayfirst=bool(coded.day_first))
            if form and str(example).endswith("Z"):
                form = form.replace("%z", "Z")
            elif form and (zone := _OFFSET.search(str(example))) and present.str.endswith(zone[0]).all():
                form = form.replace("%z", zone[0])
            if form and (dates := cls(column.dtype, coded, form))._keeps(seconds):
                return dates
        return cls(column.dtype, coded, _ISO)

    def write(self, column: Series, name: str) -> Series:
        return self.of_seconds(values_by_row(column, self.coded))

    def of_seconds(self, seconds: NDArray[Any]) -> Series:
        micros = (seconds * 1e6).round()
        gaps = np.isnan(micros)
        moments = pd.Series(np.where(gaps, 0, micros).astype(np.int64).view("datetime64[us]")).mask(gaps)
        in_utc = moments.dt.tz_localize("UTC")
        if isinstance(self.form, str):
            if zone := _OFFSET.search(self.form):
                in_utc = in_utc.dt.tz_convert(zone[0])
            text: Series = in_utc.dt.strftime(self.form).astype(object)
            return text if isinstance(self.dtype, pd.CategoricalDtype) else text.astype(self.dtype)
        if self.dtype.kind == "M":
            has_zone = isinstance(self.dtype, pd.DatetimeTZDtype)
            return with_dtype(in_utc if has_zone else moments, self.dtype)
        return pd.Series(moments.dt.date if self.form is datetime.date else moments)

    def _keeps(self, seconds: NDArray[Any]) -> bool:
        try:
            written = values_by_row(self.of_seconds(seconds), self.coded)
        except ValueError:
            return False
        return np.array_equal(written, seconds, equal_nan=True)


@dataclass(frozen=True, eq=False)
class Spellings:
    """`values` has the fit's commonest spelling of each of the `keys`, and last that of a gap."""

    dtype: Any
    keys: list[str]
    values: NDArray[Any]
    binned: Binned | None

    @classmethod
    def learn(cls, column: Series, name: str, binned: Binned | None) -> "Spellings":
        cells, keys = _keyed(column, name, binned)
        spelling = pd.factorize(column)[0] + 1
        commonest_first = np.argsort(-np.bincount(spelling)[spelling], kind="stable")
        places, first = np.unique(cells.places[commonest_first], return_index=True)
        values = np.full(len(keys) + 1, np.nan, dtype=object)
        values[places] = column.iloc[commonest_first[first]].to_numpy(dtype=object)
        return cls(column.dtype, keys, values, binned)

    def write(self, column: Series, name: str) -> Series:
        cells, keys = _keyed(column, name, self.binned)
        place = positions(keys, self.keys)
        values = self.values[cells.per_row(place, -1)]
        is_marker = np.array([key in MISSING_AMONG_NUMBERS for key in keys], dtype=bool)
        is_new = cells.per_row((place < 0) & ~is_marker, False)
        if self.dtype.kind in "iufm":
            values[is_new] = cells.per_row(cells.numbers, np.nan)[is_new]
        elif cells.is_text or self.dtype.kind == "M" or isinstance(self.dtype, pd.CategoricalDtype):
            values[is_new] = column.to_numpy(dtype=object)[is_new]
        else:
            values[is_new] = cells.per_row(np.array(keys, dtype=object), np.nan)[is_new]
        return with_dtype(pd.Series(values, dtype=object), self.dtype)


def _keyed(column: Series, name: str, binned: Binned | None) -> tuple[Cells, list[str]]:
    cells = Cells.read(column, name)
    if binned is None:
        return cells, cells.keys
    return binned.keyed(cells)


def with_dtype(column: Series, dtype: Any) -> Series:
    """The fit's dtype where it can hold the values: a batch's own depends on its other rows."""
    if isinstance(dtype, pd.CategoricalDtype):
        return column.where(column.isin(dtype.categories)).astype(dtype)
    if dtype.kind == "m":
        return pd.Series(
            [pd.to_timedelta(v, "s") if isinstance(v, float) else v for v in column], dtype=dtype
        )
    try:
        with np.errstate(all="ignore"):
            cast: Series = column.astype(dtype)
    except (TypeError, ValueError, OverflowError):
        pass
    else:
        if dtype.kind not in "iub" or cast.dropna().tolist() == column.dropna().tolist():
            return cast
    return pd.to_numeric(column) if dtype.kind in "iuf" else column
