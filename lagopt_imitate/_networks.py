"""The networks that policies, critics and discriminators are made of."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, Normal

from ._environments import DiscreteSpace, Space

_FEATURE_CLIP = 10.0  # in standard deviations of the demonstrations
_MIN_LOG_STD = -4.0


@contextmanager
def for_training() -> Iterator[None]:
    """Undo the caller's `autocast`, `no_grad` and `inference_mode`. All training is on the CPU."""
    with torch.autocast("cpu", enabled=False), torch.inference_mode(False), torch.enable_grad():
        yield


def mlp(inputs: int, outputs: int, width: int) -> nn.Sequential:
    linear = partial(nn.Linear, dtype=torch.float32)
    last = linear(width, outputs)
    with torch.no_grad():
        last.weight.mul_(0.1)
        last.bias.zero_()
    return nn.Sequential(linear(inputs, width), nn.ReLU(), linear(width, width), nn.ReLU(), last)


class Standardiser(nn.Module):
    """A space's values as flat features, standardised by the demonstrations' mean and deviation."""

    centre: Tensor
    spread: Tensor

    def __init__(self, space: Space) -> None:
        super().__init__()
        self.space = space
        self.register_buffer("centre", torch.zeros(space.width, dtype=torch.float32))
        self.register_buffer("spread", torch.ones(space.width, dtype=torch.float32))

    def fit(self, values: Tensor) -> None:
        if not isinstance(self.space, DiscreteSpace):
            spread, centre = torch.std_mean(self.space.features(values), 0, correction=0)
            self.centre.copy_(centre)
            self.spread.copy_(torch.where(spread > 1e-6 * centre.abs(), spread, 1.0))

    def forward(self, values: Tensor) -> Tensor:
        return (self.space.features(values) - self.centre) / self.spread


class AgentPolicy(nn.Module):
    """One agent's policy: a softmax over discrete actions, or a Gaussian whose samples are clipped later."""

    def __init__(self, observations: Space, actions: Space, width: int) -> None:
        super().__init__()
        self.observations, self.actions = Standardiser(observations), Standardiser(actions)
        self.network = mlp(observations.width, actions.width, width)
        log_std = nn.Parameter(torch.zeros(actions.width, dtype=torch.float32))
        self.log_std = None if isinstance(actions, DiscreteSpace) else log_std

    def observation_features(self, observations: Tensor) -> Tensor:
        features: Tensor = self.observations(observations)
        return features.clamp(-_FEATURE_CLIP, _FEATURE_CLIP)

    def action_features(self, actions: Tensor) -> Tensor:
        """The features of actions after clipping, as the environment got them."""
        features: Tensor = self.actions(self.actions.space.clip(actions))
        return features

    def log_probability(self, features: Tensor, actions: Tensor) -> Tensor:
        space = self.actions.space
        coded = actions - space.start if isinstance(space, DiscreteSpace) else self.actions(actions)
        found: Tensor = self._distribution(features).log_prob(coded)
        return found

    def sample(self, observations: Tensor, greedy: bool = False) -> Tensor:
        distribution, space = self._distribution(self.observation_features(observations)), self.actions.space
        drawn = distribution.mode if greedy else distribution.sample()
        if isinstance(space, DiscreteSpace):
            return drawn + space.start
        return (self.actions.centre + self.actions.spread * drawn).reshape(*drawn.shape[:-1], *space.shape)

    def _distribution(self, features: Tensor) -> Distribution:
        output = self.network(features)
        if self.log_std is None:
            return Categorical(logits=output, validate_args=False)
        std = self.log_std.clamp(min=_MIN_LOG_STD).exp()
        return Independent(Normal(output, std, validate_args=False), 1, validate_args=False)
