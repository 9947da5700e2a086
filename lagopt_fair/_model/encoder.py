"""The stochastic encoder q(z | x, u), and what the terms see of it."""

import math
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from .columns import Columns
from .networks import Network, build
from .precision import without_autocast
from .task import Rows, Task, no_label

_LEAST_STD, _MOST_LOG_STD = 1e-3, 3.0


@dataclass(frozen=True)
class Encoded:
    """One batch after the encoder: the argument of every fairness term.

    Attributes:
        z: A sample for each row, from the Gaussian of `mean` and `log_std`.
    """

    z: Tensor
    mean: Tensor
    log_std: Tensor
    rows: Rows

    @property
    def task(self) -> Task:
        return self.rows.task

    def labels(self, needed_by: str) -> Tensor:
        """`rows.label`, or an error for the user that names the term that needs it."""
        if self.rows.label is None:
            raise no_label(needed_by)
        return self.rows.label


def kl_from_prior(mean: Tensor, log_std: Tensor) -> Tensor:
    """KL(q(z | x, u), N(0, I)) of each row, in nats."""
    return (0.5 * (mean.square() + torch.expm1(2 * log_std)) - log_std).sum(1)


def mean_rate(output: Encoded) -> Tensor:
    return kl_from_prior(output.mean, output.log_std).mean()


class Encoder(nn.Module):
    """A diagonal Gaussian for each row.

    Args:
        network: From a row's inputs to `2 * n_components` numbers: the means, then the log deviations.
        needs_sensitive: Whether u is among the inputs. Seeing it is what lets an encoder undo it.
        least_std: A floor under every deviation.
        gain: Scales the network's outputs. Below 1, they stay calm under steps large enough for the decoder.
    """

    def __init__(
        self,
        task: Task,
        n_components: int = 10,
        network: Network | None = None,
        *,
        needs_sensitive: bool = True,
        least_std: float = 0.0,
        gain: float = 1.0,
    ) -> None:
        super().__init__()
        self.n_components = n_components
        self.n_groups = len(task.groups) if needs_sensitive else 0
        self.least_std = max(least_std, _LEAST_STD)
        self.gain = gain
        # The repair of last resort. With a share t, z becomes sqrt(1 - t) z + sqrt(t) N(0, I). That leaves
        # the prior as it is, so it can only lower the rate, every leakage and every gap.
        self.noise_share = 0.0
        self._is_own_network = network is not None
        self.columns = Columns(task.schema)
        self.network = build(
            network, self.columns.n_inputs + self.n_groups, (128,), 2 * n_components, "encoder"
        )

    def forward(self, rows: Rows) -> Encoded:
        mean, log_std = self.law(rows)
        return Encoded(torch.addcmul(mean, log_std.exp(), torch.randn_like(mean)), mean, log_std, rows)

    @without_autocast()
    def law(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """The mean and log deviation of z. Never release them: the mean alone gives the groups away."""
        mean, log_std = (self.gain * self._outputs(rows)).chunk(2, dim=1)
        log_std = log_std.clamp(math.log(self.least_std), _MOST_LOG_STD)
        if self.noise_share:
            kept = 1 - self.noise_share
            return kept**0.5 * mean, 0.5 * (kept * (2 * log_std).exp() + self.noise_share).log()
        return mean, log_std

    def _outputs(self, rows: Rows) -> Tensor:
        groups = [rows.membership()] if self.n_groups else []
        if self._is_own_network or torch.is_grad_enabled():
            return cast(Tensor, self.network(torch.cat([*self.columns.inputs(rows), *groups], dim=1)))
        # Looking up the first layer is several times faster, but for its gradient.
        first, activation, last = self.network.children()
        assert isinstance(first, nn.Linear)
        of_columns, of_groups = first.weight.T.contiguous().split([self.columns.n_inputs, self.n_groups])
        hidden = self.columns.times(rows, of_columns) + first.bias
        return cast(Tensor, last(activation(hidden.addmm_(groups[0], of_groups) if groups else hidden)))
