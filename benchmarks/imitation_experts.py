"""Experts for the imitation benchmark: scripts, and stochastic policies trained on the true reward."""

from functools import cache

import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical
from torch.nn import functional

from lagopt_imitate.particles import SpeakerListener, Spread
from lagopt_imitate.particles._world import MOVES, World

STEPS, EPISODES, ENTROPY_WEIGHT = 800, 128, 0.01
SCRIPT = SpeakerListener().expert


class OneHotActions(World):
    """Takes one-hot actions, so that the return has a gradient in them. Collisions have none."""

    def step(self, actions):
        self._heard = actions.get("speaker_0")
        return World.step(self, actions)

    def _moves(self, actions):
        return torch.stack([each.double() @ MOVES[: each.shape[1]] for each in actions.values()], 1)


class SmoothSpeakerListener(OneHotActions, SpeakerListener):
    pass


class SmoothSpread(OneHotActions, Spread):
    pass


class TrainedExpert(nn.Module):
    """A softmax policy for each kind of agent, which never sees the script."""

    def __init__(self, environment):
        super().__init__()
        spaces = environment.observation_spaces.items()
        sizes = {
            kind_of(agent): (seen.shape[0], environment.action_spaces[agent].n) for agent, seen in spaces
        }
        self.networks = nn.ModuleDict({kind: network(*size) for kind, size in sizes.items()})

    def distributions(self, observations):
        return {
            agent: Categorical(logits=self.networks[kind_of(agent)](seen), validate_args=False)
            for agent, seen in observations.items()
        }

    @torch.no_grad()
    def forward(self, observations):
        return {
            agent: distribution.sample() for agent, distribution in self.distributions(observations).items()
        }


def kind_of(agent):
    return agent.partition("_")[0]


def network(inputs, outputs):
    return nn.Sequential(
        nn.Linear(inputs, 64),
        nn.LayerNorm(64),
        nn.ReLU(),
        nn.Linear(64, 64),
        nn.ReLU(),
        nn.Linear(64, outputs),
    )


@cache
def trained_expert(task):
    """By gradient ascent through the simulator, with the straight-through gradient of each drawn action."""
    environment = {"speaker-listener": SmoothSpeakerListener, "spread": SmoothSpread}[task]()
    torch.manual_seed(0)
    expert = TrainedExpert(environment)
    optimiser = torch.optim.Adam(expert.parameters(), 5e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    for _ in range(STEPS):
        optimiser.zero_grad()
        (-episode_value(environment, expert)).backward()
        nn.utils.clip_grad_norm_(expert.parameters(), 1.0)
        optimiser.step()
        schedule.step()
    return expert


def episode_value(environment, expert):
    observations, value = environment.reset(EPISODES), 0
    while True:
        distributions = expert.distributions(observations)
        step = environment.step(
            {agent: straight_through(distribution) for agent, distribution in distributions.items()}
        )
        entropy = sum(distribution.entropy().mean() for distribution in distributions.values())
        observations, value = step.observations, value + step.rewards.mean() + ENTROPY_WEIGHT * entropy
        if step.truncated.all():
            return value


def straight_through(distribution):
    return functional.one_hot(distribution.sample(), distribution.probs.shape[1]) + (
        distribution.probs - distribution.probs.detach()
    )


def clumsy_listener(observations):
    """The listener moves at random 62% of the time."""
    actions = SCRIPT(observations)
    moves = actions["listener_0"]
    return actions | {"listener_0": moves.where(torch.rand(len(moves)) > 0.62, torch.randint_like(moves, 5))}


def balance(observation):
    place, speed, angle, spin = observation
    return int(0.02 * place + 0.1 * speed + angle + 0.5 * spin > 0)


def swing_up(observation):
    cosine, sine, speed = observation
    if cosine > 0.85:
        return np.clip([-10 * np.arctan2(sine, cosine) - 2 * speed], -2, 2)
    missing_energy = 15 * (1 - cosine) - speed**2 / 2
    return [2 * np.sign((speed + 1e-3) * (missing_energy + 0.3))]
