"""Learning the multipliers that shift the cuts, as a `Problem`.

Rows are to get levels at the least cost, while each group's histogram of levels stays within a budget of one
that all share. With a multiplier w for each group and level, the Lagrangian dual of that is concave:

    maximise  mean over rows of  min over k of (cost[k] + sum over g of w[g, k] P(g | row) / P(g))  -
    penalty(w)

where w adds up to 0 over the groups. The penalty is the budget times the norm that is dual to the limit's:
the range of w for a gap, a weighted L1 norm for a ratio, and a weighted L2 norm for a leakage. The minimum
and the norms are smoothed. Limits within strata have multipliers in each, and several limits add up.

The smoothing, and the models' errors in P(g | row), bias the histograms. So each solution's bias is measured
on the rows' true groups, and taken off in the next.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from lagopt import Problem, Processes, QuasiNewton, Status

from ..._evidence.comparison import Comparison
from ..._evidence.histograms import Array, shares
from ..folds import row_hashes
from .rule import Labelled, Rule, Scored

_SMOOTHING = 0.01  # in units of the score
_RIDGE = 1e-4  # Keeps the multipliers finite where the other columns tell next to nothing of the groups.
_STEPS = 40
_SHARE_STEP = 0.05
_BIAS_SOLVES = 2


@dataclass(frozen=True)
class _Limit:
    """One comparison's part of the dual.

    Attributes:
        cells: P(stratum, group).
        level_shares: Strata by 1 by levels, before any shift.
        sealed: The rows that will judge each cell.
    """

    comparison: Comparison
    cells: Tensor
    level_shares: Tensor
    sealed: Tensor

    def shifts(self, free: Tensor) -> Tensor:
        """w / P(cell). The free variables are scaled so that groups of any size bend the dual alike."""
        shifts = free.view(*self.cells.shape[:2], -1) / self.cells.sqrt()
        return shifts - (self.cells * shifts).sum(1, keepdim=True) / self.cells.sum(1, keepdim=True)

    def offsets(self, shifts: Tensor) -> Tensor:
        """For the fit's groups by classes. A group or a stratum of -1 gets none."""
        padded = torch.nn.functional.pad(shifts, (0, 0, 0, 1, 0, 1))
        return padded[self.comparison.stratum_of[None, :], self.comparison.group_of[:, None]]

    def penalty(self, shifts: Tensor, share: float | None) -> Tensor:
        limit, measure = self.comparison.limit, self.comparison.measure

        def budget(whole: float, room: Tensor) -> Tensor:
            return whole + 0 * room if share is None else share * (whole - room).relu()

        if measure == "leakage":
            nats = budget(limit, 3 * (limit / self.sealed.sum()).sqrt())
            return (2 * nats).sqrt() * ((self.cells * self.level_shares * shifts**2).sum() + 1e-6).sqrt()
        if measure == "ratio":
            sizes = self.level_shares * (shifts**2 + _SMOOTHING**2).sqrt()
            return (budget(-np.log(limit) / 2, 3 / self.sealed.sqrt()) * self.cells * sizes).sum()
        both_ends = torch.stack([shifts, -shifts]).div(_SMOOTHING).logsumexp(-1, keepdim=True)
        return (
            budget(limit / 2, 0.6 / self.sealed.sqrt()) * self.cells * _SMOOTHING * both_ends.sum(0)
        ).sum()


