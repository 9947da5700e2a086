"""A frame as lines of delimited text, made a column at a time.

pyarrow's own writer would quote every text, and pandas' is slow on floats.
"""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute

from .formulas import escape_formulas
from .layout import TEXT


def header_of(frame: pd.DataFrame, separator: str) -> memoryview:
    return lines_of(pd.DataFrame([[str(name) for name in frame.columns]]), separator)


def lines_of(frame: pd.DataFrame, separator: str) -> memoryview:
    """In UTF-8. No cell runs as a formula in a spreadsheet."""
    cells = [_cells(column, separator).fill_null("") for _, column in frame.reset_index(drop=True).items()]
    if len(cells) == 1:  # A blank line would be passed over.
        cells = [pyarrow.compute.replace_substring_regex(cells[0], "^$", '""')]
    lines = _joined(_joined(*cells, between=separator), "\n")
    whole = pyarrow.LargeListArray.from_arrays([0, len(lines)], lines)
    return memoryview(pyarrow.compute.binary_join(whole, _text(""))[0].as_buffer())


def _cells(column: "pd.Series[Any]", separator: str) -> pyarrow.Array:
    if column.dtype.kind in "iuf" and isinstance(column.dtype, np.dtype) and column.dtype != np.float16:
        return _numbers(column.to_numpy())
    if column.dtype.kind in "biufM":
        return _in_arrow(column.astype(TEXT))
    texts = _in_arrow(column.astype(TEXT))
    if pyarrow.compute.match_substring_regex(texts, "^[^0-9A-Za-z]").true_count:
        texts = _in_arrow(escape_formulas(column.astype(TEXT)))
    needs_quotes = pyarrow.compute.match_substring_regex(texts, f'[{separator}"\r\n]')
    if not needs_quotes.true_count:
        return texts
    quoted = _joined('"', pyarrow.compute.replace_substring(texts, '"', '""'), '"')
    return pyarrow.compute.if_else(needs_quotes, quoted, texts)


def _numbers(values: np.typing.NDArray[Any]) -> pyarrow.Array:
    """The shortest text that reads back as the same number."""
    texts = pyarrow.array(values, from_pandas=True).cast(pyarrow.large_string())
    if values.dtype.kind != "f":
        return texts
    # Arrow would drop the ".0" of a whole float, and takes to exponents at other sizes than NumPy.
    differs = (values == np.trunc(values)) | (np.abs(values) < 1e-4) | (np.abs(values) >= 1e6)
    places, distinct = pd.factorize(values[differs].view(f"i{values.itemsize}"))
    spelled = pyarrow.array(distinct.view(values.dtype).astype(str)).cast(texts.type).take(places)
    return pyarrow.compute.replace_with_mask(texts, pyarrow.array(differs), spelled)


def _in_arrow(texts: "pd.Series[Any]") -> pyarrow.Array:
    return pyarrow.table([texts], names=["text"])[0].cast(pyarrow.large_string()).combine_chunks()


def _joined(*parts: pyarrow.Array | str, between: str = "") -> pyarrow.Array:
    given = (_text(part) if isinstance(part, str) else part for part in (*parts, between))
    return pyarrow.compute.binary_join_element_wise(*given)


def _text(value: str) -> pyarrow.Scalar:
    return pyarrow.scalar(value, pyarrow.large_string())
