"""The columns that can move, each as a few levels: its categories or its bins."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..._features.columns import Binned, Category, Flag
from ..._features.schema import Schema
from ..._features.task import Rows


class Variable(NamedTuple):
    """A column, with its training rows at each code. A number's code 0 is for a missing cell."""

    name: str
    is_ordered: bool
    counts: Sequence[int]


def codes_by_name(rows: Rows) -> dict[str, Tensor]:
    """In the schema's order."""
    flags, categories, bins = (iter(each.long().T) for each in (rows.flags, rows.categories, rows.bins))
    codes = {}
    for column in rows.task.schema.columns:
        if isinstance(column, Flag | Category):
            codes[column.name] = next(flags if isinstance(column, Flag) else categories)
        elif isinstance(column, Binned):
            codes[column.name] = next(bins) + 1
            if column.has_missing:
                next(flags)
    return codes


def _sizes(schema: Schema) -> dict[str, int]:
    return {
        each.name: 2 if isinstance(each, Flag) else each.size if isinstance(each, Category) else len(each.shares) + 1
        for each in schema.columns
        if isinstance(each, Flag | Category | Binned)
    }


def variables_of(rows: Rows, names: Sequence[str]) -> list[Variable]:
    sizes, codes = _sizes(rows.task.schema), codes_by_name(rows)
    ordered = {each.name for each in rows.task.schema.columns if isinstance(each, Binned)}
    return [Variable(name, name in ordered, codes[name].bincount(minlength=sizes[name]).tolist()) for name in names]


def information(codes: Tensor, member: Tensor) -> float:
    """I(column; group) in nats, less its bias by Miller and Madow's correction."""
    counts = member.new_zeros(int(codes.max()) + 1, member.shape[1]).index_add(0, codes, member).cpu().double()

    def entropy(cells: Tensor) -> float:
        return float(torch.special.entr(cells / len(codes)).sum() + ((cells > 0).sum() - 1) / (2 * len(codes)))

    return entropy(counts.sum(0)) + entropy(counts.sum(1)) - entropy(counts)
