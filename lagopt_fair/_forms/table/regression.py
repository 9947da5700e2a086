"""How well each column of numbers follows from the others, whatever cells are blank, stale or extreme."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..._evidence.histograms import Array

_MOST_ROWS, _FEWEST_ROWS, _MOST_SOURCES = 2_000, 30, 20
_FAR = 10  # times the range of the middle 90%
_TRIMMED, _LEAST_GAIN = 0.1, 0.02


class Regression(NamedTuple):
    """`weights` are the constant, and then each source's factor. `in_logs` makes it a product of powers.

    Attributes:
        unexplained: The residual's deviation over the column's, without the worst tenth of the rows.
    """

    column: int
    sources: Sequence[int]
    weights: Array
    in_logs: bool
    unexplained: float

    def of(self, numbers: Array) -> Array:
        given = numbers[:, self.sources]
        with np.errstate(all="ignore"):
            if self.in_logs:
                return np.asarray(np.exp(self.weights[0]) * (given ** self.weights[1:]).prod(1))
            return np.asarray(self.weights[0] + (given * self.weights[1:]).sum(1))


def width(values: Array) -> float:
    """A distance beyond which a value is no measurement, but a marker such as 9999-12-31."""
    finite = values[np.isfinite(values)]
    return _FAR * float(np.ptp(np.quantile(finite, [0.05, 0.95])) or np.ptp(finite)) if len(finite) else 0.0


def regressions(numbers: Array, columns: Sequence[int]) -> Iterator[Regression]:
    """For each column, as a sum and as a product of the others."""
    rows = numbers[np.random.default_rng(0).permutation(len(numbers))[:_MOST_ROWS]][:, columns]
    for in_logs in (False, True):
        with np.errstate(all="ignore"):
            values = np.log(rows) if in_logs else rows
            scaled, centres, spreads = map(np.array, zip(*map(_standardised, values.T), strict=True))
        for place, column in enumerate(columns):
            sources, factors, unexplained = _forward_selection(scaled.T, place)
            if sources:
                slopes = factors[1:] * spreads[place] / spreads[sources]
                constant = centres[place] + factors[0] * spreads[place] - slopes @ centres[sources]
                weights = np.append(constant, slopes)
                yield Regression(column, [columns[it] for it in sources], weights, in_logs, unexplained)


def _standardised(values: Array) -> tuple[Array, float, float]:
    """With NaN for a cell that is not to be learned from."""
    finite = values[np.isfinite(values)]
    is_usable = np.abs(values - np.median(finite)) <= width(finite) if len(finite) else np.isfinite(values)
    if is_usable.sum() < _FEWEST_ROWS or not 0 < (spread := values[is_usable].std()) < np.inf:
        return np.full_like(values, np.nan), 0.0, 1.0
    centre = values[is_usable].mean()
    return np.where(is_usable, (values - centre) / spread, np.nan), centre, spread


def _forward_selection(scaled: Array, target: int) -> tuple[list[int], Array, float]:
    """Take the column that is most like the residual, for as long as that shrinks it."""
    sources: list[int] = []
    factors, residual, unexplained = _trimmed_fit(scaled, target, sources)
    first, filled = unexplained, np.nan_to_num(scaled)
    while len(sources) < _MOST_SOURCES and unexplained > 1e-7 * first:
        rows = np.isfinite(residual)
        basis = np.linalg.qr(np.c_[np.ones(rows.sum()), filled[rows][:, sources]])[0]
        others = (filled[rows] - basis @ (basis.T @ filled[rows])) * np.isfinite(scaled[rows])
        likeness = np.abs(residual[rows] @ others) / (np.linalg.norm(others, axis=0) + 1e-9)
        likeness[[target, *sources]] = -1
        found = _trimmed_fit(scaled, target, more := [*sources, int(likeness.argmax())])
        if likeness.max() < 0 or not found[2] < (1 - _LEAST_GAIN) * unexplained:
            break
        sources, (factors, residual, unexplained) = more, found
    for source in list(sources):  # One that only stood in for later ones.
        found = _trimmed_fit(scaled, target, fewer := [it for it in sources if it != source])
        if found[2] < (1 + _LEAST_GAIN) * unexplained + 1e-7 * first:
            sources, (factors, _, unexplained) = fewer, found
    return sources, factors, unexplained / first if sources else 1.0


def _trimmed_fit(scaled: Array, target: int, sources: list[int]) -> tuple[Array, Array, float]:
    """Least squares on the rows that fit best: the factors, those rows' residuals, and their deviation."""
    inputs, values = np.c_[np.ones(len(scaled)), scaled[:, sources]], scaled[:, target]
    rows = is_complete = np.isfinite(inputs).all(1) & np.isfinite(values)
    if rows.sum() < _FEWEST_ROWS + 5 * len(sources):
        return np.zeros(0), np.zeros(0), np.nan
    for _ in range(3):
        factors = np.linalg.lstsq(inputs[rows], values[rows], rcond=None)[0]
        residual = values - inputs @ factors
        rows = np.abs(residual) <= np.quantile(np.abs(residual[is_complete]), 1 - _TRIMMED)
    return factors, np.where(rows, residual, np.nan), float(residual[rows].std())
