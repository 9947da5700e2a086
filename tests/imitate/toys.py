"""Environments small enough to learn in a second or two."""

from typing import ClassVar

import gymnasium
import numpy as np
import pettingzoo
import torch
from gymnasium.spaces import Box, Discrete

from lagopt_imitate import Step


class Cues:
    """Each agent is shown a bit and answers with one. A right answer pays 1, and the answer 1 costs 1."""

    def __init__(self, agents=("left", "right"), steps=4):
        self.observation_spaces = dict.fromkeys(agents, Discrete(2))
        self.action_spaces = dict.fromkeys(agents, Discrete(2))
        self.steps = steps

    def reset(self, episodes):
        self.time = 0
        self.cues = {agent: torch.randint(2, (episodes,)) for agent in self.action_spaces}
        return self.cues

    def step(self, actions):
        rewards = torch.stack([actions[agent] == cue for agent, cue in self.cues.items()], 1)
        time, never = self.time + 1, torch.zeros_like(rewards)
        seen = self.reset(len(rewards))
        self.time = time
        return Step(seen, rewards, never, never | (time == self.steps), {"ones": sum(actions.values())})


def right(share):
    """An actor for `Cues` that is right this often."""
    return lambda seen: {agent: cue ^ (torch.rand(len(cue)) > share) for agent, cue in seen.items()}


class Exit:
    """Action 1 ends the task with a chance of one half, and nothing else ever changes."""

    observation_spaces: ClassVar = {"agent": Box(0, 1, (1,))}
    action_spaces: ClassVar = {"agent": Discrete(2)}

    def reset(self, episodes):
        self.time = 0
        return {"agent": torch.zeros(episodes, 1)}

    def step(self, actions):
        self.time += 1
        zeros = torch.zeros(len(actions["agent"]), 1)
        leaves = (actions["agent"][:, None] == 1) & (torch.rand_like(zeros) < 0.5)
        return Step({"agent": zeros}, zeros, leaves, zeros.bool() | (self.time == 8))


class Aim(gymnasium.Env):
    """Answer a number with its negative, five times. The effort is reported as a cost."""

    observation_space = Box(-1, 1, (1,))
    action_space = Box(-2, 2, (1,))
    closed = False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._next(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.time += 1
        miss = abs(float(action[0] + self.number[0]))
        return self._next(), -miss, False, self.time == 5, {"effort": abs(action[0]), "note": "text"}

    def close(self):
        self.closed = True

    def _next(self):
        self.number = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.number


class Relay(pettingzoo.ParallelEnv):
    """Agent 0 is terminated after two steps, and agent 1 truncated after four. Actions are 1 or 2."""

    possible_agents: ClassVar = [0, 1]

    def observation_space(self, agent):
        return Box(0, 4, (1, 1))

    def action_space(self, agent):
        return Discrete(2, start=1)

    def reset(self, seed=None, options=None):
        self.agents, self.time = [0, 1], 0
        return self._each(np.zeros((1, 1))), self._each({})

    def step(self, actions):
        assert list(actions) == self.agents
        assert set(actions.values()) <= {1, 2}
        self.time += 1
        over = {agent: agent == 0 and self.time == 2 for agent in self.agents}
        result = self._each(np.full((1, 1), self.time)), actions, over, self._each(self.time == 4)
        infos = self._each({"cost": 1})
        self.agents = [agent for agent in self.agents if not over[agent] and self.time < 4]
        return *result, infos

    def _each(self, value):
        return dict.fromkeys(self.agents, value)
