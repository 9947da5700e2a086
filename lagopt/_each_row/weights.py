"""How one multiplier is shared out among the rows."""

from collections.abc import Mapping

import torch
from torch import Tensor

_INTEGRAL, _PROPORTIONAL = 0.3, 3.0
_LARGEST_ERROR = 4.0
_LEAST_WEIGHT = 1e-3
_LEAST_FORGETTING = 0.02
_MARGIN, _MOST_MARGIN = 2.0, 0.15
_TINY = 1e-18


class RowWeights:
    """A weight w for each row, with a mean of about 1. A step moves its rows' weights by their violations v:

        error  = clamp((v - level) / size, -4, 4)
        w     <- max(0, w / mean(w) ** 0.3 + 0.3 * error)
        pull   = max(0, w + 3 * error)                      the row's weight in the model's gradient
        margin = min(2 * size, 0.15 * mean |v|)             how far the worst row may lie above the level

    level and size are the means of v and of |v - level| over the latest rows, weighted by w + 0.001. So
    weight goes to the worst rows, whatever the units. It moves by steps, as factors would heap all of it on a
    few rows. A row is seen only once a pass, so `pull` answers its error at once.

    No method waits for the device, and `pull` and `update` touch only the given rows. All state changes in
    place, as a captured step needs.
    """

    def __init__(self, start: Tensor) -> None:
        self.values, self._mean = start, start.mean()
        self._recent, self._deviation = start.new_zeros(4), start.new_zeros(())
        self._level, self._size, self.margin = map(start.new_tensor, (0.0, torch.inf, 0.0))

    def pull(self, weights: Tensor, violation: Tensor) -> Tensor:
        return weights.add(self._error(violation), alpha=_PROPORTIONAL).relu_()

    def update(self, index: Tensor, violation: Tensor) -> None:
        """A row whose violation is NaN sits out. One that comes twice moves once, by the larger."""
        index, order = index.sort(stable=True)
        violation, old = violation[order], self.values[index]
        counts, violation = ~violation.isnan(), violation.nan_to_num(0.0)
        self._follow(old, violation, counts)
        moved = (old / (self._mean.relu() + _TINY) ** _INTEGRAL).add_(self._error(violation), alpha=_INTEGRAL)
        new = torch.where(counts, moved.relu_(), old)
        self.values.scatter_reduce_(0, index, new, "amax", include_self=False)
        is_first = index.diff(prepend=index[:1] - 1) > 0
        self._mean += ((self.values[index] - old) * is_first).sum() / len(self.values)

    def _error(self, violation: Tensor) -> Tensor:
        return ((violation - self._level) / self._size).clamp_(-_LARGEST_ERROR, _LARGEST_ERROR)

    def _follow(self, old: Tensor, violation: Tensor, counts: Tensor) -> None:
        """The running means look back one pass, or 50 steps if that is less."""
        forgetting = min(1.0, max(_LEAST_FORGETTING, len(old) / len(self.values)))
        counts = counts.to(old.dtype)
        rate, weights = forgetting * counts.max(), (old + _LEAST_WEIGHT) * counts
        means = torch.stack([counts, weights, weights * violation, violation.abs()]).mean(1)
        self._recent.lerp_(means, rate)
        count, weight, total, distance = self._recent.unbind()
        has_begun = count > 0
        self._level.copy_(torch.where(has_begun, total / weight, 0.0))
        self._deviation.lerp_((weights * (violation - self._level).abs()).mean(), rate)
        self._size.copy_(torch.where(has_begun, self._deviation / weight + _TINY, torch.inf))
        self.margin.copy_(torch.minimum(_MARGIN * self._size, _MOST_MARGIN * distance / (count + _TINY)))

    def state(self) -> dict[str, Tensor]:
        return {key.lstrip("_"): each for key, each in vars(self).items()}

    def load(self, state: Mapping[str, Tensor], like: Tensor) -> None:
        """Takes copies, of this device and type."""
        with torch.inference_mode(False):
            vars(self).update({key: state[key.lstrip("_")].to(like, copy=True) for key in vars(self)})
