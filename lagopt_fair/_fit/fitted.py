"""What a fit leaves."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from lagopt import ObjectiveTerm

from .._model.encoder import Encoded, Encoder
from .._model.task import Task
from .verdict import Verdict


@dataclass
class Fitted:
    """The frozen result of a fit: all that `transform`, the report and the stored file need.

    Attributes:
        has_names: Whether `input_columns` came with the table, and were not made up for an array.
        objective_value: On the held-out rows.
        rate: C1 on the held-out rows, whether or not it was limited.
        group_rows: For "training", "held out" and "sealed", the rows of each group.
        rows: In the whole table. Those of `group_rows`, and their `persons`, may be a sample of it.
        training_rows: The positions, in that sample, of the rows that were trained on. They are not stored.
    """

    task: Task
    encoder: Encoder
    objective: ObjectiveTerm[Encoded] | None
    key: bytes
    input_columns: list[str]
    has_names: bool
    id_column: str | None
    verdict: dict[str, Verdict]
    history: pd.DataFrame
    objective_value: float
    rate: float
    group_rows: dict[str, list[int]]
    rows: int
    persons: int
    seed: int
    training_rows: NDArray[Any] | None = None

    @property
    def carries_nothing(self) -> bool:
        return self.rate < 0.1
