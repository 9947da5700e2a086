"""The columns that can move, each as a few levels: its categories or its bins."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..._features.columns import Binned, Category, Flag
from ..._features.task import Rows


class Variable(NamedTuple):
    """A column, with its training rows at each code. A number's code 0 is for a missing cell."""

    name: str
    is_ordered: bool
    counts: Sequence[int]


def codes_by_name(rows: Rows) -> dict[str, Tensor]:
    """In the schema's order."""
    codes = {Flag: rows.flags, Category: rows.categories, Binned: rows.bins + 1}
    return {column.name: codes[type(column)][:, at].long() for column, at, _ in rows.task.schema.places()}


def variables_of(rows: Rows, names: Sequence[str]) -> list[Variable]:
    codes, found = codes_by_name(rows), {}
    for column, _, _ in rows.task.schema.places():
        size = len(column.shares) + 1 if isinstance(column, Binned) else getattr(column, "size", 2)
        counts = codes[column.name].bincount(minlength=size).tolist()
        found[column.name] = Variable(column.name, isinstance(column, Binned), counts)
    return [found[name] for name in names]


def information(codes: Tensor, member: Tensor) -> float:
    """I(column; group) in nats, less its bias by Miller and Madow's correction."""
    counts = (
        member.new_zeros(int(codes.max()) + 1, member.shape[1]).index_add(0, codes, member).cpu().double()
    )

    def entropy(cells: Tensor) -> float:
        return float(
            torch.special.entr(cells / len(codes)).sum() + ((cells > 0).sum() - 1) / (2 * len(codes))
        )

    return entropy(counts.sum(0)) + entropy(counts.sum(1)) - entropy(counts)
