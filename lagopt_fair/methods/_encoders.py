"""Two encoders that are not Gaussian. Neither has a rate, so both give a `log_std` of minus infinity."""

import torch
from torch import Tensor, nn

from .._features.task import Rows, Task
from .._forms.gaussian.encoder import Encoder
from .._networks import Network, one_hot
from .._terms.encoded import Encoded

_TEMPERATURE = 0.5


class DeterministicEncoder(Encoder):
    """z is a function of the row and its group, with no noise."""

    def __init__(
        self,
        task: Task,
        n_components: int = 10,
        network: Network | None = None,
        *,
        needs_sensitive: bool = True,
        gain: float = 1.0,
    ) -> None:
        super().__init__(task, n_components, network, needs_sensitive=needs_sensitive, gain=gain)

    def law(self, rows: Rows) -> tuple[Tensor, Tensor]:
        mean, log_std = super().law(rows)
        return mean, torch.full_like(log_std, -torch.inf)


class PrototypeEncoder(Encoder):
    """z is one prototype v_k, one-hot, drawn with chance softmax(-sum_i alpha_i (x_i - v_ki) ** 2).

    The output's `mean` holds these chances. In training the draw is softened, so that it has a gradient.
    """

    def __init__(self, task: Task, n_components: int = 10) -> None:
        super().__init__(task, n_components, _Nearness)

    def forward(self, rows: Rows) -> Encoded:
        return self.choose(super().forward(rows))

    def choose(self, nearness: Encoded) -> Encoded:
        """Draw by the Gumbel-max trick, from the normal noise that a release keeps fixed for each row."""
        noise = (nearness.z - nearness.mean).detach()
        scores = nearness.mean - (-torch.special.log_ndtr(noise)).log()
        if self.training:
            z = (scores / _TEMPERATURE).softmax(1)
        else:
            z = one_hot(scores.argmax(1), self.n_components)
        return Encoded(z, nearness.mean.softmax(1), torch.full_like(z, -torch.inf), nearness.rows)


class _Nearness(nn.Module):
    """An `Encoder`'s network: minus the distance to each prototype, then log deviations of 0."""

    def __init__(self, n_inputs: int, n_outputs: int) -> None:
        super().__init__()
        self.prototypes = nn.Parameter(0.1 * torch.randn(n_outputs // 2, n_inputs, dtype=torch.float32))
        self.log_alpha = nn.Parameter(torch.zeros(n_inputs, dtype=torch.float32))

    def forward(self, inputs: Tensor) -> Tensor:
        weighted = self.prototypes * self.log_alpha.exp()
        # The square of the inputs is the same for all prototypes, so the softmax does not need it.
        nearness = 2 * inputs @ weighted.T - (weighted * self.prototypes).sum(1)
        return torch.cat([nearness, torch.zeros_like(nearness)], dim=1)
