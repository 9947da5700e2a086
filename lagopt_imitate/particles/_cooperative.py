"""Tasks in which all agents want the same."""

from collections.abc import Mapping
from itertools import permutations
from typing import ClassVar

import torch
from gymnasium.spaces import Discrete
from torch import Tensor
from torch.nn import functional

from .._environments import Step
from ._world import Disc, World, towards


class SpeakerListener(World):
    """The speaker sees which of three landmarks is the goal, and says one of three words. The listener moves.

    It is `mpe2.simple_speaker_listener_v4`. Both are paid minus the squared distance to the goal.
    """

    _AGENTS: ClassVar = {"speaker_0": Disc(), "listener_0": Disc(push=5.0)}
    _LANDMARKS: ClassVar = [Disc()] * 3

    def __init__(self) -> None:
        super().__init__()
        self.action_spaces["speaker_0"] = Discrete(3)

    def step(self, actions: Mapping[str, Tensor], /) -> Step:
        """The speaker's action is a word, which the listener hears at the next step."""
        self._heard = functional.one_hot(actions["speaker_0"], 3)
        return super().step(actions)

    def expert(self, observations: Mapping[str, Tensor], /) -> dict[str, Tensor]:
        """The speaker names the goal. The listener heads for it, and until then for the landmarks' middle."""
        velocity, landmarks, heard = observations["listener_0"].split([2, 6, 3], 1)
        belief = heard + (1 - heard.sum(1, keepdim=True)) / 3
        target = (belief[..., None] * landmarks.unflatten(1, (3, 2))).sum(1)
        return {"speaker_0": observations["speaker_0"].argmax(1), "listener_0": towards(target, velocity)}

    def _begin(self, episodes: int) -> None:
        super()._begin(episodes)
        self._heard = torch.zeros(episodes, 3)

    def _seen_by(self, agent: int) -> list[Tensor]:
        if agent == 0:
            return [0.15 + 0.5 * functional.one_hot(self._goal, 3).float()]
        return [self._velocity[:, agent], self._landmarks_from(agent), self._heard]

    def _rewards(self, touching: Tensor) -> Tensor:
        return -self._goal_from(1).square().sum(1, keepdim=True).expand(-1, 2)


class Spread(World):
    """Three agents cover three landmarks, and should not collide. It is `mpe2.simple_spread_v4`."""

    _AGENTS: ClassVar = {f"agent_{index}": Disc(0.15, solid=True, push=5.0) for index in range(3)}
    _LANDMARKS: ClassVar = [Disc()] * 3

    def expert(self, observations: Mapping[str, Tensor], /) -> dict[str, Tensor]:
        """Each heads for its landmark in the matching of least squared distance, and ignores collisions."""
        matchings, actions = torch.tensor(list(permutations(range(3)))), {}
        for agent, seen in observations.items():
            landmarks, others = seen[:, 4:10].unflatten(1, (3, 2)), seen[:, 10:14].unflatten(1, (2, 2))
            places = functional.pad(others, (0, 0, 1, 0))
            best = (landmarks[:, matchings] - places[:, None]).square().sum((2, 3)).argmin(1)
            actions[agent] = towards(landmarks[torch.arange(len(seen)), matchings[best, 0]], seen[:, :2])
        return actions

    def _seen_by(self, agent: int) -> list[Tensor]:
        own, silence = [self._velocity[:, agent], self._position[:, agent]], torch.zeros(len(self._goal), 4)
        return [*own, self._landmarks_from(agent), self._others_from(agent), silence]

    def _rewards(self, touching: Tensor) -> Tensor:
        distances = (self._position[:, :3, None] - self._position[:, None, 3:]).norm(dim=3)
        involved = sum(functional.one_hot(side, 3) for side in self._pairs)
        collisions = (touching[..., None] * involved).sum(1)
        rewards: Tensor = -(distances.amin(1).sum(1, keepdim=True) + collisions) / 2
        return rewards
