"""Observations and actions as the networks see them."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from .._policy import Policy, kinds_of


class Features(NamedTuple):
    """Each by agent, in the policy's order."""

    observations: dict[str, Tensor]
    actions: dict[str, Tensor]


def features_of(
    policy: Policy, observations: Mapping[str, Tensor], actions: Mapping[str, Tensor], axes: int
) -> Features:
    """The values have this many `axes` before their space's own."""
    found = Features({}, {})
    for kind in kinds_of(policy, policy.agents):
        found.observations.update(
            kind.unstack(kind.network.observation_features(kind.stack(observations, axes)), axes)
        )
        found.actions.update(kind.unstack(kind.network.action_features(kind.stack(actions, axes)), axes))
    return Features(*({agent: part[agent] for agent in policy.agents} for part in found))
