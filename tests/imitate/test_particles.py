import numpy as np
import pytest
import torch
from mpe2 import simple_push_v3, simple_speaker_listener_v4, simple_spread_v4, simple_tag_v4

from lagopt_imitate import evaluate
from lagopt_imitate.particles import KeepAway, PredatorPrey, SpeakerListener, Spread

TASKS = {
    SpeakerListener: simple_speaker_listener_v4,
    Spread: simple_spread_v4,
    KeepAway: simple_push_v3,
    PredatorPrey: simple_tag_v4,
}


def start_like(task, originals):
    task.reset(len(originals))
    for row, original in enumerate(originals):
        world = original.unwrapped.world
        task._position[row] = torch.tensor(np.array([each.state.p_pos for each in world.entities]))
        goal = getattr(world.agents[0], "goal_b", None) or getattr(world.agents[0], "goal_a", None)
        task._goal[row] = world.landmarks.index(goal) if goal else 0
    return task._observations()


def stacked(by_episode, agent):
    return np.array([each[agent] for each in by_episode])


@pytest.mark.parametrize("kind", TASKS)
def test_a_particle_task_follows_mpe2_for_whole_episodes(kind):
    task, originals = kind(), [TASKS[kind].parallel_env() for _ in range(12)]
    theirs = [original.reset(seed=seed)[0] for seed, original in enumerate(originals)]
    ours, generator, collisions = start_like(task, originals), torch.Generator().manual_seed(0), 0
    assert list(ours) == originals[0].possible_agents
    assert task.action_spaces == {agent: originals[0].action_space(agent) for agent in ours}
    for _ in range(25):
        # Half play as the experts do, since random play seldom collides.
        actions = task.expert(ours)
        for agent, space in task.action_spaces.items():
            np.testing.assert_allclose(ours[agent], stacked(theirs, agent), rtol=0, atol=1e-4)
            actions[agent][:6] = torch.randint(space.n, (6,), generator=generator)
        step = task.step(actions)
        steps = [each.step({a: int(actions[a][row]) for a in ours}) for row, each in enumerate(originals)]
        theirs, rewards, terminated, truncated, _ = zip(*steps, strict=True)
        for column, agent in enumerate(ours):
            np.testing.assert_allclose(step.rewards[:, column], stacked(rewards, agent), rtol=0, atol=1e-4)
            assert step.terminated[:, 0].tolist() == stacked(terminated, agent).tolist()
            assert step.truncated[:, 0].tolist() == stacked(truncated, agent).tolist()
        ours, collisions = step.observations, collisions + step.costs["collisions"].sum()
    assert step.truncated.all()
    assert collisions > 0 or kind is SpeakerListener


@pytest.mark.parametrize("kind", TASKS)
def test_each_scripted_expert_beats_random_play_in_its_place(kind):
    task = kind()
    experts = dict.fromkeys(task.action_spaces, task.expert)
    scripted = evaluate(task, experts, 1000).mean()
    for agent in experts:
        column = f"return:{agent}"
        assert scripted[column] > evaluate(task, experts | {agent: None}, 1000)[column].mean() + 1