def shifted_offsets(
    unshifted: Rule, training: Labelled, sealed: Array, settings: Sequence[Sequence[Comparison]]
) -> list[Array]:
    """The rule's offsets at ever larger budgets, for `settings` of the same limits from the tightest on.

    `sealed` is the rows expected for the certificate, groups by classes.
    """
    counts, (rows, weights) = training.counts(unshifted), _bucketed(training.scored)
    parts_of = [[_limit_of(each, counts, sealed) for each in limits] for limits in settings]
    parts = parts_of[0]
    sizes = [part.cells.numel() * counts.shape[-1] for part in parts]
    cost, usual = torch.from_numpy(rows.score @ unshifted.slopes), torch.from_numpy(unshifted.offsets)
    cell_shares, weight = torch.from_numpy(rows.cell_shares), torch.from_numpy(weights)

    def offsets(free: Tensor) -> tuple[Tensor, list[Tensor]]:
        shifts = [part.shifts(each) for part, each in zip(parts, free.split(sizes), strict=True)]
        added = (part.offsets(each) for part, each in zip(parts, shifts, strict=True))
        return sum(added, usual), shifts

    def smooth_cost(table: Tensor) -> Tensor:
        """Its gradient is the share of the rows that the models expect in each cell and level."""
        if rows.group is None:
            shifts = cell_shares.flatten(1) @ table.flatten(0, 1)
        else:
            shifts = (cell_shares[:, :, None] * table.index_select(0, torch.from_numpy(rows.group))).sum(1)
        return -_SMOOTHING * ((cost + shifts) / -_SMOOTHING).logsumexp(1) @ weight

    def minus_dual(free: Tensor, limits: Sequence[_Limit], share: float | None, bias: Tensor) -> Tensor:
        table, shifts = offsets(free)
        penalties = (part.penalty(each, share) for part, each in zip(limits, shifts, strict=True))
        return sum(penalties, (bias * table).sum() - smooth_cost(table) + _RIDGE * free @ free)

    free, table, solutions = torch.zeros(sum(sizes), dtype=torch.float64), usual, []
    # Limits with a share of their budget, which is the limit less the room for chance. None leaves no room.
    stages = [(parts, 0.0)] * (_BIAS_SOLVES + 1) + [(parts, 0.5)] + [(each, 1.0) for each in parts_of]
    for limits, share in [*stages, (parts_of[-1], None)]:
        # The first solve needs it too: the dual is unbounded if the models miss the groups' sizes.
        found = training.counts(replace(unshifted, offsets=table.numpy())) / counts.sum()
        bias = torch.func.grad(smooth_cost)(table) - torch.from_numpy(found)
        free = _minimiser(partial(minus_dual, limits=limits, share=share, bias=bias), free)
        table = offsets(free)[0]
        solutions.append(table.numpy())
    return solutions[_BIAS_SOLVES:]


def _minimiser(function: Callable[[Tensor], Tensor], start: Tensor) -> Tensor:
    with Processes.alone():
        solution = Problem(function, variables=start).solve(
            QuasiNewton(1e-3), max_steps=_STEPS, progress=False
        )
    if solution.status is Status.INTERRUPTED:
        raise KeyboardInterrupt
    minimiser: Tensor = solution.variables
    return minimiser


def _limit_of(comparison: Comparison, counts: Array, sealed: Array) -> _Limit:
    merged = comparison.merged(counts)
    cells = merged.sum(-1, keepdims=True).clip(min=0.5) / counts.sum()
    judging = comparison.merged(sealed[..., None]).clip(min=1.0)
    return _Limit(comparison, *map(torch.from_numpy, (cells, shares(merged.sum(1, keepdims=True)), judging)))


def _bucketed(rows: Scored) -> tuple[Scored, Array]:
    """The means of rows that the models see about alike, and the share of the rows that each stands for."""
    cell_shares = rows.cell_shares.reshape(len(rows.score), -1)
    keys = [rows.score / _SMOOTHING, cell_shares / _SHARE_STEP, *([] if rows.group is None else [rows.group])]
    hashes = row_hashes(np.column_stack(keys).round().astype(np.int64), 0)
    _, first, bucket, sizes = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)

    def means(values: Array) -> Array:
        return np.stack([np.bincount(bucket, column) / sizes for column in values.T], axis=1)

    mean_shares = means(cell_shares).reshape(-1, *rows.cell_shares.shape[1:])
    return Scored(means(rows.score), rows[first].group, mean_shares), sizes / sizes.sum()
