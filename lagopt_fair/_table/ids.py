"""One text for each person's id, whatever type a file stores it in."""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute
from numpy.typing import NDArray

# A whole number as a column of floats or decimals prints it. 0E-10 is a zero of scale 10.
_WHOLE_WITH_SCALE = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+|(0)E-[0-9]+")
# R writes a round number this way where that is shorter. Past 15 digits, it may have rounded the number.
_AS_R_WRITES = re.compile(r"[1-9](?:\.[0-9]*[1-9])?e\+(?:0[5-9]|1[0-4])")
# Any other text is its own spelling: it has no space at an end, and neither pattern above fits it.
_MAY_CHANGE = r"^$|^[^!-~]|[^!-~]$|\.0+$|^0E-|e\+"
_UUID_BYTES = 16
_FEWEST_DIGEST_BYTES = 8


def normalise_ids(series: pd.Series[Any], *, may_be_empty: bool = False) -> NDArray[Any]:
    """Each id as text: the same for 7, 7.0, Decimal("7.00"), b"7" and "7", while "007" stays "007"."""
    series = without_dictionary(series)
    if isinstance(series.dtype, pd.ArrowDtype) and isinstance(
        kind := series.dtype.pyarrow_dtype, pyarrow.BaseExtensionType
    ):
        series = series.astype(pd.ArrowDtype(kind.storage_type))  # Such as a UUID, which pandas cannot count.
    if series.dtype.kind in "iu" and not series.hasnans:
        return np.asarray(id_texts(series.to_numpy(f"{series.dtype.kind}8")))
    if isinstance(series.dtype, pd.StringDtype) and not series.hasnans:
        as_given = pyarrow.array(series)
        if not pyarrow.compute.any(pyarrow.compute.match_substring_regex(as_given, _MAY_CHANGE)).as_py():
            return np.array(as_given, dtype=object)
    places, distinct = pd.factorize(series)
    # A narrow float must stay one, to be spelled 2.1 and not 2.0999999.
    values = list(np.asarray(distinct)) if distinct.dtype.kind == "f" else distinct.tolist()
    texts = [value.strip() if isinstance(value, str) else _spelled(value, series.name) for value in values]
    texts = [_without_exponent(text) if "e+" in text else text for text in texts]
    ids: NDArray[Any] = np.array([*_without_scale(texts, series.name), ""], dtype=object)[places]
    missing = np.flatnonzero(ids == "")
    if len(missing) and not may_be_empty:
        raise ValueError(
            f"The id column {series.name!r} is empty in {len(missing):,} of its rows, first in row "
            f"{missing[0] + 1:,}. Give every row an id, or remove those rows."
        )
    return ids


def id_texts(ids: NDArray[Any]) -> pyarrow.LargeStringArray:
    """Normalised ids or whole numbers, as text in Arrow."""
    text = pyarrow.large_string()
    return pyarrow.array(ids, text if ids.dtype == object else None).cast(text)


def without_dictionary(series: pd.Series[Any]) -> pd.Series[Any]:
    """A categorical or dictionary column in the type of its values."""
    kind = series.dtype
    if isinstance(kind, pd.CategoricalDtype):
        return series.astype(object if series.hasnans else kind.categories.dtype)
    if isinstance(kind, pd.ArrowDtype) and isinstance(kind.pyarrow_dtype, pyarrow.DictionaryType):
        return series.astype(pd.ArrowDtype(kind.pyarrow_dtype.value_type))
    return series


def _spelled(value: object, column: object) -> str:
    if isinstance(value, float | np.floating):
        if abs(float(value)) >= 2 ** (np.finfo(type(value)).nmant + 1):
            raise ValueError(
                f"The id column {column!r} holds floating-point numbers too long to be exact, so different "
                "ids may have merged. Store the ids as text or integers."
            )
        return repr(float(str(value))).removesuffix(".0")
    if isinstance(value, Decimal):
        # Decimal.normalize would round to 28 digits, and merge long ids.
        whole, _, fraction = f"{value or Decimal():f}".partition(".")
        return f"{whole}.{fraction.rstrip('0')}".removesuffix(".")
    if isinstance(value, bytes | memoryview):
        return _spelled_bytes(bytes(value))
    return str(value).strip()


def _spelled_bytes(value: bytes) -> str:
    """Text as that text, and other bytes as a text file has them. No two of one width are spelled alike."""
    text = value.decode(errors="surrogateescape").rstrip(" ")
    if not value or (text and text.isprintable() and not text.startswith((" ", "\\x"))):
        return text
    if len(value) == _UUID_BYTES:
        return str(UUID(bytes=value))
    # A few hexadecimal digits could be another person's id as text, so they get PostgreSQL's prefix.
    return value.hex() if len(value) >= _FEWEST_DIGEST_BYTES else "\\x" + value.hex()


def _without_exponent(text: str) -> str:
    """1e+05 becomes 100000. Any other spelling, such as 1e5, may be a code and is kept."""
    if not _AS_R_WRITES.fullmatch(text):
        return text
    digits = str(int(Decimal(text)))
    return digits if len(text) < len(digits) else text


def _without_scale(texts: list[str], column: object) -> list[str]:
    """7.00 becomes 7. Other text is kept: 7.10 and 7.1 can be two members of one household."""
    scaled = {match[0]: match[1] or match[2] for match in map(_WHOLE_WITH_SCALE.fullmatch, texts) if match}
    if not scaled:
        return texts
    known = set(texts)
    for text, whole in scaled.items():
        if text.endswith(".000") and len(whole) <= 3 and whole in known:
            raise ValueError(
                f"The id column {column!r} holds {whole!r} and {text!r}, which may be one person or two. "
                "Write the ids with no thousands marks and no decimals."
            )
    return [scaled.get(text, text) for text in texts]
