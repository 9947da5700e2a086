"""A linear model of the environment, which turns a reward's slope into a value for each action.

PPO learns of an action only from the noisy sum of the rewards that followed it. With the model

    state[t + 1] = A state[t] + B action[t] + c

the slope of a reward in the state says at once which action would have been better. That gradient has far
less noise, but it misleads if the model fits badly or is unstable. A state is all agents' observations.
"""

import torch
from torch import Tensor
from torch.nn import functional

from .._environments import Actor, EnvironmentRunner
from .._policy import Policy, actor_of
from .features import features_of

_RANDOM_SHARE = 0.25
_DISCOUNT, _DOUBLINGS = 0.9, 4
_MOST_UNEXPLAINED = 0.15  # The share of a feature's changes, on average.
_MOST_GROWTH = 1.04  # The spectral radius of A.
_MOST_FEATURES = 512  # The cost grows with their square.


class LinearDynamics:
    def __init__(self, transition: Tensor, control: Tensor) -> None:
        self._control = _DISCOUNT * control
        self._powers = [torch.matrix_power(_DISCOUNT * transition, 2**each) for each in range(_DOUBLINGS)]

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


def fit_dynamics(runner: EnvironmentRunner, policy: Policy, episodes: int) -> LinearDynamics | None:
    """By ridge regression on these many episodes. None if no stable linear model fits."""
    states, actions = (sum(space.width for space in part.values()) for part in runner.spaces)
    if states + actions > _MOST_FEATURES:
        return None
    played = runner.play([_exploring(runner, policy)], episodes)
    features = features_of(policy, played.observations, played.actions, axes=2)
    state, action = (torch.cat(list(part.values()), 2).double() for part in features)
    complete = played.acting.all(2)
    inputs, changes = (
        each[complete] - each[complete].mean(0)
        for each in (torch.cat([state[:, :-1], action], 2), state.diff(dim=1))
    )
    gram = inputs.T @ inputs + torch.eye(states + actions, dtype=torch.float64)
    weights = torch.linalg.solve(gram, inputs.T @ changes)
    transition = torch.eye(states, dtype=torch.float64) + weights[:states].T
    # A feature that never changes gives 0 / 0, and does not count.
    unexplained = ((changes - inputs @ weights).square().sum(0) / changes.square().sum(0)).nanmean()
    if unexplained <= _MOST_UNEXPLAINED and torch.linalg.eigvals(transition).abs().max() <= _MOST_GROWTH:
        return LinearDynamics(transition.float(), weights[states:].T.float())
    return None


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
