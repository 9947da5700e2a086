import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Dict, Discrete, MultiDiscrete
from mpe2 import simple_speaker_listener_v4
from pandas.testing import assert_frame_equal

from lagopt_imitate import evaluate, imitate, record
from lagopt_imitate._environments import stage

from .toys import Aim, Cues, Relay, right


@pytest.mark.parametrize("many", [False, True])
def test_scores_are_those_of_a_plain_gymnasium_loop(many):
    totals = []

    class Counted(gymnasium.wrappers.RecordEpisodeStatistics):
        def step(self, action):
            *result, info = super().step(action)
            if "episode" in info:
                totals.append((info["episode"]["r"], result[2]))
            return *result, info

    def make():
        return Counted(gymnasium.make("CartPole-v1", max_episode_steps=20))

    played = evaluate(make if many else make(), None, 40)
    assert sorted(zip(played["return"], played["terminated"], strict=True)) == sorted(totals)
    assert (played["length"] == played["return"]).all()
    assert played["terminated"].nunique() == 2


def test_a_seed_fixes_the_episodes_and_leaves_torch_alone():
    before = torch.get_rng_state()
    assert_frame_equal(evaluate(Aim, None, 5, seed=1), evaluate(Aim, None, 5, seed=1))
    assert not evaluate(Aim, None, 5, seed=1).equals(evaluate(Aim, None, 5, seed=2))
    assert torch.equal(before, torch.get_rng_state())


def test_an_agent_that_leaves_early_is_neither_asked_nor_paid():
    played = evaluate(Relay, lambda seen: dict.fromkeys(seen, 2), 3).iloc[0].to_dict()
    assert played == {
        "length": 4,
        "terminated": False,
        "return": 6,
        "return:0": 4,
        "return:1": 8,
        "cost:cost": 6,
    }
    shown = record(Relay, lambda seen: dict.fromkeys(seen, 2), 1)
    assert shown.acting["0"].tolist() == [True, True, False, False]
    assert shown.terminated.tolist() == [False]


@pytest.mark.parametrize("method", ["centralised", "decentralised", "independent", "zero-sum"])
def test_every_method_trains_where_an_agent_leaves_early(method):
    shown = record(Relay, lambda seen: dict.fromkeys(seen, 2), 2)
    policy = imitate(Relay, shown, method=method, rounds=2, episodes=4).policy
    assert policy.act({0: np.zeros((1, 1)), 1: np.zeros((1, 1))}, greedy=True) == {0: 2, 1: 2}


def test_a_policy_plays_in_mpe2_with_continuous_actions():
    def make():
        return simple_speaker_listener_v4.parallel_env(continuous_actions=True, max_cycles=3)

    policy = imitate(make, record(make, None, 4), rounds=1, episodes=4).policy
    environment = make()
    actions = policy.act(environment.reset(seed=0)[0])
    assert all(environment.action_space(agent).contains(actions[agent]) for agent in environment.agents)


def test_only_the_copies_that_were_made_here_are_closed():
    made, own = [], Aim()
    evaluate(lambda: made.append(Aim()) or made[-1], None, 3)
    evaluate(own, None, 3)
    assert [each.closed for each in (*made, own)] == [True, True, True, False]


def changed(environment, **attributes):
    vars(environment).update(attributes)
    return environment


def flat_endings():
    cues = Cues()
    step = cues.step
    return changed(cues, step=lambda actions: step(actions)._replace(truncated=torch.ones(2, dtype=bool)))


SHARED = Aim()


@pytest.mark.parametrize(
    ("environment", "players", "message"),
    [
        ("CartPole-v1", None, "gymnasium.Env.*not a str"),
        (simple_speaker_listener_v4.env, None, r"parallel_env\(\)"),
        (lambda: SHARED, None, "same environment twice"),
        (changed(Aim(), observation_space=Dict(a=Discrete(2))), None, "observation space of 'agent' is Dict"),
        (changed(Aim(), action_space=MultiDiscrete([2, 2])), None, "action space of 'agent'"),
        (changed(Aim(), observation_space=Discrete(2)), None, r"observations of 'agent' have shape \(1,\)"),
        (changed(Aim(), _next=lambda: [np.nan], number=[0]), None, "observations of 'agent' hold nan"),
        (flat_endings(), None, r"must have shape \(2, 2\)"),
        (Aim, lambda seen: [3.0], "actions of 'agent' hold 3"),
        (Aim, lambda seen: 0.0, r"actions of 'agent' have shape \(\)"),
        (Relay, lambda seen: {0: 1}, "action for '1'"),
        (Cues(), lambda seen: seen["left"], "dict with actions for 'left'"),
        (Cues(), {"left": right(1)}, "the agents are"),
    ],
)
def test_what_does_not_fit_is_named(environment, players, message):
    with pytest.raises(ValueError, match=message):
        evaluate(environment, players, 2)


def test_an_endless_episode_is_refused_and_not_cut_short(monkeypatch):
    monkeypatch.setattr(stage, "LONGEST_EPISODE", 3)
    with pytest.raises(ValueError, match="time limit"):
        evaluate(Cues(steps=4), None, 2)
