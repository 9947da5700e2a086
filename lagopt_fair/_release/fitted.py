"""What a fit leaves."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from .._features.task import Task
from .._forms.form import Form
from .._verdict import Verdict
from .file_limits import FileLimit


@dataclass(frozen=True)
class Fitted:
    """All that `transform`, the report and the stored file need.

    Attributes:
        form: The frozen encoder.
        has_names: Whether `input_columns` came with the table, and were not made up for an array.
        objective_value: On the held-out rows.
        group_rows: For "training", "held out" and "sealed", the rows of each group.
        rows: In the whole table. Those of `group_rows`, and their `persons`, may be a sample of it.
        label_column: The name that the label came with, by which it is found in a later table.
        key: The secret behind the ledger's hashes, the pseudonyms and the order of a shuffled file.
        training_rows: The positions, in that sample, of the rows that were trained on. They are not stored.
        reading: The options that the fit read its file with. An older stored encoder lacks them.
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
    label_column: str | None
    file_limits: list[FileLimit]
    key: bytes = field(repr=False)
    training_rows: NDArray[Any] | None = None
    reading: dict[str, Any] | None = None

    @property
    def has_noise_but_no_id(self) -> bool:
        return self.form.is_random and self.id_column is None
