"""What a fit leaves."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from .._features.task import Task
from .._forms.form import Form
from .._verdict import Verdict


@dataclass(frozen=True)
class Fitted:
    """All that `transform`, the report and the stored file need.

    Attributes:
        form: The frozen encoder.
        has_names: Whether `input_columns` came with the table, and were not made up for an array.
        objective_value: On the held-out rows.
        group_rows: For "training", "held out" and "sealed", the rows of each group.
        rows: In the whole table. Those of `group_rows`, and their `persons`, may be a sample of it.
        training_rows: The positions, in that sample, of the rows that were trained on. They are not stored.
    """

    task: Task
    form: Form[Any]
    input_columns: list[str]
    has_names: bool
    id_column: str | None
    verdict: dict[str, Verdict]
    history: pd.DataFrame
    objective_value: float
    group_rows: dict[str, list[int]]
    rows: int
    persons: int
    seed: int
    training_rows: NDArray[Any] | None = None
