"""What an environment that plays many episodes at once must have."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

from torch import Tensor

Actor = Callable[[dict[str, Tensor]], Mapping[str, Tensor]]


class Step(NamedTuple):
    """What a step led to. Every tensor is on the CPU, and has a row for each episode.

    Attributes:
        observations: By agent. At an episode's end, its last observation.
        rewards: A column for each agent. Only limits, `evaluate` and the comparison with the clone read them.
        terminated: For each agent, or one column for all: the task is over, and nothing could follow.
        truncated: Likewise: play was cut off, as by a time limit.
        costs: By name, one number for each episode.
    """

    observations: Mapping[str, Any]
    rewards: Tensor
    terminated: Tensor
    truncated: Tensor
    costs: Mapping[str, Tensor] = {}


@runtime_checkable
class BatchedEnvironment(Protocol):
    """Independent episodes side by side, which draw their randomness from torch's default generator.

    All are stepped until the last has ended. What an ended one returns is ignored. An agent's observations,
    and its actions, are a tensor with a row for each episode. For a `Dict` or `Tuple` space they are a dict
    or a tuple of such tensors.
    """

    @property
    def observation_spaces(self) -> Mapping[str, Any]:
        """By agent, a Gymnasium space. This order is that of the agents' columns."""

    @property
    def action_spaces(self) -> Mapping[str, Any]:
        """By agent, a Gymnasium space."""

    def reset(self, episodes: int, /) -> Mapping[str, Any]:
        """Begin this many episodes, or as many as fit, and return each agent's observations."""

    def step(self, actions: Mapping[str, Any], /) -> Step:
        """Let every agent act once in every episode."""
