"""The margin for sampling error that training leaves, so that the last verdict is likely to pass."""

import math

import torch
from scipy.special import ndtri
from torch import Tensor

from .._layout import Layout, or_else
from .._rates import widening_of

_CHANCE_TO_PASS = 0.95
_MOST_SHARE = 0.8


class SamplingMargin:
    """With no test rows, it is the validation interval's. With them, and r validation rows for each:

        margin = half-width * (widening * sqrt(r) + sqrt(1 + r) * z(0.95) / z(confidence))

    The first part is the test rows' own interval, and the second how far their figure may fall from the
    validation rows'. It takes at most 80% of the way to a term's `ideal`, where a model is seldom of use.
    """

    def __init__(
        self, layout: Layout, confidence: float | None, validation_per_test_row: float | None
    ) -> None:
        self._layout, self._factor = layout, None
        if confidence is not None and (r := validation_per_test_row) is not None:
            rates = layout.rates
            widening = layout.spread(
                [widening_of(rates[name], confidence) if name in rates else 1.0 for name in layout.slices]
            )
            self._factor = widening * math.sqrt(r) + math.sqrt(1 + r) * float(
                ndtri(_CHANCE_TO_PASS) / ndtri(confidence)
            )
        self._most = -_MOST_SHARE * layout.violation(or_else(layout.ideal, -layout.sign * torch.inf))

    def of(self, values: Tensor, offsets: Tensor) -> Tensor:
        """What to add to each value."""
        layout = self._layout
        margin = (layout.bounds(values, offsets) - values).masked_fill(~values.isfinite(), 0.0)
        if self._factor is None:
            return margin
        wider = layout.sign * torch.minimum(self._factor * margin.abs(), self._most.relu())
        return torch.where(layout.equality, margin, wider)
