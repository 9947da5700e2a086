"""A table's cells as one matrix of numbers, and back in the table's own types.

A number is itself, a date its seconds, and a category its place among the fit's. A missing cell is NaN.
Every cell is written in one spelling, moved or not: any other would show which cells stayed.
"""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.feather
import torch
from pandas.api.types import infer_dtype
from torch import Tensor

from ..._evidence.histograms import Array
from ..._features.columns import Binned, Column, LeftOut
from ..._features.notation import Notation
from ..._features.schema import Schema
from ..._options import Option, OptionError
from ..._problem.own_columns import Dates, Series, Spellings, values_by_row, with_dtype
from ..._table.cells import Cells
from ..._table.frame import EXACT_IN_A_FLOAT, find_columns
from ..._table.spelling import number_key, positions


def is_released(column: Column) -> bool:
    return not isinstance(column, LeftOut) or column.reason in ("constant", "empty")


@dataclass(frozen=True, eq=False)
class OwnType:
    """How one column is read and written.

    Attributes:
        examples: In the column's dtype. Of a category, each key's spelling and then that of a missing cell.
        keys: Those of a category, in order.
        date_format: For `strftime`, or "" for dates that are not text.
        is_whole: Whether the fit had whole numbers only.
    """

    column: Column
    examples: Series
    keys: Sequence[str] = ()
    date_format: str = ""
    is_whole: bool = False

    @classmethod
    def learn(cls, column: Column, cells: Series) -> Self:
        name, cells = column.name, cells.reset_index(drop=True)
        if not isinstance(column, Binned):
            known = Spellings.learn(cells, name, None)
            values = pd.Series(known.values, dtype=object)
            if not Cells.read(cells, name).n_missing:  # The dtype may have no missing value.
                values = values[:-1]
            return cls(column, _storable(with_dtype(values, cells.dtype)), known.keys)
        numbers = values_by_row(cells, column)
        examples = _storable(cells[~np.isnan(numbers)][:1])
        if column.is_date:
            form = Dates.learn(cells, column).form
            return cls(column, examples, date_format=form if isinstance(form, str) else "")
        return cls(column, examples, is_whole=_are_whole(numbers))

    @property
    def is_number(self) -> bool:
        """A date counts as one."""
        return isinstance(self.column, Binned)

    @property
    def is_date(self) -> bool:
        return isinstance(self.column, Binned) and self.column.is_date

    @property
    def notation(self) -> Notation | None:
        return self.column.notation if isinstance(self.column, Binned) else None

    def read(self, given: Series) -> tuple[Array, Array | None]:
        """The numbers, and for a category the text of each that the fit lacked. Its number is below 0."""
        column = self.column
        if isinstance(column, Binned):
            numbers = values_by_row(given, column)
            if given.dtype.kind != "f":
                _refuse_rounding(given[np.abs(numbers) >= EXACT_IN_A_FLOAT], column.name)
            return numbers, None
        cells = Cells.read(given, column.name)
        place = positions(cells.keys, self.keys)
        hashes = pd.util.hash_array(np.array(cells.keys, dtype=object), categorize=False) >> np.uint64(16)
        texts = np.array([cells.shown(at) if it < 0 else None for at, it in enumerate(place)], dtype=object)
        numbers = np.where(place < 0, -1.0 - hashes, place)
        return cells.per_row(numbers, np.nan), np.append(texts, np.array([None]))[cells.places]

    def rounded(self, numbers: Array) -> Array:
        """As they would be read back, after they were written in a narrow float or as a band."""
        if self.notation:
            return self.notation.snapped(numbers)
        narrow: Any = getattr(self.examples.dtype, "numpy_dtype", self.examples.dtype)
        if not self.is_number or narrow.kind != "f" or narrow.itemsize == 8:
            return numbers
        return numbers.astype(narrow).astype(str).astype(np.float64)

    def write(self, numbers: Array, texts: Array | None, *, as_text: bool) -> Series:
        """A text file has whole numbers as integers, also beside missing cells."""
        column, dtype = self.column, self.examples.dtype
        if not isinstance(column, Binned):
            written = self._categories(numbers, texts)
            return (
                written.astype("Int64")
                if as_text and written.dtype.kind == "f" and _are_whole(written)
                else written
            )
        if column.is_date:
            form = self.date_format or type(self.examples.iloc[0])
            written = Dates(_without_categories(dtype), column, form).of_seconds(numbers)
        else:
            written = self._numbers(pd.Series(numbers), as_text)
        return _as_category(written, dtype)

    def _numbers(self, numbers: Series, as_text: bool) -> Series:
        dtype, example = _without_categories(self.examples.dtype), self.examples.iloc[0]
        if self.notation:
            bands = {span.number: span.spelling for span in reversed(self.notation.spans)}
            texts = numbers.map(lambda it: bands.get(it) or number_key(it), na_action="ignore").astype(object)
            return (texts.fillna(self.notation.gap) if self.notation.gap else texts).astype(dtype)
        if isinstance(example, str):
            return numbers.map(number_key, na_action="ignore").astype(dtype)
        if isinstance(example, Decimal):
            digits = Decimal(1).scaleb(int(example.as_tuple().exponent))
            decimals = numbers.map(lambda it: _padded(Decimal(number_key(it)), digits), na_action="ignore")
            return with_dtype(decimals, dtype)
        if as_text and self.is_whole and dtype.kind in "iuf" and _are_whole(numbers):
            return numbers.astype("Int64")
        return with_dtype(numbers, dtype)

    def _categories(self, numbers: Array, texts: Array | None) -> Series:
        is_new, is_missing = numbers < 0, np.isnan(numbers)
        has_missing = len(self.examples) > len(self.keys)
        place = np.where(is_new | is_missing, len(self.keys) if has_missing else -1, numbers).astype(int)
        if not (is_new.any() or (place < 0).any()):
            return self.examples.iloc[place].reset_index(drop=True)
        cells = pd.Series(np.append(self.examples.to_numpy(dtype=object), np.nan)[place], dtype=object)
        dtype = _without_categories(self.examples.dtype)
        if texts is not None and is_new.any():
            new = pd.Series(texts[is_new], dtype=object)
            are_numbers = dtype.kind in "iuf" and pd.to_numeric(new, errors="coerce").notna().all()
            cells[is_new] = (pd.to_numeric(new) if are_numbers else new).to_numpy(dtype=object)
            if not (are_numbers or dtype.kind in "OM"):
                return cells
        return _as_category(cells if dtype.kind == "b" else with_dtype(cells, dtype), self.examples.dtype)

    def store(self) -> tuple[dict[str, Any], Tensor]:
        """Arrow's own format keeps a pandas dtype, and holds no code."""
        dtype, content = self.examples.dtype, io.BytesIO()
        is_arrow = isinstance(dtype, pd.ArrowDtype)
        table = pyarrow.Table.from_pandas(self.examples.to_frame("cell"), preserve_index=False)
        pyarrow.feather.write_feather(table.replace_schema_metadata() if is_arrow else table, content)
        described = {"keys": list(self.keys), "date_format": self.date_format, "is_whole": self.is_whole}
        kinds = {"is_arrow": is_arrow, "is_object": dtype == np.dtype(object)}
        return described | kinds, torch.frombuffer(bytearray(content.getvalue()), dtype=torch.uint8)

    @classmethod
    def load(cls, column: Column, described: Mapping[str, Any], content: Tensor) -> Self:
        table = pyarrow.feather.read_table(io.BytesIO(content.numpy().tobytes()))
        examples = table.to_pandas(types_mapper=pd.ArrowDtype if described["is_arrow"] else None)["cell"]
        examples = examples.astype(object) if described["is_object"] else examples
        return cls(column, examples, described["keys"], described["date_format"], described["is_whole"])


