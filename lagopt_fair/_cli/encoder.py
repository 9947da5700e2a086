"""From the options of `fit` and `sweep` to an unfitted encoder and its table."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pandas as pd

from .._estimator import FairEncoder
from .._features import Label, find_columns
from .._table import ReadOptions, read_table
from . import checks


def encoder_and_table(
    table: Path, reading: ReadOptions, settings: dict[str, Any]
) -> tuple[FairEncoder, pd.DataFrame, pd.Series[Any] | None]:
    """The encoder, X and y."""
    label = settings.pop("label")
    checks.refuse_repeated_limits(settings["limits"], settings["sensitive"])
    if label is None and settings["positive"] is not None:
        raise ValueError("--positive names a class of the label, so it needs --label COL.")
    id_column = settings.pop("id_column")
    X = read_table(table, reading, text_columns=[] if id_column is None else [id_column]).rename(columns=str)
    columns = checks.columns_by_role(
        X,
        {
            "--sensitive": settings.pop("sensitive"),
            "--label": [label],
            "--id": [id_column],
            "--drop": settings.pop("drop"),
            "--type": list(settings["types"]),
        },
    )
    y = None if label is None else X.pop(find_columns(X, [label])[0])
    if y is not None:
        Label.learn(y, settings["positive"])  # The encoder passes over a bad label that no term needs.

    settings["types"] |= dict.fromkeys(columns["--drop"], "drop")
    settings["objective"] = settings["objective"] or "reconstruction"
    encoder = FairEncoder(columns["--sensitive"], id_column=next(iter(columns["--id"]), None), **settings)
    return encoder, X, y
