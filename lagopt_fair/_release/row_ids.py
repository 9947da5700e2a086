"""What stands in for the id of a row that has none.

A position will not do: positions restart at every call, so equal rows of different people would share their
noise. A row is known by its position and its context, which is a hash of the rows that lead up to it. Two
tables have a context in common only if they have the same stretch of rows in the same place.

A run is a longest stretch of equal coded rows. Other people would repeat a run of n rows by chance with a
probability of at most about 2 ** -(1 + log2(n) / 2): a bit for its content, and the spread of a count for its
length. That exponent is the run's evidence.

- A row's context covers its own run, and as many runs before it as give 64 bits. So a table that grows at its
  end keeps its noise, and a changed row changes that of at most 64 runs after it.
- The head of a table is the rows with fewer bits before them. They take the context of the first run after.
- A table that is all head has one context, which covers its length too.
- A table with under 19 bits, which 20 differing rows give, could be other people's. Its context is random.
"""

import secrets
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

_WINDOW_BITS = 64
_FEWEST_BITS = 19
FEWEST_ROWS = _FEWEST_BITS + 1


class Contexts:
    """Gives the rows of one table a number each, one chunk after another.

    Args:
        chunks: The table's coded content from its first row on. Only the head is read.
    """

    def __init__(self, chunks: Iterable[NDArray[np.int16]]) -> None:
        self._head = _head_context(chunks)
        self._runs = _Runs()

    def ids(self, content: NDArray[np.int16]) -> NDArray[np.uint64]:
        """For the next rows."""
        positions = np.arange(self._runs.rows, self._runs.rows + len(content), dtype=np.uint64)
        contexts, in_head = self._runs.add(content)
        return np.where(in_head, self._head, contexts) + positions


def content_hashes(content: NDArray[np.int16]) -> NDArray[np.uint64]:
    factors = _mixed(np.arange(content.shape[1], dtype=np.uint64)) | np.uint64(1)
    return np.asarray(np.einsum("ij,j->i", content.view(np.uint16), factors))


def _head_context(chunks: Iterable[NDArray[np.int16]]) -> np.uint64:
    runs = _Runs()
    for content in chunks:
        contexts, in_head = runs.add(content)
        if not in_head.all():
            return np.uint64(contexts[in_head.argmin()])
    if runs.evidence()[-1] < _FEWEST_BITS:
        return np.uint64(secrets.randbits(64))
    return np.uint64(_mixed(contexts[-1:] + np.uint64(runs.rows))[0])


class _Runs:
    """The latest runs of a table: where each starts, and the hash of its content."""

    def __init__(self) -> None:
        self.rows = 0
        self._starts = np.zeros(0, np.uint64)
        self._hashes = np.zeros(0, np.uint64)

    def add(self, content: NDArray[np.int16]) -> tuple[NDArray[np.uint64], NDArray[np.bool_]]:
        """The context of each of the next rows, and whether it is in the head."""
        hashes = content_hashes(content)
        starts_run = np.append(not self.rows or hashes[0] != self._hashes[-1], hashes[1:] != hashes[:-1])
        run_of_row = len(self._starts) - 1 + starts_run.cumsum()
        self._starts = np.append(self._starts, (self.rows + np.flatnonzero(starts_run)).astype(np.uint64))
        self._hashes = np.append(self._hashes, hashes[starts_run])
        self.rows += len(content)

        evidence = self.evidence()
        first = np.searchsorted(evidence, evidence - _WINDOW_BITS, side="right") - 1
        sums = np.append(np.uint64(0), _mixed(self._hashes + _mixed(self._starts)).cumsum())
        contexts = sums[1:] - sums[first.clip(0)]
        # Each run gives a bit or more, so no later context reaches further back.
        self._starts, self._hashes = self._starts[-_WINDOW_BITS - 1 :], self._hashes[-_WINDOW_BITS - 1 :]
        return contexts[run_of_row], first[run_of_row] < 0

    def evidence(self) -> NDArray[np.float64]:
        """The bits before each run. They are rounded down to halves, so that their sums are exact."""
        whole_log2 = np.frexp(np.diff(self._starts))[1] - 1
        return np.append(0.0, (1 + whole_log2 / 2).cumsum())


def _mixed(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64. It need only avoid chance collisions: the noise is a keyed hash of the result."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