@dataclass(frozen=True, eq=False)
class OwnTypes:
    """The released columns. In a frame of cells, column j is "cj", and its new categories' text is "tj"."""

    types: Sequence[OwnType]

    @classmethod
    def learn(cls, schema: Schema, frame: pd.DataFrame) -> Self:
        return cls([OwnType.learn(each, frame[each.name]) for each in schema.columns if is_released(each)])

    @property
    def names(self) -> list[str]:
        return [each.column.name for each in self.types]

    def read(self, frame: pd.DataFrame) -> tuple[Array, dict[str, Array]]:
        """Rows by columns, and the texts by their names in a frame of cells."""
        found = [
            each.read(frame[name])
            for each, name in zip(self.types, find_columns(frame, self.names), strict=True)
        ]
        texts = {f"t{index}": text for index, (_, text) in enumerate(found) if text is not None}
        return np.column_stack([numbers for numbers, _ in found]), texts

    def framed(self, numbers: Array, texts: Mapping[str, Array]) -> pd.DataFrame:
        """With "z0", a hash of the row, by which a ledger tells whether it has changed."""
        cells = pd.DataFrame(numbers + 0.0, columns=[f"c{index}" for index in range(len(self.types))])
        hashes = pd.util.hash_pandas_object(cells.fillna(np.inf), index=False).to_numpy() >> np.uint64(40)
        kept = pd.DataFrame(
            {
                name: pd.Series(it, dtype=object).where(cells[f"c{name[1:]}"] < 0, None)
                for name, it in texts.items()
            }
        ).astype(pd.ArrowDtype(pyarrow.string()))
        return pd.concat([pd.DataFrame({"z0": hashes.astype(np.float32)}), cells, kept], axis=1)

    def numbers_in(self, cells: pd.DataFrame) -> Array:
        return cells[[f"c{index}" for index in range(len(self.types))]].to_numpy(np.float64)

    def write(self, cells: pd.DataFrame, *, as_text: bool) -> pd.DataFrame:
        columns = {}
        for index, (each, numbers) in enumerate(zip(self.types, self.numbers_in(cells).T, strict=True)):
            texts = (
                cells[f"t{index}"].to_numpy(dtype=object)
                if (numbers < 0).any() and not each.is_number
                else None
            )
            columns[each.column.name] = each.write(numbers, texts, as_text=as_text)
        return pd.DataFrame(columns)


