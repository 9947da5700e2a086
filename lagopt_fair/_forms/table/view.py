"""A moved table as numbers for a probe, with all that could give a group away."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Self

import numpy as np
from scipy.stats import rankdata

from ..._evidence.histograms import Array
from .cells import OwnType
from .derived import Lookup
from .mover import Mover, differ
from .regression import Regression
from .values import DAY, decimals_of

_COMMON = 0.02
_UNEXPLAINED = 0.7  # Above this, a column's residual says little that the column does not.
_NEARLY_ALWAYS, _BY_CHANCE, _ROWS_TO_COMPARE = 0.99, 0.9, 500


@dataclass(frozen=True, eq=False)
class View:
    """Each cell's rank and its details, and a flag for each common category.

    A cell's details are what its level leaves open: how often its value stands in the file, its last digits
    or its time of day, whether it is written as a band, and how well it agrees with the row's other cells.

    Attributes:
        regressions: Those of the raw table that explain much of their column.
        orders: Pairs of columns of which the raw table has the first no higher, as a start and an end.
    """

    regressions: Sequence[Regression]
    orders: Sequence[Sequence[int]]

    @classmethod
    def learn(cls, numbers: Array, mover: Mover, found: Sequence[Regression]) -> Self:
        rows = numbers[np.random.default_rng(0).permutation(len(numbers))[:_ROWS_TO_COMPARE]]
        columns = [at for at, each in enumerate(mover.types.types) if each.is_number]
        orders = [
            (low, high)
            for low, high in permutations(columns, 2)
            if _in_order(rows[:, low], rows[:, high]) > _NEARLY_ALWAYS
            and _in_order(rows[:, low], np.roll(rows[:, high], 1)) < _BY_CHANCE
        ]
        # One that reads a derived column only repeats its formula, and would get the sources redrawn too.
        derived = {each.column for each in mover.relations if each.column not in mover.fixed}
        worst_first = sorted(
            (it for it in found if derived.isdisjoint(it.sources)), key=lambda it: -it.unexplained
        )
        return cls(
            list({it.column: it for it in worst_first if it.unexplained < _UNEXPLAINED}.values()), orders
        )

    def of(self, numbers: Array, mover: Mover, columns: Collection[int] | None = None) -> Array:
        """The rows are those of one file, and are seen together. `columns` are the ones to show."""
        found = []
        for column, details in self.details(numbers, mover, columns).items():
            found += [*_of_cells(numbers[:, column], mover.types.types[column].is_number), *details]
        varying = [each for each in found if each.min() < each.max()]
        return np.column_stack([np.zeros((len(numbers), 0)), *varying]).astype(np.float32)

    def details(
        self, numbers: Array, mover: Mover, columns: Collection[int] | None = None
    ) -> dict[int, list[Array]]:
        """For each column, as ranks. None reads a column that is not shown."""
        found: dict[int, list[Array]] = {
            it: [] for it in (range(numbers.shape[1]) if columns is None else sorted(columns))
        }
        rules: list[Regression | Lookup] = [it for it in mover.relations if isinstance(it, Lookup)]
        rules += self.regressions
        with np.errstate(all="ignore"):
            for column in found:
                if column not in mover.donors or mover.donors[column].has_details:
                    values, place, counts = np.unique(
                        numbers[:, column], return_inverse=True, return_counts=True
                    )
                    of_values = [counts.clip(max=5), *_of_values(values, mover.types.types[column])]
                    found[column] += [each[place] for each in of_values]
            for each in rules:
                if {each.column, *each.sources} <= found.keys():
                    cells, expected = numbers[:, each.column], each.of(numbers)
                    found[each.column].append(
                        differ(cells, expected) if isinstance(each, Lookup) else cells - expected
                    )
            for low, high in (each for each in self.orders if set(each) <= found.keys()):
                found[high].append(numbers[:, low] > numbers[:, high])
        return {column: list(map(ranks, details)) for column, details in found.items()}


def ranks(values: Array) -> Array:
    """From 0 to 1. Equal values share one, and a missing one is lowest."""
    return np.asarray(rankdata(np.nan_to_num(values.astype(np.float64), nan=-np.inf)) / len(values))


def _of_cells(cells: Array, is_number: bool) -> Iterator[Array]:
    yield ranks(cells)
    values, place, counts = np.unique(cells, return_inverse=True, return_counts=True)
    if len(values) > 2:
        marked = np.isnan(values) if is_number else counts >= _COMMON * len(cells)
        yield from (place == each for each in np.flatnonzero(marked))


def _of_values(values: Array, own_type: OwnType) -> list[Array]:
    if own_type.is_date:
        moments = np.nan_to_num(values).astype("datetime64[s]")
        within = [(moments - moments.astype(f"datetime64[{unit}]")).astype(float) // DAY for unit in "WMY"]
        return [values % 1, values % 60, values % 3_600 // 60, values % DAY, *within]
    if not own_type.is_number:
        return []
    decimals = decimals_of(values)
    # Under a hundred values, the last two digits would only repeat the value.
    last_digits = np.round(values * 10.0 ** np.clip(np.median(decimals), 0, None).round()) % 100
    bands = [span.number for span in own_type.notation.spans] if own_type.notation else []
    return [decimals, last_digits * (len(values) > 100), *([np.isin(values, bands)] if bands else [])]


def _in_order(low: Array, high: Array) -> float:
    are_present = np.isfinite(low) & np.isfinite(high)
    return float((low <= high)[are_present].mean()) if are_present.any() else 0.0
