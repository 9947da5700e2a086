"""From a row's score to its level."""

from dataclasses import dataclass, field, replace

import numpy as np

from ..._evidence.histograms import Array


@dataclass(frozen=True)
class Scored:
    """What the models say of some rows.

    Attributes:
        score: Rows by one number, or by the shares of three or more classes.
        group: Each row's group if the encoder sees it, and else None.
        cell_shares: P(class | row), rows by classes, if the group is seen. Else P(group, class | row), rows
            by groups by classes. There is one class unless a limit is conditional on the label.
    """

    score: Array
    group: Array | None
    cell_shares: Array

    def __getitem__(self, rows: Array) -> "Scored":
        return Scored(
            self.score[rows], None if self.group is None else self.group[rows], self.cell_shares[rows]
        )


@dataclass(frozen=True, eq=False)
class Rule:
    """level = merged[argmin over k of (score . slopes[:, k] + sum over cells of P(cell | row) offsets[cell,
    k])]

    For one number as the score, slopes[k] = -k, so the differences between a cell's offsets are its cuts.

    Attributes:
        offsets: Groups by classes by fine levels.
        merged: The level that each fine level is released as. All from 0 to its largest are used.
    """

    slopes: Array
    offsets: Array
    merged: Array

    @property
    def n_levels(self) -> int:
        return int(self.merged.max()) + 1

    def fine_levels(self, rows: Scored) -> Array:
        if rows.group is None:
            shifts = rows.cell_shares.reshape(len(rows.score), -1) @ self.offsets.reshape(
                -1, len(self.merged)
            )
        else:
            shifts = np.einsum("rc,rck->rk", rows.cell_shares, self.offsets.take(rows.group, 0))
        levels: Array = (rows.score @ self.slopes + shifts).argmin(1)
        return levels

    def levels(self, rows: Scored) -> Array:
        levels: Array = self.merged[self.fine_levels(rows)]
        return levels

    def merging(self, merged: Array, is_used: Array) -> "Rule":
        """A level with no `is_used` fine one joins its neighbour: no ratio could be certified on it."""
        return replace(self, merged=np.searchsorted(np.unique(merged[is_used])[:-1], merged))


@dataclass(frozen=True)
class Labelled:
    """Scored rows with their true groups and classes. Without classes, `label` is all 0."""

    scored: Scored
    group: Array
    label: Array
    shape: tuple[int, int]
    _counts: dict[Rule, Array] = field(default_factory=dict, init=False, repr=False)

    def counts(self, rule: Rule) -> Array:
        """Groups by classes by levels. They are kept, as the settings of a sweep try the same rules."""
        if rule not in self._counts:
            shape = (*self.shape, rule.n_levels)
            self._counts[rule] = counted(rule.levels(self.scored), self.group, self.label, shape)
        return self._counts[rule]


def offsets_of(cuts: Array) -> Array:
    """Those that cut a score of one number at `cuts`, along the last axis."""
    return np.concatenate([np.zeros_like(cuts[..., :1]), cuts.cumsum(-1)], axis=-1)


def counted(levels: Array, group: Array, label: Array, shape: tuple[int, ...]) -> Array:
    """Groups by classes by levels."""
    cells = np.ravel_multi_index((group, label, levels), shape)
    return np.bincount(cells, minlength=int(np.prod(shape))).reshape(shape).astype(np.float64)
