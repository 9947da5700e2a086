"""Keeping a spreadsheet from running a CSV cell as a formula, in a way that reading undoes."""

from __future__ import annotations

from typing import Any

import pandas as pd
import pyarrow
import pyarrow.compute

# Apostrophes already in front get one more, so that no two texts are written alike.
_FORMULA = r"'*\s*[-=+@]"
_SIGNED_NUMBER = r"[-+][0-9]+(?:\.[0-9]+)?"


def escape_formulas(text: pd.Series[Any]) -> pd.Series[Any]:
    risky = text.str.match(_FORMULA) & ~text.str.fullmatch(_SIGNED_NUMBER)
    return text.mask(risky.fillna(False).astype(bool), "'" + text)


def unescape_formulas(text: pd.Series[Any]) -> pd.Series[Any]:
    if not pyarrow.compute.any(pyarrow.compute.starts_with(pyarrow.array(text), "'")).as_py():
        return text
    return text.str.replace(f"^'({_FORMULA})", r"\1", regex=True)
