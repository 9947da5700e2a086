"""A rate is the mean of a bounded value over the rows that count."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from .._protocols import Measurement

Across = Literal["each_group", "gap", "ratio"]


class Cells(NamedTuple):
    """Rows by classes. `counts` is 1 where a row counts. The soft ones are the surrogates.

    Attributes:
        may_count: Where a row would count for some model.
        usual: For a positive rate, the labels: a useful model says yes about as often as they do.
        like_probability: Where a lone score is between 0 and 1.
    """

    values: Tensor
    counts: Tensor
    soft_values: Tensor
    soft_counts: Tensor
    may_count: Tensor
    usual: Tensor | None = None
    like_probability: Tensor | None = None

    def sums(self, member: Tensor) -> Tensor:
        """Numerators and denominators, hard and then soft, by groups by classes."""
        parts = [
            self.values * self.counts,
            self.counts,
            self.soft_values * self.soft_counts,
            self.soft_counts,
        ]
        with torch.autocast(member.device.type, enabled=False):
            return member.to(self.values).T @ torch.stack(parts)


@dataclass(frozen=True)
class Rate:
    """What `lagopt.rates` makes. Give it to `at_most` or `at_least`, or call it for its value on an output.

    Attributes:
        cells: From an output, and whether to check it, which waits for the device.
        group: From an output to each row's group.
        range: That of a value which is not just 0 or 1.
        across: How the groups' rates are compared, if they are.
        groups: How many there are, if that is stated.
    """

    cells: Callable[[Any, bool], Cells]
    group: Callable[[Any], Tensor] | None = None
    range: tuple[float, float] | None = None
    across: Across | None = None
    groups: int | None = None

    def __call__(self, output: Any, /) -> Measurement:
        cells, group = self.read(output, checked=False)
        ids = group.unique() if self.groups is None else torch.arange(self.groups, device=group.device)
        total, rows, soft_total, soft_rows = cells.sums(group[:, None] == ids)
        value, soft = total / rows, soft_total / soft_rows.clamp(min=1e-12)
        if self.across is None:
            return Measurement(value.squeeze(), soft.squeeze(), rows.detach().squeeze())
        return Measurement(self._compared(value).squeeze(-1), self._compared(soft).squeeze(-1))

    def read(self, output: object, *, checked: bool) -> tuple[Cells, Tensor]:
        """The cells, and each row's group as a whole number."""
        cells = self.cells(output, checked)
        if self.across is None or self.group is None:
            return cells, torch.zeros_like(cells.values[:, 0], dtype=torch.long)
        group = one_for_each_row(self.group(output), "group", len(cells.values))
        if checked and group.is_floating_point() and not (group.frac() == 0).all():
            raise ValueError("A group must be a whole number, and some rows have a fraction or NaN.")
        return cells, group.long()

    def _compared(self, rates: Tensor) -> Tensor:
        if self.across == "each_group":
            return rates
        return rates.amax(0) - rates.amin(0) if self.across == "gap" else rates.amin(0) / rates.amax(0)


def one_for_each_row(found: object, what: str, rows: int | None = None) -> Tensor:
    if not isinstance(found, Tensor):
        raise ValueError(f"The {what} must be a tensor of numbers, not a {type(found).__name__}.")
    if found.shape[1:] not in ((), (1,)) or not found.dim() or rows not in (None, len(found)):
        wanted = "each row" if rows is None else f"each of the {rows:,} rows"
        raise ValueError(f"The {what} has shape {tuple(found.shape)}, and must be one number for {wanted}.")
    return found.reshape(-1)
