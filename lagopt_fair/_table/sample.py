"""One pass over a table of any size, which keeps what a fit or an audit works on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from .chunks import Chunk, Chunks, error_context
from .frame import DECIMAL_COMMAS, DECLARED_CATEGORIES, FREE_TEXT
from .long_text import LongText
from .read import Table
from .vectors import numbers_a_row

MOST_ROWS, MOST_CELLS, FEWEST_ROWS = 500_000, 20_000_000, 20_000


@dataclass(frozen=True)
class TableSample:
    """What is known of a table after one pass.

    Attributes:
        kept: The whole table if it is small, and else all rows of the persons of lowest priority. That is a
            uniform sample of persons, in whatever order the files are.
        rare: A few other rows, so that no rare group or class goes unknown.
        n_rows: In the whole table.
    """

    table: Chunks
    kept: Chunk
    rare: Chunk
    n_rows: int

    @classmethod
    def of(cls, table: Chunks, rare_rows: Callable[[Chunk], Chunk] = lambda chunk: chunk[:0]) -> TableSample:
        """`rare_rows` picks the few rows of a chunk that must be known, in the sample or not."""
        kept: list[Chunk] = []
        rare: list[Chunk] = []
        n_rows, threshold, most = 0, None, MOST_ROWS
        long_text, declared, has_commas = LongText(), None, False
        for chunk in table.read("reading"):
            if isinstance(table.X, Table):
                chunk = replace(chunk, frame=long_text.shared(chunk.frame))
            most = min(most, max(MOST_CELLS // numbers_a_row(chunk.frame), FEWEST_ROWS))
            with error_context(chunk.where):
                rare = [rare_rows(Chunk.joined([*rare, rare_rows(chunk)]))]
            in_chunk = set(chunk.frame.attrs.get(DECLARED_CATEGORIES, ()))
            declared = in_chunk if declared is None else declared & in_chunk
            has_commas |= DECIMAL_COMMAS in chunk.frame.attrs
            n_rows += len(chunk)
            kept.append(chunk if threshold is None else chunk[chunk.priorities() < threshold])
            if sum(map(len, kept)) > 1.1 * most:
                kept, threshold = _thinned(kept, most)
        if sum(map(len, kept)) > most:
            kept, _ = _thinned(kept, most)
        sample = Chunk.joined([replace(chunk, frame=long_text.emptied(chunk.frame)) for chunk in kept])
        if declared:  # pandas would keep none of them if the chunks differ in one.
            sample.frame.attrs[DECLARED_CATEGORIES] = sorted(declared)
        if has_commas:
            sample.frame.attrs[DECIMAL_COMMAS] = True
        if long_text.left_out:
            sample.frame.attrs[FREE_TEXT] = long_text.left_out
        return cls(table, sample, rare[0][~np.isin(rare[0].positions, sample.positions)], n_rows)

    @property
    def is_whole(self) -> bool:
        return len(self.kept) == self.n_rows

    def known_sensitive(self) -> pd.DataFrame:
        """The sensitive columns of the kept rows, then of the rare ones."""
        pieces = [each.sensitive for each in (self.kept, self.rare) if len(each)]
        return pd.concat(pieces, ignore_index=True)

    def known_labels(self) -> pd.Series[Any] | None:
        """The same of the label, if there is one."""
        pieces = [each.labels for each in (self.kept, self.rare) if len(each) and each.labels is not None]
        return pd.concat(pieces, ignore_index=True) if pieces else None

    def read(self, stage: str) -> Iterator[Chunk]:
        """All rows again."""
        return self.table.read(stage, self.n_rows)

    def error_context(self) -> AbstractContextManager[None]:
        return error_context("" if self.is_whole else f"In a sample of the table's {self.n_rows:,} rows")


def _thinned(kept: Sequence[Chunk], most: int) -> tuple[list[Chunk], np.uint64]:
    """The rows whose priority is under the threshold that leaves at most `most`, and that threshold."""
    priorities = [chunk.priorities() for chunk in kept]
    threshold = np.partition(np.concatenate(priorities), most)[most]
    if sum((each < threshold).sum() for each in priorities) < most / 2:
        raise ValueError(
            f"One id has over {most // 2:,} rows. Name the column that tells persons apart, or none."
        )
    return [chunk[each < threshold] for chunk, each in zip(kept, priorities, strict=True)], threshold
