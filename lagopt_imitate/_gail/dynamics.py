"""A linear model of the environment, which turns a reward's slope into a value for each action.

PPO learns of an action only from the noisy sum of the rewards that followed it. With the model

    state[t + 1] = A state[t] + B action[t] + c

the slope of a reward in the state says at once which action would have been better. That gradient is biased
where the model is wrong, and has far less noise. Here a state is all agents' observation features.
"""

import torch
from torch import Tensor
from torch.nn import functional

from .._environments import Actor, EnvironmentRunner
from .._policy import Policy, actor_of
from .features import features_of

_RANDOM_SHARE = 0.25
_DISCOUNT, _DOUBLINGS = 0.9, 4
_MOST_FEATURES = 512  # The cost grows with their square.


class LinearDynamics:
    """Fitted once, by ridge regression. With too many features, it says that actions change nothing."""

    def __init__(self, runner: EnvironmentRunner, policy: Policy, episodes: int) -> None:
        states, actions = (sum(space.width for space in part.values()) for part in runner.spaces)
        self._powers: list[Tensor] = []
        self._control = torch.zeros(states, actions, dtype=torch.float32)
        if states + actions > _MOST_FEATURES:
            return
        played = runner.play([_exploring(runner, policy)], episodes)
        features = features_of(policy, played.observations, played.actions, axes=2)
        state, action = (torch.cat(list(part.values()), 2).double() for part in features)
        complete = played.acting.all(2)
        inputs = torch.cat([state[:, :-1], action], 2)[complete]
        inputs = inputs - inputs.mean(0)
        gram = inputs.T @ inputs + torch.eye(states + actions, dtype=torch.float64)
        change = torch.linalg.solve(gram, inputs.T @ state.diff(dim=1)[complete]).T.float()
        self._control = _DISCOUNT * change[:, states:]
        self._powers.append(_DISCOUNT * (torch.eye(states, dtype=torch.float32) + change[:, :states]))
        while len(self._powers) < _DOUBLINGS:
            self._powers.append(self._powers[-1] @ self._powers[-1])

    def accumulated(self, slopes: Tensor) -> Tensor:
        """From each reward's slope in its own state, the slope of the next 16 rewards' discounted sum.

        total[t] = slopes[t] + discount * total[t + 1] A
        """
        for doubling, power in enumerate(self._powers):
            later = slopes[..., 2**doubling :, :] @ power
            slopes = slopes + functional.pad(later, (0, 0, 0, slopes.shape[-2] - later.shape[-2]))
        return slopes

    def action_values(self, next_slopes: Tensor) -> Tensor:
        """A value's slope in the action features, from its slope in the state that they lead to."""
        return next_slopes @ self._control


def _exploring(runner: EnvironmentRunner, policy: Policy) -> Actor:
    """Some actions are random, or else their effect could not be told from that of the state."""
    actor = actor_of(policy, runner.agents)

    def act(observations: dict[str, Tensor]) -> dict[str, Tensor]:
        actions = dict(actor(observations))
        for agent, chosen in actions.items():
            replaced = torch.rand(len(chosen)) < _RANDOM_SHARE
            chosen[replaced] = runner.spaces.actions[agent].random(len(chosen))[replaced]
        return actions

    return act
