"""The move of a row, one column after another (Johndrow and Lum, 2019)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..._features.task import Rows
from ..._networks import one_hot
from ..._precision import without_autocast
from ..._terms.encoded import Encoded
from .coupling import coupled, drawn
from .laws import Head, Laws

_CHANGED = 0.2  # The cost of any change to a number. The rest grows with the square of the move.
_NO_NOISE = -20.0


@dataclass(frozen=True)
class Moved(Encoded):
    """`z` and `mean` have each category one-hot, and each number as a flag for missing and a normal score.

    Attributes:
        change: The expected cost of each cell's move, rows by columns.
        log_posterior: ln p(group | the moved row), by the laws.
    """

    change: Tensor
    log_posterior: Tensor


class Step(NamedTuple):
    """The new levels, and for each column the chances that they had."""

    levels: Tensor
    chances: list[Tensor]
    log_posterior: Tensor


class Chain(nn.Module):
    """With x the row and t its moved cells, column j goes from the law `source` to the law `target`:

        source = p(. | x before j, group)
        target = (1 - strength_j) p(. | t before j, group) + strength_j p(. | t before j)

    If the laws are right, t has the table's own joint law at full strength, whatever its group. At no
    strength it is x. The first `n_fixed` columns stay as they are. A cell that the laws do not know could
    tell the group, so it is drawn from `target` afresh.

    Attributes:
        angles: What is learned: each column's strength, and the `kept` of its coupling.
        noise: The chance that a cell is drawn from `target` afresh, which forgets what it was.
        follows_moves: Whether z has a gradient, also through the later laws. That doubles a step's cost.
    """

    log_prior: Tensor

    def __init__(self, laws: Laws, group_rows: Tensor, n_fixed: int) -> None:
        super().__init__()
        self.laws, self.n_fixed, self.noise, self.follows_moves = laws, n_fixed, 0.0, False
        self.angles = nn.Parameter(torch.tensor([0.5, 0.0], dtype=torch.float32).repeat(len(laws.heads), 1))
        smoothed = group_rows.float() + 0.5
        self.register_buffer("log_prior", (smoothed / smoothed.sum()).log(), persistent=False)

    def settings(self) -> Tensor:
        """Columns by the strength and the share kept. A sine reaches 0 and 1, and can leave them again."""
        wave = 0.5 + 0.55 * self.angles.sin()
        return wave + (wave.clamp(0, 1) - wave).detach()

    @torch.no_grad()
    def set_strength(self, strength: float) -> None:
        """The same for all columns."""
        self.angles[:, 0] = math.asin(2 * strength - 1)

    def forward(self, rows: Rows) -> Moved:
        levels, member = self.laws.codes(rows), rows.membership()
        step = self.move(
            levels, member, torch.rand(len(rows), len(levels), dtype=member.dtype, device=member.device)
        )
        z, change = [], []
        for head, level, new, chances in zip(
            self.laws.heads, levels, step.levels.T, step.chances, strict=True
        ):
            cell = _with_gradient(new, chances) if self.follows_moves else one_hot(new, chances.shape[1])
            if head.variable.is_ordered:
                change.append((chances * _costs(head.scores)[level]).sum(1))
                z += [cell[:, :1], (cell * head.scores).sum(1, keepdim=True)]
            else:
                change.append(1 - chances.gather(1, level[:, None])[:, 0])
                z.append(cell)
        numbers = torch.cat(z, 1)
        log_std = torch.full_like(numbers, _NO_NOISE)
        # Where all columns are fixed, the solver still needs a gradient.
        return Moved(
            numbers,
            numbers,
            log_std,
            rows,
            torch.stack(change, 1) + 0 * self.angles.sum(),
            step.log_posterior,
        )

    @without_autocast()
    def move(
        self, levels: Sequence[Tensor], member: Tensor, uniforms: Tensor, is_new: Tensor | None = None
    ) -> Step:
        """`is_new` marks further cells as unknown, whose level alone does not show it."""
        laws, n_groups = self.laws, member.shape[1]
        tables, earlier = laws.tables(), member.new_zeros(len(member), laws.bias.shape[1])
        of_table = self.log_prior[:, None].expand(-1, len(member))
        of_moved, moved, all_chances = of_table, [], []
        columns = zip(
            laws.heads,
            levels,
            laws.own_logits(levels, member, tables),
            self.settings(),
            uniforms.T,
            strict=True,
        )
        for index, (head, level, source, (strength, kept), uniform) in enumerate(columns):
            known, chances = head.is_known[level, None], one_hot(level, len(head.is_known))
            if is_new is not None:
                known = known & ~is_new[:, index, None]
            of_groups = head.law(laws.all_logits(index, earlier, tables[index]))
            pooled = (of_table.softmax(0)[:, :, None] * of_groups).sum(0)
            if index < self.n_fixed:
                strength = 0 * strength
            else:
                target = torch.lerp((member.T[:, :, None] * of_groups).sum(0), pooled, strength)
                found = coupled(head.law(source), target, level, _kept_by_level(head, kept))
                chances = torch.where(known, found.lerp(target, self.noise) if self.noise else found, target)
            new = drawn(chances.detach(), level, uniform)
            embedding = tables[index][0]
            earlier = earlier + (
                _with_gradient(new, chances) @ embedding if self.follows_moves else embedding[new]
            )
            before = of_groups.gather(2, new[:, None].expand(n_groups, -1, 1))[..., 0]
            after = torch.lerp(before, pooled.gather(1, new[:, None]).T, strength)
            of_table = of_table + before.masked_fill(~head.is_known[new], 1.0).log()
            of_moved = of_moved + after.masked_fill(~head.is_known[new], 1.0).log()
            moved.append(new)
            all_chances.append(chances)
        return Step(torch.stack(moved, 1), all_chances, of_moved.T.log_softmax(1))


def _with_gradient(level: Tensor, chances: Tensor) -> Tensor:
    """One-hot, with the gradient of the chances: the straight-through estimator."""
    return one_hot(level, chances.shape[1]) + (chances - chances.detach())


def _kept_by_level(head: Head, kept: Tensor) -> Tensor:
    """Neither a category nor a missing number has a place in an order."""
    if not head.variable.is_ordered:
        return torch.ones_like(kept)
    return functional.pad(kept.expand(len(head.is_known) - 1), (1, 0), value=1.0)


def _costs(scores: Tensor) -> Tensor:
    """Levels by levels. A number that is drawn at random costs about 1, as a changed category does."""
    costs = _CHANGED + (1 - _CHANGED) * (scores[1:] - scores[1:, None]) ** 2 / 2
    return functional.pad(costs, (1, 0, 1, 0), value=1.0).fill_diagonal_(0.0)
