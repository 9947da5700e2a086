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
from .bins import learn_bins
from .numbers import numbers_of

MAX_CLASSES = 100
_MOST_FRACTIONAL_CLASSES = 12


@dataclass(frozen=True)
class Label:
    """A label that is a number has ordered bins as its classes, with their `edges` and `means`."""

    classes: tuple[str, ...]
    positive: int
    edges: tuple[float, ...] = ()
    means: tuple[float, ...] = ()

    @classmethod
    def of_number(cls, values: pd.Series[Any]) -> Label:
        cells = _read(values)
        numbers = numbers_of(cells)
        if not np.isfinite(numbers).all():
            raise ValueError(
                f"The label {cells.name!r} holds an infinite number. Correct or remove those rows."
            )
        edges = learn_bins(numbers, cells.counts)[0]
        bins = np.searchsorted(edges, numbers)
        means = np.bincount(bins, numbers * cells.counts) / np.bincount(bins, cells.counts)
        return cls(
            tuple(f"about {mean:.6g}" for mean in means), len(edges), tuple(edges), tuple(means.tolist())
        )

    def halved(self) -> Label:
        """For a number, the two classes either side of about its median. Any other label is as it is."""
        if not self.edges:
            return self
        middle = self.edges[len(self.edges) // 2]
        return Label((f"up to {middle:.6g}", f"over {middle:.6g}"), 1, (middle,))

    @classmethod
    def learn(cls, values: pd.Series[Any], positive: object | None = None) -> Label:
        """Find the classes. The positive one is by default 1, true or yes, or else the rarest."""
        cells = _read(values)
        if len(cells) > MAX_CLASSES:
            raise ValueError(
                f"The label {cells.name!r} has {len(cells):,} different values, and the limit is "
                f"{MAX_CLASSES} classes. If it is continuous, cut it into classes first."
            )
        cells.refuse_two_spellings("classes")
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
        if self.edges or self.means:
            return cells.per_row(np.searchsorted(self.edges, numbers_of(cells)), -1)
        codes = positions(cells.keys, [key_of(name) for name in self.classes])
        if unseen := [cells.shown(index) for index in np.flatnonzero(codes < 0)]:
            raise ValueError(
                f"The label {cells.name!r} holds {listed(unseen)}, but was fitted with the classes "
                f"{listed(self.classes)}. Correct or remove those rows, or fit again with them."
            )
        return cells.per_row(codes, -1)

    def to_json(self) -> dict[str, Any]:
        return {
            "classes": list(self.classes),
            "positive": self.positive,
            "edges": self.edges,
            "means": self.means,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Label:
        return cls(
            tuple(stored["classes"]),
            int(stored["positive"]),
            *(tuple(stored.get(key, ())) for key in ("edges", "means")),
        )


def is_number(values: pd.Series[Any]) -> bool:
    """Whether a label is an amount, such as a cost, and not a code for a class."""
    cells = _read(values)
    try:
        numbers = numbers_of(cells)
    except ValueError:
        return False
    return len(numbers) > (MAX_CLASSES if (numbers.round() == numbers).all() else _MOST_FRACTIONAL_CLASSES)


def _read(values: pd.Series[Any]) -> Cells:
    cells = Cells.read(values, "y" if values.name is None else str(values.name)).without_markers_if_numeric()
    if cells.n_missing:
        raise ValueError(
            f"The label {cells.name!r} is missing in {cells.n_missing:,} of {len(values):,} rows. "
            "Fill in or remove those rows."
        )
    return cells
