"""The networks that policies, critics and discriminators are made of."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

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


def mlp(inputs: int, outputs: int, width: int, depth: int = 2) -> nn.Sequential:
    linear = partial(nn.Linear, dtype=torch.float32)
    last = linear(width, outputs)
    with torch.no_grad():
        last.weight.mul_(0.1)
        last.bias.zero_()
    sizes = pairwise([inputs, *[width] * depth])
    return nn.Sequential(*(layer for size in sizes for layer in (linear(*size), nn.ReLU())), last)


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


class Assessment(NamedTuple):
    """Some actions under a policy. `expected` is the mean of its actions' features.

    `entropy` is that of the discrete parts alone. An entropy bonus would keep a Gaussian too wide.
    """

    log_probability: Tensor
    entropy: Tensor
    expected: Tensor


class AgentPolicy(nn.Module):
    """The policy of some agents with the same spaces: a softmax over each choice, or a Gaussian.

    They share all weights but the first layer's bias and a Gaussian's spread, so that each can still play a
    role of its own. Values have an axis of agents before the space's own, and `members` gives those agents'
    numbers. The parts of an action are drawn independently. A Gaussian's samples are clipped later.
    """

    def __init__(self, observations: Space, actions: Space, width: int, depth: int, agents: int) -> None:
        super().__init__()
        self.observations, self.actions = Standardiser(observations), Standardiser(actions)
        self.network = mlp(observations.width, actions.width, width, depth)
        self.roles = nn.Parameter(torch.zeros(agents, width, dtype=torch.float32)) if agents > 1 else None
        log_std = nn.Parameter(torch.zeros(agents, actions.width, dtype=torch.float32).squeeze(0))
        self._leaves = _columns(actions)
        self.log_std = log_std if any(isinstance(leaf, BoxSpace) for leaf, _ in self._leaves) else None

    def observation_features(self, observations: Tensor) -> Tensor:
        features: Tensor = self.observations(observations)
        return features.clamp(-_FEATURE_CLIP, _FEATURE_CLIP)

    def action_features(self, actions: Tensor) -> Tensor:
        """The features of actions after clipping, as the environment got them."""
        features: Tensor = self.actions(self.actions.space.clip(actions))
        return features

    def log_probability(self, features: Tensor, actions: Tensor, members: list[int]) -> Tensor:
        return self._log_probability(self._distributions(features, members), actions)

    def assess(self, features: Tensor, actions: Tensor, members: list[int]) -> Assessment:
        distributions, expected = self._distributions(features, members), []
        entropy = features.new_zeros(features.shape[:-1])
        for (leaf, columns), each in zip(self._leaves, distributions, strict=True):
            if not isinstance(leaf, BoxSpace):
                entropy = entropy + each.entropy()
            if isinstance(leaf, BoxSpace):
                clipped = leaf.features(leaf.clip(self._unscaled(each.mean, leaf, columns)))
                expected.append((clipped - self.actions.centre[columns]) / self.actions.spread[columns])
            elif isinstance(leaf, DiscreteSpace):
                expected.append(each.probs)  # type: ignore[attr-defined]
            else:
                expected.append(each.base_dist.probs[..., ~_padding(leaf, features.device)])  # type: ignore[attr-defined]
        return Assessment(self._log_probability(distributions, actions), entropy, torch.cat(expected, -1))

    def sample(self, observations: Tensor, members: list[int], greedy: bool = False) -> Tensor:
        distributions, parts = self._distributions(self.observation_features(observations), members), []
        for (leaf, columns), each in zip(self._leaves, distributions, strict=True):
            drawn = each.mode if greedy else each.sample()
            if isinstance(leaf, BoxSpace):
                parts.append(self._unscaled(drawn, leaf, columns))
            else:
                parts.append(drawn + _start(leaf, drawn.device))
        return join(parts, self.actions.space)

    def _unscaled(self, coded: Tensor, leaf: BoxSpace, columns: slice) -> Tensor:
        scaled = self.actions.centre[columns] + self.actions.spread[columns] * coded
        return scaled.reshape(*coded.shape[:-1], *leaf.shape)

    def _log_probability(self, distributions: list[Distribution], actions: Tensor) -> Tensor:
        terms, parts = [], split(actions, self.actions.space)
        for (leaf, columns), each, part in zip(self._leaves, distributions, parts, strict=True):
            if isinstance(leaf, BoxSpace):
                centred = leaf.features(part) - self.actions.centre[columns]
                coded = (centred / self.actions.spread[columns]).to(each.mean.dtype)
            else:
                coded = part.long() - _start(leaf, part.device)
            terms.append(each.log_prob(coded))
        found: Tensor = sum(terms[1:], terms[0])
        return found

    def _distributions(self, features: Tensor, members: list[int]) -> list[Distribution]:
        first, *rest = self.network
        output = first(features) if self.roles is None else first(features) + self.roles[members]
        for layer in rest:
            output = layer(output)
        return [self._distribution(output, leaf, columns, members) for leaf, columns in self._leaves]

    def _distribution(self, output: Tensor, leaf: Leaf, columns: slice, members: list[int]) -> Distribution:
        output = output[..., columns]
        if isinstance(leaf, DiscreteSpace):
            return Categorical(logits=output, validate_args=False)
        if isinstance(leaf, MultiDiscreteSpace):
            choices = Categorical(logits=_padded_logits(output, leaf), validate_args=False)
            return Independent(choices, len(leaf.shape), validate_args=False)
        assert self.log_std is not None
        log_std = self.log_std if self.roles is None else self.log_std[members]
        std = log_std[..., columns].clamp(min=_MIN_LOG_STD).exp()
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
    return output[..., places].masked_fill(_padding(leaf, output.device), -torch.inf)


def _padding(leaf: MultiDiscreteSpace, device: torch.device) -> Tensor:
    return torch.arange(max(leaf.counts), device=device) >= leaf.ranges(device)[0][..., None]
