"""The frozen move of a table's cells: new levels by the chain, then exact values, then derived columns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from ..._evidence.histograms import Array
from ..._features.columns import Binned
from ..._features.task import Rows
from ..keys import NEW_GENERATOR, keyed_uniforms
from .cells import OwnTypes
from .chain import Chain
from .derived import Lookup, Relation
from .values import Donors, are_among

_CELLS_A_BLOCK = 8_192  # rows times groups


@dataclass(frozen=True, eq=False)
class Mover:
    """Columns are given by their places among the released ones.

    Attributes:
        donors: For the chain's columns, in its order.
        redrawn: The columns whose exact values tell of the groups. All their cells get new ones.
        constants: The one cell of each column that did not vary in training, or None if it was empty.
    """

    types: OwnTypes
    chain: Chain
    donors: Mapping[int, Donors]
    relations: Sequence[Relation]
    fixed: Collection[int]
    redrawn: Collection[int] = ()
    constants: Mapping[int, float | None] = field(default_factory=dict)

    def uniforms(self, key: bytes, ids: Array, generator: str = NEW_GENERATOR) -> Array:
        """They follow the id alone. With new ones for each of a person's rows, a cell that differed between
        two of those would be known to have moved.
        """
        found = keyed_uniforms(
            key, generator, np.zeros((len(ids), 1), np.int16), ids, 3 * len(self.types.types)
        )
        return found.reshape(len(ids), -1, 3)

    def moved(self, numbers: Array, rows: Rows, uniforms: Array) -> tuple[Array, Array]:
        """The cells, and the laws' guess of each moved row's group, as log shares."""
        result, heads = numbers.copy(), self.chain.laws.heads
        before = torch.stack(self.chain.laws.codes(rows), 1).cpu().numpy()
        is_new = np.zeros(before.shape, bool)
        for place, (column, donors) in enumerate(self.donors.items()):
            if column not in self.fixed:
                is_new[:, place] = donors.lack(
                    numbers[:, column], is_number=self.types.types[column].is_number
                )
        after, log_posterior = self._run(
            before, rows.membership().cpu().numpy(), uniforms[:, list(self.donors), 0], is_new
        )
        for place, (column, donors) in enumerate(self.donors.items()):
            takes = (after[:, place] != before[:, place]) | is_new[:, place] | (column in self.redrawn)
            takes &= heads[place].is_known.cpu().numpy()[after[:, place]]
            own_type = self.types.types[column]
            drawn = donors.draw(
                after[takes, place],
                uniforms[takes, column, 1:],
                is_number=own_type.is_number,
                is_date=own_type.is_date,
            )
            result[takes, column] = own_type.rounded(drawn)
        for each in (each for each in self.relations if each.column not in self.fixed):
            afresh = self._is_new(each, result) | (each.column in self.redrawn)
            follows = differ(result[:, each.sources], numbers[:, each.sources]).any(1) & ~afresh
            for takes, redraws in ((follows, False), (afresh, True)):
                cells = each.followed(
                    numbers[takes], result[takes], uniforms[takes, each.column, 0], redraws=redraws
                )
                result[takes, each.column] = self.types.types[each.column].rounded(cells)
        for column, cell in self.constants.items():
            result[:, column] = np.nan if cell is None else cell
        return result, log_posterior

    def _is_new(self, relation: Relation, numbers: Array) -> Array:
        """Where a derived cell is of a kind that training did not have, and can be computed instead."""
        cells = numbers[:, relation.column]
        if isinstance(relation, Lookup):
            sources = numbers[:, relation.sources[0]]
            return are_among(sources, relation.inputs) & ~are_among(cells, relation.outputs)
        column = self.types.types[relation.column].column
        return np.isnan(cells) & (isinstance(column, Binned) and not column.has_missing)

    def levels(self, numbers: Array) -> Array:
        """Rows by the chain's columns. A category that no training row had counts as the rarest one."""
        found = []
        for column, donors in self.donors.items():
            cells, order = numbers[:, column], donors.values.argsort()
            place = order[np.searchsorted(donors.values[order], cells).clip(max=len(order) - 1)]
            if not self.types.types[column].is_number:
                place[differ(donors.values[place], cells)] = donors.counts.argmin()
            found.append(donors.levels[place])
        return np.column_stack(found)

    @torch.no_grad()
    def _run(self, *inputs: Array) -> tuple[Array, Array]:
        count, device = len(inputs[0]), self.chain.log_prior.device
        size = max(_CELLS_A_BLOCK // len(self.chain.log_prior), 128)
        found: list[Any] = []
        for start in range(0, count, size):
            # A matrix product rounds by its size, so every block is padded to the same one.
            block = np.arange(start, start + size) % count
            levels, member, uniforms, is_new = (torch.from_numpy(each[block]) for each in inputs)
            step = self.chain.move(
                list(levels.to(device).T), member.to(device), uniforms.float().to(device), is_new.to(device)
            )
            found.append((step.levels.cpu().numpy(), step.log_posterior.cpu().numpy()))
        moved, log_posterior = (np.concatenate(each)[:count] for each in zip(*found, strict=True))
        return moved, log_posterior


def differ(one: Array, other: Array) -> Array:
    """Two missing cells do not."""
    found: Array = (one != other) & ~(np.isnan(one) & np.isnan(other))
    return found
