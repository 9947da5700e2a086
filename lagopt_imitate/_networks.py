"""The networks that policies, critics and discriminators are made of."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, Normal

from ._environments import BoxSpace, DiscreteSpace, MultiDiscreteSpace, Space
from ._environments.spaces import Leaf, join, leaf_spaces, split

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
        """One-hot features are left as they are."""
        for (leaf, columns), part in zip(_columns(self.space), split(values, self.space), strict=True):
            if isinstance(leaf, BoxSpace):
                spread, centre = torch.std_mean(leaf.features(part), 0, correction=0)
                self.centre[columns] = centre
                self.spread[columns] = torch.where(spread > 1e-6 * centre.abs(), spread, 1.0)

    def forward(self, values: Tensor) -> Tensor:
        features = (self.space.features(values) - self.centre) / self.spread
        return features.to(torch.promote_types(self.centre.dtype, torch.float32))


class AgentPolicy(nn.Module):
    """One agent's policy: a softmax over each choice, or a Gaussian whose samples are clipped later.

    The parts of an action are drawn independently, given the observation.
    """

    def __init__(self, observations: Space, actions: Space, width: int) -> None:
        super().__init__()
        self.observations, self.actions = Standardiser(observations), Standardiser(actions)
        self.network = mlp(observations.width, actions.width, width)
        log_std = nn.Parameter(torch.zeros(actions.width, dtype=torch.float32))
        self._leaves = _columns(actions)
        self.log_std = log_std if any(isinstance(leaf, BoxSpace) for leaf, _ in self._leaves) else None

    def observation_features(self, observations: Tensor) -> Tensor:
        features: Tensor = self.observations(observations)
        return features.clamp(-_FEATURE_CLIP, _FEATURE_CLIP)

    def action_features(self, actions: Tensor) -> Tensor:
        """The features of actions after clipping, as the environment got them."""
        features: Tensor = self.actions(self.actions.space.clip(actions))
        return features

    def log_probability(self, features: Tensor, actions: Tensor) -> Tensor:
        output, terms = self.network(features), []
        for (leaf, columns), part in zip(self._leaves, split(actions, self.actions.space), strict=True):
            if isinstance(leaf, BoxSpace):
                centred = leaf.features(part) - self.actions.centre[columns]
                coded = (centred / self.actions.spread[columns]).to(output.dtype)
            else:
                coded = part.long() - _start(leaf, part.device)
            terms.append(self._distribution(output, leaf, columns).log_prob(coded))
        found: Tensor = sum(terms[1:], terms[0])
        return found

    def sample(self, observations: Tensor, greedy: bool = False) -> Tensor:
        output, parts = self.network(self.observation_features(observations)), []
        for leaf, columns in self._leaves:
            distribution = self._distribution(output, leaf, columns)
            drawn = distribution.mode if greedy else distribution.sample()
            if isinstance(leaf, BoxSpace):
                scaled = self.actions.centre[columns] + self.actions.spread[columns] * drawn
                parts.append(scaled.reshape(*drawn.shape[:-1], *leaf.shape))
            else:
                parts.append(drawn + _start(leaf, drawn.device))
        return join(parts, self.actions.space)

    def _distribution(self, output: Tensor, leaf: Leaf, columns: slice) -> Distribution:
        output = output[..., columns]
        if isinstance(leaf, DiscreteSpace):
            return Categorical(logits=output, validate_args=False)
        if isinstance(leaf, MultiDiscreteSpace):
            choices = Categorical(logits=_padded_logits(output, leaf), validate_args=False)
            return Independent(choices, len(leaf.shape), validate_args=False)
        assert self.log_std is not None
        std = self.log_std[columns].clamp(min=_MIN_LOG_STD).exp()
        return Independent(Normal(output, std, validate_args=False), 1, validate_args=False)


def _columns(space: Space) -> list[tuple[Leaf, slice]]:
    """Each leaf, and its place among the features."""
    leaves = leaf_spaces(space)
    ends = accumulate(leaf.width for leaf in leaves)
    return [(leaf, slice(end - leaf.width, end)) for leaf, end in zip(leaves, ends, strict=True)]


def _start(leaf: DiscreteSpace | MultiDiscreteSpace, device: torch.device) -> Tensor | int:
    return leaf.start if isinstance(leaf, DiscreteSpace) else leaf.ranges(device)[1]


def _padded_logits(output: Tensor, leaf: MultiDiscreteSpace) -> Tensor:
    """A row of logits for each choice, filled up to the longest with ones that are never drawn."""
    counts, options = leaf.ranges(output.device)[0], torch.arange(max(leaf.counts), device=output.device)
    firsts = counts.flatten().cumsum(0).reshape(leaf.shape) - counts
    places = (firsts[..., None] + options).clamp(max=leaf.width - 1)
    return output[..., places].masked_fill(options >= counts[..., None], -torch.inf)
