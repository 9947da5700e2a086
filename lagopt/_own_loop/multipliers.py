"""The multipliers of a loop: the calls of one step are pooled, and make one update."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from .._lagrangian import Adversaries, DualUpdate, SettlingPI, StepPlan, read_without_waiting, rows_of
from .._layout import Layout
from .._multiplier import Multiplier
from .._processes import Communicator
from .._protocols import Measurement
from .margin import Margin


class Multipliers:
    """No method but `metrics` waits for the device.

    Attributes:
        pooled: For each entry, the sums over this step's calls of: weight * value, weight, the output's
            rows, and whether the call was not finite. The weight is the stated rows, or else 1.
    """

    def __init__(
        self,
        layout: Layout,
        settings: Mapping[str, Multiplier],
        adversaries: Adversaries,
        ranks: Communicator,
    ) -> None:
        self.layout, self._ranks = layout, ranks
        self.update = DualUpdate(layout, settings, SettlingPI(), adversaries, ranks, alternating=False)
        self.margin = Margin(layout)
        self.pooled: Tensor | None = None
        self._values = torch.full_like(layout.limit, torch.nan)

    def loss(
        self, objective: Tensor, found: Sequence[Measurement], rows: int, *, counts: bool, is_local: bool
    ) -> Tensor:
        """`rows` are the output's. If the call `counts`, its values go into the next step.

        `is_local` says whether any constraint was measured on this rank's rows alone.
        """
        layout, ranks = self.layout, self._ranks
        reading = read_without_waiting(layout, objective, found)
        values, seen = reading.values, reading.seen
        weight = torch.where(seen, rows_of(layout, found, 1), 0.0)
        if counts and is_local and ranks.count > 1:
            # DistributedDataParallel weighs the ranks alike, and a mean over all rows weighs them by rows.
            share = torch.where(seen, ranks.count * weight / ranks.add_up(weight.clone()), 0.0)
            reading = reading._replace(surrogates=reading.surrogates * share)
        loss = self.update.loss(reading, self.update.violation_of(values, seen, torch.zeros_like(values)))
        if counts:
            self.update.keep_rates()
            total = torch.where(seen, weight * values, 0.0)
            failed = ~(loss.detach().isfinite() & total.isfinite().all())
            size = torch.full_like(total, rows) if rows > 1 else weight.clamp(min=1)
            sums = torch.stack([total, weight, size, failed.expand_as(total)])
            self.pooled = sums if self.pooled is None else self.pooled + sums
        return loss

    @torch.no_grad()
    def step(self) -> Tensor:
        """Returns whether every call was finite, on all ranks. If not, nothing has changed."""
        assert self.pooled is not None
        total, weight, rows, failed = self._ranks.add_up(self.pooled)
        self.pooled = None
        usable: Tensor = failed.sum() == 0
        values, seen = total / weight, (weight > 0) & usable
        self._values.copy_(torch.where(seen, values, self._values))
        values = self.margin.without_spikes(values)
        self.margin.add(values, seen, rows)

        plan = StepPlan(self.margin.amount(), lr_factor=1.0)
        before = [(each, each.clone()) for each in self.update.ascent.state().values()]
        self.update.ascend(self.update.violation_of(values, seen, plan.tightening), seen, plan)
        for tensor, earlier in before:
            tensor.copy_(torch.where(usable, tensor, earlier))
        return usable

    def metrics(self) -> dict[str, float]:
        return self.layout.history_row(self._values, self.update.multipliers, self._values.isnan())

    def state_dict(self) -> dict[str, Tensor]:
        """Each tensor is cut into its constraints, in their shapes."""
        return {
            f"{name}.{key}": flat[where].reshape(self.layout.shapes[name]).clone()
            for name, where in self.layout.slices.items()
            for key, flat in self._state().items()
        }

    @torch.no_grad()
    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        for key, flat in self._state().items():
            for name, where in self.layout.slices.items():
                flat[where].copy_(state[f"{name}.{key}"].reshape(-1))

    def _state(self) -> dict[str, Tensor]:
        return {**self.update.ascent.state(), **self.margin.state(), "value": self._values}
