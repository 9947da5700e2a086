"""The raw table against z, as a vendor's model would use each, over all selection rates."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from ..._evidence.downstream import Comparison, Predictions, Versions, predict
from ..._features.label import Label
from ..._table.sample import TableSample
from ..fitted import Fitted
from .charts import Chart, chart
from .selection import FOUR_FIFTHS, Disparity, Floats, Numbers, Selection, rates_without_ties
from .versions import both_versions

_PLOTTED_RATES = np.arange(1, 100) / 100
_USUAL_RATES = (0.1, 0.5)
_MOST_DOTS = 32


class Cut(NamedTuple):
    """A selection rate that the tables show. `place` is its index among all the rates."""

    place: int
    rate: float
    is_base_rate: bool

    @property
    def percent(self) -> str:
        return f"{self.rate:.1%}" if self.is_base_rate else f"{self.rate:.0%}"


class Fairness(NamedTuple):
    """For one set of groups. Each pair is the raw table's, then z's.

    Attributes:
        worst_cut: Of the rates in the tables, the one at which z has its lowest ratio.
        worst_group: The group that z then selects least.
    """

    sizes: list[int]
    is_compared: list[bool]
    rates: tuple[Floats, Floats]
    ratios: tuple[Floats, Floats]
    disparity: tuple[Disparity, Disparity]
    by_lot: Floats
    worst_cut: Cut
    worst_group: int
    ratio_chart: Chart | None
    gap_chart: Chart | None


@dataclass(frozen=True)
class Curves:
    """Who is selected on the raw table and on z.

    Attributes:
        dots: The rates at which z has no tie to break, if it gives few distinct scores.
        base_rate: The share of rows that are of the positive class.
    """

    rates: Floats
    raw: Selection
    z: Selection
    cuts: list[Cut]
    dots: Floats
    distinct_scores: int
    base_rate: float

    @classmethod
    def of(cls, predictions: Predictions, rows: Versions, positive: int, n_groups: int) -> "Curves":
        is_positive = (rows.target == positive).numpy()
        raw, z = (logits[:, positive].double().numpy() for logits in (predictions.raw, predictions.z))
        base_rate, whole = float(is_positive.mean()), rates_without_ties(z)
        dots = whole if len(whole) < _MOST_DOTS else whole[:0]
        shown = [rate for rate in _USUAL_RATES if abs(rate - base_rate) >= 0.005]
        shown = sorted([*shown, base_rate] if 0 < base_rate < 1 else shown)
        rates = np.unique(np.concatenate([_PLOTTED_RATES, shown, dots]))
        cuts = [Cut(int(np.searchsorted(rates, rate)), rate, rate == base_rate) for rate in shown]
        on_raw, on_z = (Selection.of(s, rows.group.numpy(), is_positive, n_groups, rates) for s in (raw, z))
        return cls(rates, on_raw, on_z, cuts, dots, len(whole) + 1, base_rate)

    def precision_chart(self) -> Chart | None:
        raw, z = self.raw.precision(), self.z.precision()
        return chart(self.rates, raw, z, dots=self.dots, reference=self.base_rate)

    def recall_chart(self) -> Chart | None:
        return chart(self.rates, self.raw.recall(), self.z.recall(), dots=self.dots, reference=self.rates)

    def fairness(self, coarser: Numbers) -> Fairness:
        raw, z = self.raw.merged(coarser), self.z.merged(coarser)
        of_raw, of_z, by_lot = raw.disparity(), z.disparity(), z.ratio_by_lot(self.rates)
        worst = min(self.cuts, key=lambda cut: round(of_z.ratio[cut.place], 8))
        return Fairness(
            sizes=z.sizes.astype(int).tolist(),
            is_compared=z.is_compared.tolist(),
            rates=(raw.group_rates(), z.group_rates()),
            ratios=(raw.impact_ratios(), z.impact_ratios()),
            disparity=(of_raw, of_z),
            by_lot=by_lot,
            worst_cut=worst,
            worst_group=int(np.where(z.is_compared, z.group_rates()[worst.place], np.inf).argmin()),
            ratio_chart=chart(
                self.rates, of_raw.ratio, of_z.ratio, dots=self.dots, reference=FOUR_FIFTHS, band_from=by_lot
            ),
            gap_chart=chart(self.rates, of_raw.gap, of_z.gap, dots=self.dots),
        )


class Downstream(NamedTuple):
    """With no label the model guesses the group, and there are no `curves`."""

    scores: Comparison
    rows: int
    curves: Curves | None


def downstream(fitted: Fitted, sample: TableSample, label: Label | None) -> Downstream:
    if fitted.training_rows is None:
        raise ValueError(
            "A stored encoder does not know which rows it trained on. Write the report right after fit."
        )
    rows = both_versions(fitted, sample.kept, label)
    trained = torch.isin(torch.arange(len(sample.kept)), torch.tensor(fitted.training_rows))
    n_groups = len(fitted.task.groups)
    sizes = rows.group[trained].bincount(minlength=n_groups).tolist()
    if sample.n_rows != fitted.rows or sizes != fitted.group_rows["training"]:
        raise ValueError("X must be the table that the encoder was fitted on, with its rows in that order.")
    scoring, positive = rows[~trained], 0 if label is None else label.positive
    predictions = predict(rows[trained], scoring, positive, fitted.seed)
    curves = None if label is None else Curves.of(predictions, scoring, positive, n_groups)
    return Downstream(predictions.scored(scoring, positive), len(scoring.group), curves)
