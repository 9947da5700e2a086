"""One pass over a table of any size, which keeps what a fit or an audit works on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._features import MOST_WITNESSES, Groups, aligned, witnesses
from .parts import Part, Parts, saying

if TYPE_CHECKING:
    from .._estimator import FairEncoder

MOST_ROWS, MOST_CELLS, FEWEST_ROWS = 500_000, 20_000_000, 20_000


@dataclass(frozen=True)
class Survey:
    """What is known of a table after one pass.

    Attributes:
        sample: The whole table if it is small, and else all rows of the persons of lowest priority. That is a
            uniform sample of persons, in whatever order the files are.
        others: A few rows outside the sample, so that no rare group or class goes unknown.
        rows: In the whole table.
    """

    parts: Parts
    sample: Part
    others: Part
    rows: int

    @classmethod
    def for_encoder(cls, params: FairEncoder, X: Any, y: Any, sensitive_features: Any) -> Survey:
        if isinstance(X, Survey):
            return X
        sensitive = () if params.sensitive is None else params.sensitive
        y, sensitive_features = aligned("X", X, y=y, sensitive_features=sensitive_features)
        parts = Parts(X, y, sensitive_features, sensitive, params.id_column, params.progress)
        return cls.of(parts, params.cuts, params.continuous)

    @classmethod
    def of(
        cls, parts: Parts, cuts: Mapping[str, Sequence[float]] | None = None, continuous: str | None = None
    ) -> Survey:
        kept: list[Part] = []
        rare: list[Part] = []
        rows, bar = 0, None
        for part in parts.read("reading"):
            most = min(MOST_ROWS, max(MOST_CELLS // part.frame.shape[1], FEWEST_ROWS))
            with saying(part.stretch):
                rare = [_rare(Part.joined([*rare, _rare(part, cuts, continuous)]), cuts, continuous)]
            if rare[0].sensitive is not None and len(rare[0]) > 2 * MOST_WITNESSES:
                Groups.learn(rare[0].sensitive, cuts, True, continuous)  # Too many groups: say so at once.
            rows += len(part)
            kept.append(part if bar is None else part[part.priorities() < bar])
            if sum(map(len, kept)) > 1.1 * most:
                kept, bar = _thinned(kept, most)
        if sum(map(len, kept)) > most:
            kept, _ = _thinned(kept, most)
        sample = Part.joined(kept)
        return cls(parts, sample, rare[0][~np.isin(rare[0].positions, sample.positions)], rows)

    @property
    def is_whole(self) -> bool:
        return len(self.sample) == self.rows

    def known(self, role: str) -> Any:
        """The "sensitive" columns or the "labels" of the sample, then of the other rows."""
        pieces = [getattr(part, role) for part in (self.sample, self.others) if len(part)]
        return None if pieces[0] is None else pd.concat(pieces, ignore_index=True)

    def read(self, stage: str) -> Iterator[Part]:
        """All rows again."""
        return self.parts.read(stage, self.rows)

    def in_the_sample(self) -> AbstractContextManager[None]:
        return saying("" if self.is_whole else f"In a sample of the table's {self.rows:,} rows")


def _thinned(kept: Sequence[Part], most: int) -> tuple[list[Part], np.uint64]:
    priorities = [part.priorities() for part in kept]
    bar = np.partition(np.concatenate(priorities), most)[most]
    if sum((each < bar).sum() for each in priorities) < most / 2:
        raise ValueError(
            f"One id has over {most // 2:,} rows. Name the column that tells persons apart, or none."
        )
    return [part[each < bar] for part, each in zip(kept, priorities, strict=True)], bar


def _rare(part: Part, cuts: Mapping[str, Sequence[float]] | None, continuous: str | None) -> Part:
    chosen = np.zeros(len(part), dtype=bool)
    if part.sensitive is not None:
        chosen |= witnesses(part.sensitive, cuts, continuous)
    if part.labels is not None:
        # A target with this many values is no label, and is passed over or refused later.
        firsts = np.flatnonzero(~part.labels.duplicated().to_numpy())
        chosen[firsts[:1_000]] = True
    return part[chosen]
