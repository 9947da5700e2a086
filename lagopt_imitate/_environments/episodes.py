"""Whole episodes, padded to one length."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Episodes:
    """Tensors are indexed by episode, then by step, then by agent.

    Attributes:
        observations: One step longer than the rest. An agent's last observation is repeated to the end.
        acting: False from the step at which an agent is done. Its rewards are 0 from there.
        terminated: With no step index. False where the agent was cut off.
        costs: NaN at a step for which the environment gave none.
    """

    observations: dict[str, Tensor]
    actions: dict[str, Tensor]
    acting: Tensor
    terminated: Tensor
    rewards: Tensor
    costs: dict[str, Tensor]

    def __len__(self) -> int:
        return len(self.acting)

    @property
    def running(self) -> Tensor:
        return self.acting.any(2)

    def select(self, rows: Tensor) -> "Episodes":
        steps = int(self.running[rows].sum(1).max())
        return Episodes(
            {agent: each[rows, : steps + 1] for agent, each in self.observations.items()},
            {agent: each[rows, :steps] for agent, each in self.actions.items()},
            self.acting[rows, :steps],
            self.terminated[rows],
            self.rewards[rows, :steps],
            {name: each[rows, :steps] for name, each in self.costs.items()},
        )

    def cost(self, name: str) -> Tensor:
        """A missing cost is no zero: a misspelt name would then keep any limit."""
        running = self.running
        amounts = self.costs.get(name, torch.full(running.shape, torch.nan, dtype=torch.float32))
        if not amounts[running].isfinite().all():
            whole = [key for key, each in self.costs.items() if each[running].isfinite().all()]
            raise ValueError(
                f"The environment must give a finite number as the cost {name!r} at every step, in its "
                f"info. It does so for: {', '.join(map(repr, whole)) or 'no name'}."
            )
        return amounts.masked_fill(~running, 0.0)

    @classmethod
    def joined(cls, parts: Sequence["Episodes"]) -> "Episodes":
        if len(parts) == 1:
            return parts[0]

        def padded(tensors: list[Tensor]) -> Tensor:
            places = torch.arange(max(each.shape[1] for each in tensors))
            return torch.cat([each[:, places.clamp(max=each.shape[1] - 1)] for each in tensors])

        lengths = torch.cat([part.running.sum(1) for part in parts])
        acting = padded([part.acting for part in parts])
        acting &= (torch.arange(acting.shape[1]) < lengths[:, None])[..., None]
        names = dict.fromkeys(name for part in parts for name in part.costs)
        unknown = [torch.full(part.running.shape, torch.nan, dtype=torch.float32) for part in parts]
        return cls(
            {agent: padded([part.observations[agent] for part in parts]) for agent in parts[0].observations},
            {agent: padded([part.actions[agent] for part in parts]) for agent in parts[0].actions},
            acting,
            torch.cat([part.terminated for part in parts]),
            padded([part.rewards for part in parts]) * acting,
            {
                name: padded([part.costs.get(name, nan) for part, nan in zip(parts, unknown, strict=True)])
                for name in names
            },
        )
