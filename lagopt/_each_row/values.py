"""Each row's value, from a pass over the training data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .._protocols import Measurement, Sense
from .constraint import EachRow, limit_of

_SAME_ROW = 0.02  # two values of one row differ by no more than this share, even in half precision


@dataclass(eq=False)
class RowValues:
    """Notes the rows of each output that it is called on. To see an output twice does no harm.

    It poses as a constraint that is a mean, and is 0, so that any pass which judges those can drive it.
    """

    name: str
    each: EachRow[Any]
    found: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    sense: Sense = Sense.AT_MOST
    limit: float = 0.0

    def parts(self) -> Sequence[object]:
        return [self.each.constraint]

    def __call__(self, output: object, /) -> Measurement:
        index, values, surrogates = self.each.read(self.name, output)
        self.each.require_in_range(self.name, index)
        # A comparison with NaN is false, so a score that is NaN may show in the surrogate alone.
        wide = values.cpu().double().masked_fill(surrogates.detach().isnan().cpu(), torch.nan)
        self.found.append((index.to("cpu", copy=True), wide))
        return Measurement(values.new_zeros(()), rows=1)

    def of_all_rows(self) -> Tensor:
        """In float64. A row that came twice has its worse value, and one that never came has NaN."""
        worst, best = ("amin", "amax") if self.each.sense is Sense.AT_LEAST else ("amax", "amin")
        values = self._reduced(worst)
        are_positions = all(torch.equal(index, torch.arange(len(index))) for index, _ in self.found)
        # Several views of the whole table look the same, and are judged rightly.
        are_positions &= any(len(index) < self.each.rows for index, _ in self.found)
        if are_positions and not values.allclose(self._reduced(best), rtol=_SAME_ROW, equal_nan=True):
            raise ValueError(
                f"The index of '{self.name}' counts from 0 in every batch, so it is a position in the batch. "
                "Have the data give each row's own number, as TensorDataset(x, y, torch.arange(len(x))) does."
            )
        return values

    def missing(self) -> str:
        """A message if a row that has a limit never came, and else nothing."""
        unseen = limit_of(self.each).isfinite().expand(self.each.rows).clone()
        for index, _ in self.found:
            unseen[index] = False
        if not unseen.any():
            return ""
        first = int(unseen.nonzero()[0])
        return (
            f"Constraint '{self.name}' cannot be met: a pass over the training data never shows "
            f"{int(unseen.sum()):,} of its {self.each.rows:,} rows, such as row {first:,}. "
            "Check rows=, and that index gives each row's own number and not its position in the batch. "
            "Use neither drop_last nor a sampler that leaves rows out."
        )

    def _reduced(self, how: str) -> Tensor:
        values = torch.full((self.each.rows,), torch.nan, dtype=torch.float64)
        if self.found:
            index, found = map(torch.cat, zip(*self.found, strict=True))
            values.scatter_reduce_(0, index, found, how, include_self=False)
        return values
