import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Text
from mpe2 import simple_speaker_listener_v4
from pandas.testing import assert_frame_equal

from lagopt_imitate import evaluate, imitate, record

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
    del totals[: 2 * many]  # The trial of the seed.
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
    demonstrations = record(Relay, lambda seen: dict.fromkeys(seen, 2), 1)
    assert demonstrations.acting["0"].tolist() == [True, True, False, False]
    np.testing.assert_equal(demonstrations.terminated, {"0": [True], "1": [False]})


@pytest.mark.parametrize("method", ["centralised", "decentralised", "independent", "zero-sum"])
def test_every_method_trains_where_an_agent_leaves_early(method):
    demonstrations = record(Relay, lambda seen: dict.fromkeys(seen, 2), 2)
    policy = imitate(Relay, demonstrations, method=method, rounds=2, episodes=4).policy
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


def altered(change):
    """A `Relay` whose every step is changed in place."""
    relay = Relay()

    def step(actions):
        change(answer := Relay.step(relay, actions))
        return answer

    return changed(relay, step=step)


def test_no_agents_cost_is_left_out_of_the_sum():
    def costing(cost):
        return altered(lambda step: step[4].update({1: {"cost": cost}}))

    for cost in (np.array(5.0), np.array([5]), torch.tensor(5.0)):
        assert evaluate(costing(cost), None, 1)["cost:cost"].item() == 2 + 4 * 5
    assert "cost:cost" not in evaluate(costing("5"), None, 1)


class SelfSeeded(Aim):
    def __init__(self):
        self.np_random = np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        return super().reset()


class SeedsTorch(Aim):
    def reset(self, *, seed=None, options=None):
        torch.manual_seed(0)
        return super().reset(seed=seed)


def test_copies_never_repeat_each_others_episodes():
    with pytest.warns(UserWarning, match="One copy plays them all"):
        assert evaluate(SelfSeeded, lambda seen: [0.0], 40)["return"].is_unique
    assert evaluate(SeedsTorch(), None, 40)["cost:effort"].is_unique


def test_an_expert_may_reuse_and_change_its_arrays():
    buffer, buffers = np.zeros(1), {agent: torch.zeros(9, dtype=torch.long) for agent in ("left", "right")}
    assert (evaluate(Aim, lambda seen: np.negative(seen, out=buffer), 9)["return"] == 0).all()

    def untidy(seen):
        for agent, cue in seen.items():
            buffers[agent].copy_(cue)
            cue.zero_()
        return buffers

    demonstrations = record(Cues(), untidy, 9)
    np.testing.assert_equal(demonstrations.actions, demonstrations.observations)
    assert demonstrations.actions["left"].any()


def test_an_action_at_a_float64_bound_is_inside_it():
    narrow = changed(Aim(), action_space=Box(-0.1, 0.1, (1,), np.float64))
    assert evaluate(narrow, lambda seen: [0.1], 1)["cost:effort"].item() == pytest.approx(0.5)


SHARED = Aim()


@pytest.mark.parametrize(
    ("environment", "players", "message"),
    [
        ("CartPole-v1", None, "gymnasium.Env.*not a str"),
        (simple_speaker_listener_v4.env, None, r"parallel_env\(\)"),
        (lambda: SHARED, None, "same environment twice"),
        (changed(Aim(), observation_space=Dict(a=Text(2))), None, "observation space of 'agent' has Text"),
        (changed(Aim(), action_space=Box(0, 2, (1,), int)), None, "action space of 'agent'"),
        (changed(Aim(), observation_space=Discrete(2)), None, r"observations of 'agent' have shape \(1,\)"),
        (changed(Aim(), _next=lambda: [np.nan], number=[0]), None, "observations of 'agent' hold nan"),
        (flat_endings(), None, r"must have shape \(2, 2\)"),
        (Aim, lambda seen: [3.0], "actions of 'agent' hold 3"),
        (Aim, lambda seen: [0.0, 0.0], r"actions of 'agent' have shape \(2,\)"),
        (Cues(), lambda seen: dict.fromkeys(seen, (0, 1, 1)), r"shape \(3,\), for 2 episodes"),
        (gymnasium.wrappers.NormalizeObservation(Aim()), None, "NormalizeObservation changes as it plays"),
        (altered(lambda step: step[1].pop(0, None)), None, "no reward, termination or truncation for '0'"),
        (altered(lambda step: step[1].update({0: -100})), None, "'0' was paid after it was done"),
        (altered(lambda step: step[1].update({1: np.nan})), None, "reward that is not one finite number"),
        (altered(lambda step: step[2].update({0: False})), None, "'0' left env.agents"),
        (Relay, lambda seen: {0: 1}, "action for '1'"),
        (Cues(), lambda seen: seen["left"], "dict with actions for 'left'"),
        (Cues(), {"left": right(1)}, "the agents are"),
    ],
)
def test_what_does_not_fit_is_named(environment, players, message):
    with pytest.raises(ValueError, match=message):
        evaluate(environment, players, 2)


def test_an_endless_episode_is_refused_and_not_cut_short():
    with pytest.raises(ValueError, match="time limit"):
        evaluate(Cues(["left"], steps=10_001), None, 2)
