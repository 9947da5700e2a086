"""From a column of text to missing values and numbers, as the options say to read them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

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


def as_numbers_if_plain(column: pd.Series[Any]) -> pd.Series[Any]:
    present = column.dropna()
    if not len(present) or not all(re.fullmatch(_NUMBER, text) for text in present.iloc[:20]):
        return column
    others = present[~matches(present, _WHOLE)]
    if len(others) and not matches(others, _NUMBER).all():
        return column
    numbers = column.astype("float64[pyarrow]").to_numpy(dtype=np.float64, na_value=np.nan)
    is_whole = len(present) == len(column) and not len(others)
    return pd.Series(numbers.astype(np.int64) if is_whole else numbers, index=column.index)


def matches(column: pd.Series[Any], pattern: str) -> pd.Series[bool]:
    return column.str.fullmatch(f"(?:{pattern})").fillna(False).astype(bool)
