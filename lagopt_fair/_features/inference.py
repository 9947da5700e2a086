"""Choosing how to code a column, from its training cells and the user's word."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from .._options import Option, OptionError
from .._table.cells import Cells
from .._table.spelling import listed
from .._table.vectors import list_length
from .columns import MAX_CATEGORIES, Binned, Category, Column, Flag, LeftOut
from .dates import looks_like_dates
from .numbers import is_mostly_numbers
from .plain import as_typed
from .reals import holds_fractions

TYPES = ("boolean", "category", "number", "date", "date-dmy", "date-mdy", "drop")

_CODE_WORDS = frozenset({"id", "code", "zip", "zipcode", "postcode"})
# Only as the whole name: "age_at_diagnosis" is a number.
_DIAGNOSIS = re.compile(r"(diag|diagnosis|dx|icd)[\W_0-9]*", re.IGNORECASE)
_ID_WORDS = frozenset({"id", "nbr", "no", "nr", "number", "key", "ssn", "phone"})
_ENOUGH_ROWS = 20  # Among fewer, measurements too are all different.
_MANY_FLOATS = 100


def embedding_columns(frame: pd.DataFrame, stated: Collection[str]) -> set[str]:
    """Of those with no stated type, the lists of numbers, and the columns of floats if they are many."""
    names = [name for name in frame.columns if name not in stated]
    lists = {name for name in names if list_length(frame[name])}
    if len(names) < _MANY_FLOATS:
        return lists
    floats = {name for name in names if not is_named_as_code(name) and holds_fractions(frame[name], name)}
    return lists | floats if len(floats) >= _MANY_FLOATS else lists


def infer_column(column: pd.Series[Any], name: str, *, is_declared_category: bool = False) -> Column:
    may_be_codes = is_declared_category or is_named_as_code(name)
    cells = Cells.read(column if may_be_codes else as_typed(column, name), name)
    bare = cells.without_markers()
    if looks_like_dates(bare):
        is_constant = len(bare) == 1 and not bare.n_missing
        return LeftOut(cells.name, "constant") if is_constant else Binned.learn_dates(bare)
    if bare.is_numeric:
        cells = bare
    elif not may_be_codes and is_mostly_numbers(bare):
        binned = Binned.learn_numbers(bare)
        return LeftOut(cells.name, "id") if _are_ids(bare.only(~np.isnan(bare.numbers))) else binned
    if not len(cells):
        return LeftOut(cells.name, "empty")
    if len(cells) == 1 and not cells.n_missing and cells.keys[0] not in ("true", "false"):
        return LeftOut(cells.name, "constant")
    if len(cells) <= 2:
        return Category.learn(cells) if cells.n_missing else Flag.learn(cells)
    # Numbers that rarely repeat are measurements, which a writer has only compressed.
    if is_declared_category and isinstance(category := _infer_text(cells), Category):
        return category
    return _infer_numbers(cells) if cells.is_numeric else _infer_text(cells)


def column_of_type(cells: Cells, kind: str) -> Column:
    if kind == "category":
        return Category.learn(cells)
    bare = cells.without_markers()
    if kind == "boolean":
        cells = bare if len(cells) > 2 else cells
        if len(cells) > 2:
            raise OptionError(
                f"Column {cells.name!r} cannot be a boolean: it has {len(cells):,} different values "
                f"({listed(cells.keys)}). Use ",
                Option("types", "category", cells.name),
                ".",
            )
        return Category.learn(cells) if cells.n_missing else Flag.learn(cells)
    if not len(bare):
        return LeftOut(cells.name, "empty")
    if kind == "number":
        return Binned.learn_numbers(bare)
    return Binned.learn_dates(bare, day_first={"date-dmy": True, "date-mdy": False}.get(kind))


def is_named_as_code(name: str) -> bool:
    return _last_word(name) in _CODE_WORDS or bool(_DIAGNOSIS.fullmatch(name))


def _infer_numbers(cells: Cells) -> Column:
    if _are_ids(cells):
        return LeftOut(cells.name, "id")
    return _infer_text(cells) if is_named_as_code(cells.name) else Binned.learn_numbers(cells)


def _are_ids(cells: Cells) -> bool:
    numbers, rows = cells.numbers, cells.n_present
    is_whole = (np.isfinite(numbers) & (numbers == np.floor(numbers))).all()
    named_id = _last_word(cells.name) in _ID_WORDS and rows >= _ENOUGH_ROWS and len(cells) > rows / 2
    # Whole numbers this close together would repeat by chance if they were measurements.
    counter = len(cells) == rows >= 50 and np.ptp(numbers) < max(4 * rows, rows**2 / 40)
    return bool(is_whole and (named_id or counter))


def _infer_text(cells: Cells) -> Column:
    category, rows = Category.learn(cells), cells.n_present
    words = np.mean([key.count(" ") + 1 for key in cells.keys])
    rarely_repeats = len(cells) > rows / 2 if rows >= _ENOUGH_ROWS else len(cells) == rows > 5
    sentences = words >= 8 and len(cells) > max(MAX_CATEGORIES, rows / 10)
    if rarely_repeats or sentences or not category.keys:
        return LeftOut(cells.name, "free text" if words >= 2.5 else "id")
    return category


def _last_word(name: str) -> str:
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    return str(words[-1]) if words else ""
