"""One sensitive column: the levels into which it divides the rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from .._options import Option, OptionError
from .._table.cells import Cells
from .._table.spelling import MISSING_AMONG_NUMBERS, number_key, positions
from .inference import is_named_as_code
from .numbers import numbers_of

MAX_NUMERIC_LEVELS = 20
MISSING = "(missing)"
STEPS_BETWEEN_KNOTS = 256


@dataclass(frozen=True)
class Attribute:
    """Levels are the column's values in order, the ranges between its cuts, or its knots; then missing."""

    name: str
    levels: tuple[str, ...]
    keys: tuple[str, ...] = ()
    cuts: tuple[float, ...] = ()
    knots: tuple[float, ...] = ()

    @classmethod
    def from_values(cls, cells: Cells) -> Attribute:
        cells = cells.without_markers_if_numeric()
        cells.refuse_two_spellings("groups")
        name = cells.name
        if len(cells) > MAX_NUMERIC_LEVELS and cells.is_numeric and not is_named_as_code(name):
            median = number_key(
                float(cells.numbers[np.searchsorted(cells.counts.cumsum(), cells.n_present / 2)])
            )
            raise OptionError(
                f"The sensitive column {name!r} is continuous: it holds {len(cells):,} different numbers. "
                "Say where to cut it into groups, such as ",
                Option("cuts", median, name),
                ", or treat it as continuous with ",
                Option("continuous", column=name),
                f". If the numbers are codes, name the column {name + '_code'!r}.",
            )
        return cls(
            name, (*(cells.shown(index) for index in range(len(cells))), MISSING), keys=tuple(cells.keys)
        )

    @classmethod
    def from_cuts(cls, name: str, cuts: Sequence[float]) -> Attribute:
        try:
            edges = np.unique(np.asarray(cuts, dtype=np.float64))
        except (TypeError, ValueError):
            edges = np.array([])
        if not len(edges) or not np.isfinite(edges).all():
            raise ValueError(
                f"The cuts of {name!r} are {cuts!r}. Give one or more finite numbers, such as [25]."
            )
        shown = [number_key(edge) for edge in edges.tolist()]
        between = [f"over {low} to {high}" for low, high in pairwise(shown)]
        levels = (f"{shown[0]} or under", *between, f"over {shown[-1]}", MISSING)
        return cls(name, levels, cuts=tuple(edges.tolist()))

    @classmethod
    def from_knots(cls, cells: Cells, count: int) -> Attribute:
        """Up to `count` knots by rank, closer in the tails. A heap of equal values counts for little."""
        cells = cells.without_markers()
        values, place = np.unique(numbers_of(cells), return_inverse=True)
        if len(values) < 2 or not np.isfinite(values).all():
            raise ValueError(
                f"The continuous column {cells.name!r} must hold two or more different numbers, all finite."
            )
        if len(values) > count:
            weights = np.bincount(place, cells.counts)
            for _ in range(50):  # Until a heap weighs as much as one knot, however few the other rows.
                weights = weights.clip(max=weights.sum() / count)
            ranks = (1 - np.cos(np.pi * (np.arange(count) + 0.5) / count)) / 2
            values = np.unique(values[np.searchsorted(weights.cumsum(), ranks * weights.sum())])
        levels = (*(f"about {number_key(knot)}" for knot in values.tolist()), MISSING)
        return cls(cells.name, levels, knots=tuple(values.tolist()))

    @property
    def missing_level(self) -> int:
        return len(self.levels) - 1

    def encode(self, cells: Cells) -> NDArray[np.int64]:
        if self.knots:
            cells = cells.without_markers()
            return cells.per_row(self._steps(cells).round().astype(np.int64), self.missing_level)
        if self.cuts:
            cells = cells.without_markers()
            return cells.per_row(np.searchsorted(self.cuts, numbers_of(cells)), self.missing_level)
        levels = positions(cells.keys, self.keys)
        for index in np.flatnonzero(levels < 0):
            if cells.keys[index] not in MISSING_AMONG_NUMBERS:
                raise ValueError(
                    f"The sensitive column {cells.name!r} holds {cells.shown(index)!r} in "
                    f"{cells.counts[index]:,} of its rows, a group that the encoder was not fitted on, so no "
                    "limit covers it. Correct or remove those rows, or fit again with that group."
                )
        return cells.per_row(np.where(levels < 0, self.missing_level, levels), self.missing_level)

    def lean(self, cells: Cells) -> NDArray[np.float32]:
        """How far each row lies from its nearest knot towards the next, from -0.5 to 0.5."""
        cells = cells.without_markers()
        steps = self._steps(cells)
        return cells.per_row((steps - steps.round()).astype(np.float32), 0)

    def _steps(self, cells: Cells) -> NDArray[np.float64]:
        """Each value's place along the knots. It is rounded, so that a row's noise can follow it exactly."""
        place = np.interp(numbers_of(cells), self.knots, np.arange(len(self.knots)))
        return np.round(place * STEPS_BETWEEN_KNOTS) / STEPS_BETWEEN_KNOTS
