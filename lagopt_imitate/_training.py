"""GAIL's `Problem`, with its rollouts and its solver."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from lagopt import AdaptivePI, DescentAscent, Problem, RandomStream, Solution

from ._environments import EnvironmentRunner
from ._evaluation import Players, actors_for
from ._expert_data import ExpertData
from ._gail.dynamics import fit_dynamics
from ._gail.limits import EpisodeLimit
from ._gail.objective import Game, PolicyLoss
from ._gail.rollouts import Learner, Output, RolloutLoader, RolloutPlan
from ._policy import Policy, on_cpu

LEAST_EPISODES, LEAST_AUDIT_EPISODES = 4, 30
MINIBATCHES = 8
_STEPS_PER_ROUND = 4_000
_ROUNDS_PER_EVALUATION = 10
_LR, _WEIGHT_DECAY = 4e-3, 0.03
_REPAIRS = 3
# One after each round of training, two more if the run is cut short, and one of the clone.
_MAX_AUDITS = _REPAIRS + 4
_RISK = 0.05


@dataclass(frozen=True)
class Training:
    """All that a run is made of. `episodes` and `audit_episodes` are None for their defaults."""

    runner: EnvironmentRunner
    expert_data: ExpertData
    game: Game
    limits: Sequence[EpisodeLimit]
    start: Policy
    partners: Players
    episodes: int | None
    audit_episodes: int | None
    seed: int

    @cached_property
    def plan(self) -> RolloutPlan:
        """An episode's usual length is the start's or the experts', whichever is longer."""
        runner = self.runner
        with RandomStream(0, torch.device("cpu")):
            played = runner.play(actors_for(runner, self.start, runner.agents), LEAST_EPISODES)
        lengths = played.running.sum(1)
        horizon = max(float(each.double().mean()) for each in (lengths, self.expert_data.lengths))
        return RolloutPlan(
            episodes=self.episodes or max(MINIBATCHES, round(_STEPS_PER_ROUND / horizon)),
            horizon=horizon,
            audit_episodes=self.audit_episodes or (20_000 if runner.is_batched else 500),
            audit_risk=_RISK / (_MAX_AUDITS * max(1, len(self.limits))),
        )

    def train(self, rounds: int, options: Mapping[str, Any]) -> tuple[Policy, Solution]:
        """`options` are those of `Problem.solve`."""
        policy = copy.deepcopy(on_cpu(self.start))
        return policy, self._problem(policy, rounds).solve(self._solver(rounds), seed=self.seed, **options)

    def judge(self, policy: Policy, objective: float, multipliers: Mapping[str, float]) -> Solution:
        """Audit a policy as it is. The `objective` and the `multipliers` to report are a training's."""
        agents = self.runner.agents
        learner = Learner(policy, self.runner, lambda _: [], self.plan, dynamics=None)
        played = RolloutLoader(learner, {agents: LEAST_EPISODES})
        # A problem needs data and an objective, but no step is taken, and an audit plays its own episodes.
        problem: Problem[Output] = Problem(
            lambda output: output.rollouts[agents].ratio.mean(),
            copy.deepcopy(list(self.limits)),
            model=learner,
            data=played,
            validation=played,
        )
        judged = problem.start(self._solver(1), seed=self.seed).finish()
        results = judged.constraints.items()
        return replace(
            judged,
            objective=objective,
            constraints={
                name: replace(each, multiplier=multipliers.get(name, 0.0)) for name, each in results
            },
        )

    def _problem(self, policy: Policy, rounds: int) -> Problem[Output]:
        runner, plan = self.runner, self.plan
        with RandomStream(self.seed, torch.device("cpu")):
            dynamics = fit_dynamics(runner, on_cpu(self.start), 2 * plan.episodes)
        learner = Learner(
            policy, runner, lambda others: actors_for(runner, self.partners, others), plan, dynamics
        )
        # Limits are judged with the learner playing all agents, whoever its partners are in training.
        everyone = [runner.agents] if self.limits else []
        groups = dict.fromkeys(self.game.groups + everyone, plan.episodes)
        validated = groups | dict.fromkeys(everyone, (8 if runner.is_batched else 1) * plan.episodes)
        return Problem(
            PolicyLoss(self.game, self.expert_data, rounds * MINIBATCHES),
            copy.deepcopy(list(self.limits)),
            model=learner,
            data=RolloutLoader(learner, groups, MINIBATCHES),
            validation=RolloutLoader(learner, validated),
        )

    def _solver(self, rounds: int) -> DescentAscent:
        """A discriminator's score has no plateau to wait for, so all rounds are played."""
        return DescentAscent(
            lr=_LR * self.plan.step_scale,
            weight_decay=_WEIGHT_DECAY,
            adversary_optimizer=_adversary_optimizer,
            rule=AdaptivePI(integral=0.02),
            steps=rounds * MINIBATCHES,
            check_every=min(_ROUNDS_PER_EVALUATION, math.ceil(rounds / 5)) * MINIBATCHES,
            tolerance=None,
            repairs=_REPAIRS,
        )


def _adversary_optimizer(parameters: list[Tensor]) -> torch.optim.Optimizer:
    return torch.optim.AdamW(parameters, 5e-3, (0.9, 0.99), weight_decay=0.1, fused=True)
