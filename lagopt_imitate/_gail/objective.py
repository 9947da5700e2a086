"""The policy loss, and the four ways to assign discriminators to agents."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor

from lagopt import Adversary, ObjectiveTerm

from .._cloning import negative_log_likelihood
from .._environments import Spaces
from .._expert_data import ExpertData
from .digest import digest
from .discriminator import Discriminator, DiscriminatorSpec
from .group_reward import GroupReward
from .rollouts import AgentGroup, Output

Method = Literal["centralised", "decentralised", "independent", "zero-sum"]

# Beside PPO's surrogate, for each step of an agent:
_ENTROPY_WEIGHT = 0.5
_CLONING_WEIGHT, _MOST_CLONING_WEIGHT = 2.5e-4, 5.0  # The first is for each demonstrated step.
_CLONED_ROWS = 128


class Game(NamedTuple):
    """The discriminators. Unless rewards are `shared`, each goes to the agent that it is about."""

    specs: list[DiscriminatorSpec]
    shared: bool = True

    @property
    def groups(self) -> list[AgentGroup]:
        """Those that the policy plays."""
        sides = (side for spec in self.specs for side in (spec.learners, spec.opponents))
        return list(dict.fromkeys(filter(None, sides)))


def game_of(method: Method, spaces: Spaces, side: Sequence[str] | None) -> Game:
    spelt, agents = str(method).strip().lower().replace("ized", "ised").replace("_", "-"), spaces.agents
    if spelt not in get_args(Method):
        raise ValueError(f"method must be one of {', '.join(get_args(Method))}, not {method!r}.")
    if spelt == "zero-sum":
        return Game([DiscriminatorSpec((agents,), *_sides(agents, side))])
    if side is not None:
        raise ValueError('side= goes with method="zero-sum" alone.')
    if spelt == "independent" or len(agents) == 1:
        return Game([DiscriminatorSpec(((agent,),), (agent,)) for agent in agents])
    specs = [DiscriminatorSpec(tuple((agent,) for agent in kind), agents) for kind in spaces.kinds]
    if spelt == "decentralised":
        return Game(specs, shared=False)
    # One on all agents sees how they act together. Those on one agent need fewer demonstrations.
    return Game([*specs, DiscriminatorSpec((agents,), agents)])


def _sides(agents: AgentGroup, side: Sequence[str] | None) -> tuple[AgentGroup, AgentGroup]:
    if side is None:
        side = agents[:1] if len(agents) == 2 else ()
    named = {side} if isinstance(side, str) else set(map(str, side))
    if not named or not named < set(agents):
        raise ValueError(
            f"Zero-sum play has two sides. Give as side= some, but not all, of the agents {list(agents)}."
        )
    return tuple(a for a in agents if a in named), tuple(a for a in agents if a not in named)


class PolicyLoss(ObjectiveTerm[Output]):
    """Minus an episode's reward from the discriminators, in nats.

    Its gradient has two more parts. The cloning loss weighs more the more was demonstrated, as a likelihood
    does. A bonus for entropy keeps the policy exploring, and fades to 0 over the solver's `steps`.
    """

    steps_taken: Tensor

    def __init__(self, game: Game, expert_data: ExpertData, steps: int) -> None:
        super().__init__()
        self._game, self._expert_data, self._steps = game, expert_data, steps
        self.register_buffer("steps_taken", torch.tensor(0))
        self._cloning_weight = min(_CLONING_WEIGHT * len(expert_data.acting), _MOST_CLONING_WEIGHT)
        self._discriminators: list[Discriminator] = []
        self._rewards: list[GroupReward] = []

    def prepare(self, output: Output, /) -> None:
        game, policy = self._game, output.learner.policy
        self._discriminators = [Discriminator(spec, policy, self._expert_data) for spec in game.specs]
        self._rewards = [GroupReward(output, each, self._discriminators, game.shared) for each in game.groups]

    def get_extra_state(self) -> int:
        return digest(self._expert_data.tensors())

    def set_extra_state(self, state: int) -> None:
        require_same_demonstrations(state, self._expert_data)

    def adversaries(self) -> list[Adversary[Output]]:
        return [*self._discriminators, *(each.critic for each in self._rewards)]

    def __call__(self, output: Output, /) -> Tensor:
        learner, rows = output.learner, torch.randint(len(self._expert_data.acting), (_CLONED_ROWS,))
        cloning_loss = negative_log_likelihood(learner.policy, self._expert_data, rows).mean()
        surrogate = -self._cloning_weight * learner.plan.horizon * cloning_loss
        share_left = max(0.0, 1 - int(self.steps_taken) / self._steps)
        entropy_weight = _ENTROPY_WEIGHT * learner.plan.step_scale * share_left
        self.steps_taken += self.training
        reward = torch.zeros((), dtype=torch.float32)
        for each in self._rewards:
            rollout = output.rollouts[each.group]
            entropy = (rollout.assessment.entropy * rollout.acting).sum((1, 2)).mean()
            surrogate = surrogate + each.surrogate(output) + entropy_weight * entropy
            reward = reward + each.rewards(rollout).amounts.sum((0, 2)).mean()
        return -reward - (surrogate - surrogate.detach())


def require_same_demonstrations(saved_digest: int, expert_data: ExpertData) -> None:
    """The objective's value does not read them, so the core cannot see them change."""
    if saved_digest != digest(expert_data.tensors()):
        raise ValueError("The checkpoint is of other demonstrations. Delete it, or give another path.")
