"""Columns that follow from others: a code's description, an age band, a total, a ratio.

A moved row that broke such a relation would show that it was moved, and so tell of its group. These columns
are therefore not moved, but computed again from the cells that were.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..._evidence.histograms import Array
from .values import ANY_DECIMALS, decimals_of

_EVIDENCE = 20  # rows that could have contradicted a relation
_FIRST_ROWS = 1_000
_UNEXPLAINED = 0.01  # of a column's deviation, as by rounding


@dataclass(frozen=True, eq=False)
class Relation:
    """Columns are given by their places. A lookup has one source, and a formula has `weights`.

    Attributes:
        inputs, outputs: For a lookup, the source's values in order, and the column's value at each.
        weights: For a formula, the constant and then each source's factor.
        in_logs: Whether the formula is for the logarithms, as of a product or a ratio.
    """

    column: int
    sources: Sequence[int]
    inputs: Array
    outputs: Array
    weights: Array
    in_logs: bool = False
    decimals: int = 0

    def of(self, numbers: Array) -> Array:
        """The column's values for these rows."""
        given = numbers[:, self.sources]
        if not len(self.weights):
            found: Array = self.outputs[
                np.searchsorted(self.inputs, given[:, 0]).clip(max=len(self.inputs) - 1)
            ]
            return found
        with np.errstate(all="ignore"):
            found = self.weights[0] + ((np.log(given) if self.in_logs else given) * self.weights[1:]).sum(1)
            found = np.exp(found) if self.in_logs else found
            return np.asarray(np.round(found, self.decimals) if self.decimals < ANY_DECIMALS else found)


def relations_in(numbers: Array, are_numbers: Sequence[bool], fixed: Collection[int]) -> list[Relation]:
    """In an order in which each can be computed. A fixed column is derived only where nothing else can be."""
    ranks = [np.unique(each, return_inverse=True)[1] for each in numbers.T]
    sizes = [int(each.max()) + 1 for each in ranks]
    varying = [index for index, size in enumerate(sizes) if size > 1]
    order = sorted(varying, key=lambda it: (-sizes[it], it not in fixed, not are_numbers[it]))
    lookups, free = list[Relation](), list[int]()
    for column in order:
        sources = (it for it in free if _decides(ranks[it][:_FIRST_ROWS], ranks[column][:_FIRST_ROWS]))
        source = next((it for it in sources if _is_lookup(ranks[it], ranks[column], are_numbers[it])), None)
        if source is None:
            free.append(column)
        else:
            inputs, first = np.unique(numbers[:, source], return_index=True)
            lookups.append(Relation(column, [source], inputs, numbers[first, column], np.zeros(0)))
    formulas: dict[int, Relation] = {}
    for in_logs in (False, True):
        with np.errstate(all="ignore"):
            values = np.log(numbers) if in_logs else numbers
            spread = values.std(0)
        usable = [it for it in free if are_numbers[it] and np.isfinite(spread[it])]
        for tied in _tied_columns(values, sorted(usable, key=spread.__getitem__)):
            # The widest is derived, so that a total is the sum of its parts.
            widest_first = sorted(tied, key=lambda it: (it in fixed, -spread[it]))
            for column in (it for it in widest_first if it not in formulas):
                sources = [it for it in tied if it != column]
                if column not in _ancestors(sources, formulas) and (
                    found := _formula(numbers, values, column, sources, in_logs)
                ):
                    formulas[column] = found
                    break
    return [*sorted(formulas.values(), key=lambda it: len(_ancestors(it.sources, formulas))), *lookups]


def _ancestors(columns: Sequence[int], formulas: Mapping[int, Relation]) -> set[int]:
    """These columns, and all that they are computed from."""
    return set(columns).union(
        *(_ancestors(formulas[it].sources, formulas) for it in columns if it in formulas)
    )


def _decides(source: Array, column: Array) -> bool:
    seen = np.zeros(source.max() + 1, column.dtype)
    seen[source] = column
    return bool((seen[source] == column).all())


def _is_lookup(source: Array, column: Array, is_ordered: bool) -> bool:
    """Rows of the commonest value are no evidence: a column that seldom varies agrees with anything."""
    if not _decides(source, column):
        return False
    unusual = source[column != np.bincount(column).argmax()]
    if len(unusual) - len(np.unique(unusual)) >= max(_EVIDENCE, len(unusual) / 2):
        return True
    steps = int(np.count_nonzero(np.diff(column[source.argsort()])))
    return is_ordered and steps * _EVIDENCE <= len(unusual)


def _tied_columns(values: Array, columns: list[int]) -> Iterator[list[int]]:
    """Each column that the earlier ones explain, with those of them that it needs."""
    if len(values) < _EVIDENCE + 2 * len(columns):
        return
    scaled = (values[:, columns] - values[:, columns].mean(0)) / values[:, columns].std(0)
    products, free = scaled.T @ scaled / len(scaled), list[int]()
    for place, column in enumerate(columns):
        factors = np.linalg.solve(products[np.ix_(free, free)], products[free, place])
        if 1 - factors @ products[free, place] > _UNEXPLAINED**2:
            free.append(place)
        else:
            needed = np.array(free)[np.abs(factors) > _UNEXPLAINED / 10]
            yield [*(columns[it] for it in needed), column]


def _formula(
    numbers: Array, values: Array, column: int, sources: list[int], in_logs: bool
) -> Relation | None:
    """None for a column that plays too small a part to be computed from the others."""
    centres, target = values[:, sources].mean(0), values[:, column] - values[:, column].mean()
    factors = np.linalg.lstsq(values[:, sources] - centres, target, rcond=None)[0]
    if (target - (values[:, sources] - centres) @ factors).std() > _UNEXPLAINED * target.std():
        return None
    weights = np.append(values[:, column].mean() - centres @ factors, factors)
    decimals = int(decimals_of(numbers[:, column]).max())
    return Relation(column, sources, np.zeros(0), np.zeros(0), weights, in_logs, decimals)
