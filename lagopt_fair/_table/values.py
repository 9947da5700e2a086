"""From a column of text to missing values and numbers, as the options say to read them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute

from .cells import text_of

# No leading zeros, and no more digits than a float holds: anything else may be a code, and stays text.
_WHOLE = r"[-+]?(?:0|[1-9][0-9]{0,14})"
_NUMBER = rf"(?:{_WHOLE}|[-+]?\.[0-9]+|{_WHOLE}\.[0-9]*)(?:[eE][-+]?[0-9]{{1,2}})?"


def mark_missing(column: pd.Series[Any], markers: Sequence[str], decimal: str | None) -> pd.Series[Any]:
    """The column with the markers as missing, whatever their case, and -999 whether or not it is -999.0."""
    if not markers:
        return column
    markers = [marker.strip() for marker in markers]
    if column.dtype.kind in "iuf":
        numbers = np.array([float(marker) for marker in markers if re.fullmatch(_NUMBER, marker)])
        if column.dtype.kind == "f" and column.to_numpy(na_value=np.nan).dtype == np.float32:
            numbers = numbers.astype(np.float32)
        return column.mask(column.isin(numbers))
    kind, text = pd.api.types.infer_dtype(column), column
    if kind in ("decimal", "bytes", "date", "datetime64"):  # Parquet's types, as a CSV would spell them.
        text, decimal = column.map(text_of, na_action="ignore"), None
    elif kind not in ("string", "categorical"):
        return column
    spellings = "|".join(_spellings(marker, decimal) for marker in markers)
    found = text.astype("string[python]").str.strip().str.fullmatch(f"(?:{spellings})", case=False)
    return column.mask(found.fillna(False).astype(bool))


def _spellings(marker: str, decimal: str | None) -> str:
    """A pattern for the marker with any zeros after its decimal mark. 99,000 may be no spelling of 99."""
    if decimal != "," and re.fullmatch(r"-?[0-9]+\.[0-9]+", marker):
        marker = marker.rstrip("0").rstrip(".")
        if "." in marker:
            return re.escape(marker) + "0*"
    not_thousands = f"(?![^{decimal}]000$)" if decimal else ""
    return re.escape(marker) + not_thousands + "(?:[.,]0+)?"


def without_texts(column: pd.Series[Any], texts: Sequence[str]) -> pd.Series[Any]:
    """A column of text, with these as missing."""
    found = np.asarray(pyarrow.compute.is_in(pyarrow.array(column), pyarrow.array(texts)))
    return column.mask(found) if found.any() else column


def as_numbers_if_plain(column: pd.Series[Any]) -> pd.Series[Any]:
    """It runs for every column of every chunk, so it calls Arrow without pandas between."""
    texts = pyarrow.array(column)
    present = texts.drop_null()
    if not len(present) or not all(re.fullmatch(_NUMBER, text) for text in present[:20].to_pylist()):
        return column
    others = _other_than(present, _WHOLE)
    if len(others) and len(_other_than(others, _NUMBER)):
        return column
    numbers = np.array(texts.cast(pyarrow.float64()))
    is_whole = len(present) == len(column) and not len(others)
    return pd.Series(numbers.astype(np.int64) if is_whole else numbers, index=column.index, copy=False)


def _other_than(texts: pyarrow.Array, pattern: str) -> pyarrow.Array:
    return texts.filter(
        pyarrow.compute.invert(pyarrow.compute.match_substring_regex(texts, f"^(?:{pattern})$"))
    )


def matches(column: pd.Series[Any], pattern: str) -> pd.Series[bool]:
    return column.str.fullmatch(f"(?:{pattern})").fillna(False).astype(bool)
