"""The stochastic encoder q(z | x, u)."""

import math
from typing import cast

import torch
from torch import Tensor, nn

from lagopt import Objective, RandomStream

from ..._features.likelihood import Columns
from ..._features.task import Rows, Task
from ..._networks import Network, build
from ..._precision import without_autocast
from ..._terms.encoded import Encoded

BATCH_TO_JUDGE = 1024

_LEAST_STD, _MOST_LOG_STD = 1e-3, 3.0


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
        self.needs_sensitive = bool(needs_sensitive)
        self.n_groups = len(task.groups) if needs_sensitive else 0
        self.least_std = max(least_std, _LEAST_STD)
        self.gain = gain
        self.is_own_network = network is not None
        self.columns = Columns(task.schema)
        self.network = build(
            network, self.columns.n_inputs + self.n_groups, (128,), 2 * n_components, "encoder"
        )

    def forward(self, rows: Rows) -> Encoded:
        return _drawn(*self.law(rows), rows)

    @without_autocast()
    def law(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """The mean and log deviation of z. Never release them: the mean alone gives the groups away."""
        mean, log_std = (self.gain * self._outputs(rows)).chunk(2, dim=1)
        return mean, log_std.clamp(math.log(self.least_std), _MOST_LOG_STD)

    def _outputs(self, rows: Rows) -> Tensor:
        groups = [rows.membership()] if self.n_groups else []
        if self.is_own_network or torch.is_grad_enabled():
            return cast(Tensor, self.network(torch.cat([*self.columns.inputs(rows), *groups], dim=1)))
        # Looking up the first layer is several times faster, but for its gradient.
        first, activation, last = self.network.children()
        assert isinstance(first, nn.Linear)
        of_columns, of_groups = first.weight.T.contiguous().split([self.columns.n_inputs, self.n_groups])
        hidden = self.columns.times(rows, of_columns).add_(first.bias)
        return cast(Tensor, last(activation(hidden.addmm_(groups[0], of_groups) if groups else hidden)))


class NoisyEncoder(nn.Module):
    """An encoder whose z becomes sqrt(1 - t) z + sqrt(t) N(0, I), where t is the `noise_share`.

    That leaves the prior as it is, so it can only lower the rate, every leakage and every gap.
    """

    def __init__(self, encoder: Encoder, noise_share: float = 0.0) -> None:
        super().__init__()
        self.encoder, self.noise_share = encoder, noise_share
        self.training = encoder.training  # Or the solver would take the encoder for a frozen submodule.

    @classmethod
    def with_variance(cls, encoder: Encoder, variance: float) -> "NoisyEncoder":
        """`variance` is the ratio of the noise to what is left of z."""
        return cls(encoder, 1 - 1 / (1 + variance))

    @property
    def device(self) -> torch.device:
        return self.encoder.columns.scores.device

    def noisier(self, share: float) -> "NoisyEncoder":
        """The same encoder, with this share of what is left of z replaced by noise too."""
        return NoisyEncoder(self.encoder, self.noise_share + share * (1 - self.noise_share))

    def forward(self, rows: Rows) -> Encoded:
        return _drawn(*self.law(rows), rows)

    @without_autocast()
    def law(self, rows: Rows) -> tuple[Tensor, Tensor]:
        mean, log_std = self.encoder.law(rows)
        if not self.noise_share:
            return mean, log_std
        kept = 1 - self.noise_share
        return kept**0.5 * mean, 0.5 * (kept * (2 * log_std).exp() + self.noise_share).log()


def _drawn(mean: Tensor, log_std: Tensor, rows: Rows) -> Encoded:
    return Encoded(torch.addcmul(mean, log_std.exp(), torch.randn_like(mean)), mean, log_std, rows)


@torch.no_grad()
def outputs_of(encoder: nn.Module, rows: Rows) -> list[Encoded]:
    return [encoder(batch) for batch in rows.batches(BATCH_TO_JUDGE)]


@torch.no_grad()
def mean_over(term: Objective[Encoded], encoder: nn.Module, rows: Rows, seed: int) -> float:
    with RandomStream(seed, rows.group.device):
        total = sum(float(term(encoder(batch))) * len(batch) for batch in rows.batches(BATCH_TO_JUDGE))
    return total / len(rows)
