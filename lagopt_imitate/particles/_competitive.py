"""Tasks with two sides."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from ._world import MOVES, Disc, World, towards


class KeepAway(World):
    """An agent seeks one of two landmarks. An adversary, who is not told which, tries to take its place.

    It is `mpe2.simple_push_v3`.
    """

    _AGENTS: ClassVar = dict.fromkeys(("adversary_0", "agent_0"), Disc(solid=True, push=5.0))
    _LANDMARKS: ClassVar = [Disc()] * 2

    def expert(self, observations: Mapping[str, Tensor], /) -> dict[str, Tensor]:
        """The agent heads for its goal, and the adversary for the landmark that is nearest to the agent."""
        velocity, landmarks, agent = observations["adversary_0"].split([2, 4, 2], 1)
        landmarks, own = landmarks.unflatten(1, (2, 2)), observations["agent_0"]
        guess = landmarks[torch.arange(len(agent)), (landmarks - agent[:, None]).norm(dim=2).argmin(1)]
        return {"adversary_0": towards(guess, velocity), "agent_0": towards(own[:, 2:4], own[:, :2])}

    def _seen_by(self, agent: int) -> list[Tensor]:
        velocity, landmarks, other = (
            self._velocity[:, agent],
            self._landmarks_from(agent),
            self._others_from(agent),
        )
        if agent == 0:
            return [velocity, landmarks, other]
        own_colour = 0.25 + 0.5 * functional.one_hot(self._goal + 1, 3)
        colours = torch.tensor([0.1, 0.9, 0.1, 0.1, 0.1, 0.9]).expand(len(velocity), -1)
        return [velocity, self._goal_from(agent), own_colour, landmarks, colours, other]

    def _rewards(self, touching: Tensor) -> Tensor:
        adversary, agent = (self._goal_from(index).norm(dim=1) for index in range(2))
        return torch.stack([agent - adversary, -agent], 1)


class PredatorPrey(World):
    """Three slow adversaries chase one fast agent round two obstacles. It is `mpe2.simple_tag_v4`."""

    _AGENTS: ClassVar = {
        **{f"adversary_{index}": Disc(0.075, solid=True, push=3.0, top_speed=1.0) for index in range(3)},
        "agent_0": Disc(solid=True, push=4.0, top_speed=1.3),
    }
    _LANDMARKS: ClassVar = [Disc(0.2, solid=True, start_within=0.9)] * 2
    _PREY = 3

    def expert(self, observations: Mapping[str, Tensor], /) -> dict[str, Tensor]:
        """Predators head for where the prey is going. It takes the move that leads to the safest place."""
        actions = {
            agent: towards(seen[:, 12:14] + 0.4 * seen[:, 14:], 0.25 * seen[:, :2], push=3.0)
            for agent, seen in observations.items()
            if agent != "agent_0"
        }
        velocity, position, obstacles, predators = observations["agent_0"].split([2, 2, 4, 6], 1)
        ahead = 0.2 * velocity[:, None] + 0.15 * MOVES.float()

        def nearness(others: Tensor, reach: float) -> Tensor:
            distance = (others.unflatten(1, (-1, 2))[:, None] - ahead[:, :, None]).norm(dim=3)
            near: Tensor = (-distance / reach).exp().sum(2)
            return near

        outside = ((position[:, None] + ahead).abs() - 0.8).relu().square().sum(2)
        danger = nearness(predators, 0.3) + 2 * nearness(obstacles, 0.1) + 5 * outside
        return actions | {"agent_0": danger.argmin(1)}

    def _seen_by(self, agent: int) -> list[Tensor]:
        own = [self._velocity[:, agent], self._position[:, agent]]
        prey = [] if agent == self._PREY else [self._velocity[:, self._PREY]]
        return [*own, self._landmarks_from(agent), self._others_from(agent), *prey]

    def _rewards(self, touching: Tensor) -> Tensor:
        catches = 10.0 * touching[:, self._pairs[1] == self._PREY].sum(1)
        out = self._position[:, self._PREY].abs()
        straying = torch.where(out < 1, 10 * (out - 0.9).relu(), (2 * out - 2).exp().clamp(max=10)).sum(1)
        return torch.stack([catches, catches, catches, -catches - straying], 1)
