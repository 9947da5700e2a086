"""The classes of a label, and which of them is the positive one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._table.cells import Cells
from .._table.spelling import is_boolean, key_of, listed, positions

MAX_CLASSES = 100


@dataclass(frozen=True)
class Label:
    classes: tuple[str, ...]
    positive: int

    @classmethod
    def learn(cls, values: pd.Series[Any], positive: object | None = None) -> Label:
        """Find the classes. The positive one is by default 1, true or yes, or else the rarest."""
        cells = _read(values)
        if len(cells) > MAX_CLASSES:
            raise ValueError(
                f"The label {cells.name!r} has {len(cells):,} different values, and the limit is "
                f"{MAX_CLASSES} classes. If it is continuous, cut it into classes first."
            )
        classes = tuple(cells.shown(index).rstrip(".") for index in range(len(cells)))
        if len(classes) < 2:
            raise ValueError(
                f"The label {cells.name!r} has only one class ({listed(classes)}), so there is nothing to "
                "predict. Add rows of another class, or choose another label."
            )
        if positive is None and not is_boolean(cells.keys):
            return cls(classes, len(classes) - 1 - int(np.argmin(cells.counts[::-1])))  # The last of equals.
        index = int(positions([key_of("true" if positive is None else str(positive))], cells.keys)[0])
        if index < 0:
            raise ValueError(
                f"The positive class {positive!r} is not a class of the label {cells.name!r}. "
                f"Choose from {listed(classes, 20)}."
            )
        return cls(classes, index)

    def encode(self, values: pd.Series[Any]) -> NDArray[np.int64]:
        """Each row's class."""
        cells = _read(values)
        codes = positions(cells.keys, [key_of(name) for name in self.classes])
        if unseen := [cells.shown(index) for index in np.flatnonzero(codes < 0)]:
            raise ValueError(
                f"The label {cells.name!r} holds {listed(unseen)}, but was fitted with the classes "
                f"{listed(self.classes)}. Correct or remove those rows, or fit again with them."
            )
        return cells.per_row(codes, -1)

    def to_json(self) -> dict[str, Any]:
        return {"classes": list(self.classes), "positive": self.positive}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Label:
        return cls(tuple(stored["classes"]), int(stored["positive"]))


def _read(values: pd.Series[Any]) -> Cells:
    cells = Cells.read(values, "y" if values.name is None else str(values.name)).without_markers_if_numeric()
    if cells.n_missing:
        raise ValueError(
            f"The label {cells.name!r} is missing in {cells.n_missing:,} of {len(values):,} rows. "
            "Fill in or remove those rows."
        )
    return cells
