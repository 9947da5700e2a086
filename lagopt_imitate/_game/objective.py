"""The policy loss, and the four ways to set discriminators on the agents."""

from collections.abc import Sequence
from typing import Literal, get_args

import torch
from torch import Tensor

from lagopt import Adversary, ObjectiveTerm

from .._shown import Shown
from .critic import Critic
from .digest import digest
from .discriminator import Contest, Discriminator
from .experience import Lineup, Output

Method = Literal["centralised", "decentralised", "independent", "zero-sum"]


def contests_of(method: Method, agents: Lineup, side: Sequence[str] | None) -> list[Contest]:
    spelt = str(method).strip().lower().replace("ized", "ised").replace("_", "-")
    if spelt not in get_args(Method):
        raise ValueError(f"method must be one of {', '.join(get_args(Method))}, not {method!r}.")
    if spelt == "zero-sum":
        return [Contest(agents, *_sides(agents, side))]
    if side is not None:
        raise ValueError('side= goes with method="zero-sum" alone.')
    if spelt == "centralised":
        return [Contest(agents, agents)]
    return [Contest((agent,), agents if spelt == "decentralised" else (agent,)) for agent in agents]


def _sides(agents: Lineup, side: Sequence[str] | None) -> tuple[Lineup, Lineup]:
    if side is None:
        side = agents[:1] if len(agents) == 2 else ()
    named = {side} if isinstance(side, str) else set(map(str, side))
    if not named or not named < set(agents):
        raise ValueError(
            f"Zero-sum play has two sides. Give as side= some, but not all, of the agents {list(agents)}."
        )
    return tuple(a for a in agents if a in named), tuple(a for a in agents if a not in named)


class PolicyLoss(ObjectiveTerm[Output]):
    """What the discriminators withhold from an episode, in nats. Its gradient is PPO's."""

    def __init__(self, contests: Sequence[Contest], shown: Shown) -> None:
        super().__init__()
        self._contests, self._shown = contests, shown
        self._stakes: list[tuple[Lineup, Discriminator, Critic]] = []
        self.lineups = list(dict.fromkeys(each for c in contests for each in (c.learners, c.rivals) if each))

    def prepare(self, output: Output, /) -> None:
        for contest in self._contests:
            discriminator = Discriminator(contest, output.learner.policy, self._shown)
            for lineup in filter(None, (contest.learners, contest.rivals)):
                paid = tuple(agent for agent in lineup if agent in contest.watched)
                critic = Critic(output, lineup, paid, discriminator.pays, timed=False)
                self._stakes.append((lineup, discriminator, critic))

    def get_extra_state(self) -> int:
        return digest(self._shown.tensors())

    def set_extra_state(self, state: int) -> None:
        """The objective's value does not read the demonstrations, so the core cannot see them change."""
        if state != self.get_extra_state():
            raise ValueError("The checkpoint is of other demonstrations. Delete it, or give another path.")

    def adversaries(self) -> list[Adversary[Output]]:
        return [player for _, discriminator, critic in self._stakes for player in (discriminator, critic)]

    def __call__(self, output: Output, /) -> Tensor:
        loss = torch.zeros((), dtype=torch.float32)
        for lineup, discriminator, critic in self._stakes:
            payments, gain = discriminator.pays(output.replays[lineup]), critic.gain(output)
            loss = loss - (payments.amounts * payments.running).sum(1).mean() - (gain - gain.detach())
        return loss