def _refuse_rounding(long: Series, name: str) -> None:
    """A cell that stays must be released as it came."""
    for key in Cells.read(long, name).keys if len(long) else ():
        if key.lstrip("-").isdecimal() and int(key) != float(key):
            raise OptionError(
                f"Column {name!r} holds {key}, which is too long to be released exactly as a number. If it "
                "is a code, fit with ",
                Option("types", "category", name),
                ". If not, use a larger unit, or leave it out with ",
                Option("drop", column=name),
                ".",
            )


def _are_whole(numbers: Any) -> bool:
    present = np.asarray(numbers)[~np.isnan(numbers)]
    return bool(((np.abs(present) < EXACT_IN_A_FLOAT) & (present == np.floor(present))).all())


def _padded(number: Decimal, digits: Decimal) -> Decimal:
    """5 as 5.00. No digit is lost."""
    return padded if number.is_finite() and (padded := number.quantize(digits)) == number else number


def _without_categories(dtype: Any) -> Any:
    return dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype


def _as_category(cells: Series, dtype: Any) -> Series:
    """If the dtype is one. A value that it lacks is added to it."""
    if not isinstance(dtype, pd.CategoricalDtype):
        return cells
    new = cells[cells.notna() & ~cells.isin(dtype.categories)].drop_duplicates().sort_values()
    categories = dtype.categories.append(pd.Index(new)) if len(new) else dtype.categories
    return cells.astype(pd.CategoricalDtype(categories, dtype.ordered))


def _storable(cells: Series) -> Series:
    """Cells of several Python types become text, and so do the intervals of `pandas.cut`."""
    if isinstance(cells.dtype, pd.CategoricalDtype) and isinstance(cells.cat.categories, pd.IntervalIndex):
        cells = cells.cat.rename_categories(str)
    elif cells.dtype == object and infer_dtype(cells, skipna=True).startswith("mixed"):
        cells = cells.map(str, na_action="ignore").astype(object)
    return cells.reset_index(drop=True)
