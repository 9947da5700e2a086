import copy
from typing import ClassVar

import gymnasium
import numpy as np
import pettingzoo
import pytest
import safetensors
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from torch.utils._pytree import tree_map

from lagopt_imitate import Demonstrations, Policy, Step, clone, evaluate, imitate, record

from .toys import Aim, Cues

LARGE = 2**40 + 1
GRID = MultiDiscrete([[2, 3], [4, 1]], start=[[-1, LARGE], [0, 5]])
NESTED = Dict(
    {
        "agent": Discrete(3, start=LARGE),
        "a/b": Tuple((MultiBinary(2), Dict(push=Box(-0.1, 0.1, (2,), np.float64)))),
        "[0]": MultiDiscrete([2, 3], dtype=np.int8),
    }
)
PAIR = Dict(x=Discrete(2), y=Discrete(3))
SPACES = [
    GRID,
    NESTED,
    MultiBinary((2, 2)),
    Tuple([Tuple((Discrete(2), Discrete(3)))] * 3),
    Dict(agent=Discrete(2)),
]


class Echo(gymnasium.Env):
    """Shows a random value three times, and keeps all that it showed and was answered."""

    def __init__(self, space, action_space=None):
        self.observation_space, self.action_space = (
            copy.deepcopy(space),
            space if action_space is None else action_space,
        )
        self.shown, self.answered = [], []

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.time, self.value = 0, self.observation_space.sample()
        return self.value, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.shown.append(self.value)
        self.answered.append(action)
        self.time, self.value = self.time + 1, self.observation_space.sample()
        return self.value, 0.0, False, self.time == 3, {}


class ParallelEcho(pettingzoo.ParallelEnv):
    """Two of `Echo`, of which agent 0 leaves after one step."""

    possible_agents: ClassVar = [0, 1]

    def __init__(self, space):
        self.echoes = [Echo(space), Echo(space)]

    def observation_space(self, agent):
        return self.echoes[agent].observation_space

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.agents = [0, 1]
        return {agent: self.echoes[agent].reset(seed=seed + agent)[0] for agent in self.agents}, {}

    def step(self, actions):
        steps = {agent: self.echoes[agent].step(action) for agent, action in actions.items()}
        answer = [{agent: step[part] for agent, step in steps.items()} for part in range(5)]
        answer[2] |= {0: True}
        self.agents = [] if answer[3][1] else [1]
        return answer


class BatchedEcho:
    def __init__(self, space):
        self.space, self.observation_spaces = space, {"agent": space}
        self.action_spaces = self.observation_spaces

    def reset(self, episodes):
        self.rows, self.time = batch_space(self.space, episodes), 0
        self.rows.seed(int(torch.randint(2**31, ())))
        self.zeros = torch.zeros(episodes, 1)
        return self._next()

    def step(self, actions):
        self.time += 1
        return Step(self._next(), self.zeros, self.zeros, self.zeros + (self.time == 3))

    def _next(self):
        return {"agent": tree_map(torch.as_tensor, self.rows.sample())}


def stacked(space, values):
    return concatenate(space, values, create_empty_array(space, len(values)))


def rows_of(space, values):
    return list(iterate(batch_space(space), values))


def echo(seen):
    return seen


@pytest.mark.parametrize("space", SPACES)
def test_native_values_pass_unchanged_through_the_expert_and_the_file(tmp_path, space):
    environment = Echo(space)
    demonstrations = record(environment, echo, 4)
    np.testing.assert_equal(environment.answered, environment.shown)
    demonstrations.save(tmp_path / "shown.npz")
    loaded = Demonstrations.load(tmp_path / "shown.npz")
    np.testing.assert_equal(vars(loaded), vars(demonstrations))
    for part in (loaded.observations, loaded.actions):
        np.testing.assert_equal(part, {"agent": stacked(space, environment.shown)})


@pytest.mark.parametrize("space", SPACES)
def test_a_loaded_clone_answers_native_observations_with_native_actions(tmp_path, space):
    environment = Echo(space)
    clone(environment, record(environment, echo, 4), steps=1).save(tmp_path / "policy")
    policy, many = Policy.load(tmp_path / "policy"), stacked(space, environment.shown)
    assert all(space.contains(policy.act(seen)) for seen in environment.shown)
    assert space.contains(policy.act({"agent": environment.shown[0]})["agent"])
    assert [space.contains(each) for each in rows_of(space, policy.act(many))] == [True] * 12
    from_tensors = policy.act(tree_map(torch.as_tensor, many), greedy=True)
    np.testing.assert_equal(tree_map(torch.Tensor.numpy, from_tensors), policy.act(many, greedy=True))


def test_every_part_is_learned():
    environment = BatchedEcho(NESTED)
    policy = clone(environment, record(environment, echo, 100), steps=150)
    seen = environment.reset(50)
    torch.testing.assert_close(policy.act(seen, greedy=True), seen, rtol=0, atol=0.03, check_dtype=False)


@pytest.mark.parametrize("kind", [Echo, ParallelEcho, BatchedEcho])
def test_gail_trains_in_every_kind_of_environment(kind):
    demonstrations = record(lambda: kind(NESTED), echo, 3)
    result = imitate(
        lambda: kind(NESTED),
        demonstrations,
        start=clone(kind(NESTED), demonstrations, steps=1),
        rounds=1,
        episodes=4,
    )
    for before, after in zip(result.start.parameters(), result.trained.parameters(), strict=True):
        assert after.isfinite().all()
        assert not torch.equal(before, after)


@pytest.mark.parametrize("space", [NESTED, GRID])
def test_act_and_the_runner_draw_from_the_same_law(space):
    """From one state of torch's generator, both must give the very same actions."""
    states = []

    environment = Echo(space)
    policy = clone(environment, record(environment, None, 5), steps=3)
    last_layer = policy.networks[0].network[-1]
    hook = last_layer.register_forward_hook(lambda *_: states.append(torch.get_rng_state()))
    evaluate(environment := Echo(space), policy, 20)
    hook.remove()
    with torch.random.fork_rng(devices=[]):
        for state, seen, answered in zip(states, environment.shown, environment.answered, strict=True):
            torch.set_rng_state(state)
            np.testing.assert_equal(policy.act(seen), answered)
    assert len({repr(each) for each in environment.answered}) > 10


def test_choices_are_drawn_as_often_as_they_were_demonstrated():
    space = Dict(choices=MultiDiscrete([2, 3], start=[0, 7]), last=Discrete(2))
    actions = {"choices": [[0, 7], [1, 7], [1, 9], [1, 8]], "last": [1, 0, 0, 0]}
    policy = clone(Echo(Discrete(1), space), Demonstrations([0] * 4, actions, [4], False), steps=100)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        drawn = policy.act(np.zeros(10_000))
    shares = [
        *(drawn["choices"] == [1, 7]).mean(0),
        (drawn["choices"][:, 1] == 9).mean(),
        drawn["last"].mean(),
    ]
    assert shares == pytest.approx([0.75, 0.5, 0.25, 0.25], abs=0.03)


def test_the_order_of_keys_does_not_matter():
    backwards = Echo(Dict([("y", Discrete(3)), ("x", Discrete(2))]))
    policy = clone(Echo(PAIR), record(backwards, lambda seen: dict(reversed(seen.items())), 10), steps=60)
    assert policy.act({"y": 2, "x": 0}, greedy=True) == {"x": 0, "y": 2}
    assert len(evaluate(backwards, policy, 1)) == 1


def test_a_box_of_large_whole_numbers_in_a_dict_is_not_rounded():
    space, seen = Dict(time=Box(LARGE, LARGE + 9, (1,), np.int64), action_mask=MultiBinary(2)), []
    environment = BatchedEcho(space)
    environment.action_spaces = {"agent": Discrete(2)}
    shown = record(environment, lambda each: seen.append(each) or {"agent": each["agent"]["time"] % 2}, 9)
    assert seen[0]["agent"]["time"].dtype == torch.int64
    assert shown.actions["agent"].tolist() == (shown.observations["agent"]["time"][:, 0] % 2).tolist()
    assert set(shown.actions["agent"]) == {0, 1}


def weights(space, action_space, observations, actions):
    demonstrations = Demonstrations(observations, actions, [3, 3], False)
    return clone(Echo(space, action_space), demonstrations, steps=1).state_dict()


@pytest.mark.parametrize("space", [*SPACES, PAIR])
@pytest.mark.parametrize("action_space", [None, Discrete(2)])
def test_logs_of_every_layout_give_the_same_clone(space, action_space):
    environment = Echo(space, action_space)
    expected = clone(environment, record(environment, None, 2), steps=1).state_dict()
    steps = environment.shown, environment.answered
    arrays = stacked(space, steps[0]), stacked(environment.action_space, steps[1])
    for log in (steps, arrays, [{"agent": each} for each in arrays]):
        torch.testing.assert_close(weights(space, action_space, *log), expected, rtol=0, atol=0)


def test_a_plain_numpy_archive_holds_a_dicts_parts(tmp_path):
    x, y = np.array([0, 1, 1]), np.array([2, 0, 1])
    for agent in ("", "/agent"):
        parts = {f"observations{agent}/x": x, f"observations{agent}/y": y, f"actions{agent}": y[:, None]}
        np.savez(tmp_path / "log.npz", lengths=[3], terminated=False, **parts)
        policy = clone(Echo(PAIR, Discrete(3)), tmp_path / "log.npz", steps=40)
        assert policy.act({"x": x, "y": y}, greedy=True).tolist() == y.tolist()


def test_one_number_may_have_a_dimension_or_none():
    flat = np.array([0, 1, 1, 0, 1, 0])
    for space in (Discrete(2), Box(0, 1, (1,))):
        torch.testing.assert_close(
            weights(space, None, flat[:, None], flat[:, None]), weights(space, None, flat, flat)
        )
    assert (evaluate(Aim, lambda seen: -seen[0], 3)["return"] == 0).all()
    assert (
        evaluate(Cues(), lambda seen: {a: cue[:, None] for a, cue in seen.items()}, 3)["return"] == 4
    ).all()
    environment = Echo(Discrete(3))
    evaluate(environment, lambda seen: [seen], 2)
    assert environment.answered == environment.shown


@pytest.mark.parametrize(
    ("space", "archive_format"),
    [(Box(-0.1, 0.1, (2,), np.float64), 1), (Box(0, 1, (), np.float16), 1), (GRID, 1), (PAIR, 2)],
)
def test_demonstrations_have_format_2_only_where_1_cannot_hold_them(tmp_path, space, archive_format):
    environment = Echo(space)
    record(environment, None, 9).save(tmp_path / "shown.npz")
    clone(environment, tmp_path / "shown.npz", steps=1).save(tmp_path / "policy")
    with np.load(tmp_path / "shown.npz") as archive, safetensors.safe_open(tmp_path / "policy", "pt") as file:
        assert (int(file.metadata()["lagopt_policy"]), archive["format"]) == (2, archive_format)
    policy = Policy.load(tmp_path / "policy")
    assert all(space.contains(policy.act(seen)) for seen in environment.shown)


@pytest.mark.parametrize(
    ("observations", "message"),
    [
        ({"x": [0, 1]}, r"have the parts \['x'\], but each must be a dict \{'x': one whole number"),
        ({"x": [0, 1], "y": [0, 3]}, "observations of 'agent' at 'y' hold 3"),
        ({"x": [0, 1], "y": [[0, 0], [0, 0]]}, r"at 'y' have shape \(2,\)"),
        ({"x": [0, 1], "y": [0, 1, 1]}, "'y' have 3 rows"),
        ([{"x": 0, "y": 0}, {"x": 0}], r"\['x', 'y'\] at one step, and \['x'\] at another"),
        (np.zeros((2, 2)), "are of type ndarray, but each must be a dict"),
    ],
)
def test_a_log_that_does_not_fit_a_dict_is_named(observations, message):
    with pytest.raises(ValueError, match=message):
        clone(Echo(PAIR, Discrete(2)), Demonstrations(observations, [0, 1], [2], False))


def test_agents_are_not_mistaken_for_parts():
    both = {"x": [0, 1], "y": [0, 1]}
    with pytest.raises(ValueError, match=r"are of \['x', 'y'\]"):
        clone(Echo(PAIR), Demonstrations(both, both, [2], {"x": True, "y": False}))
    with pytest.raises(ValueError, match="both observations and actions as a dict with those keys"):
        clone(Cues(["x", "y"]), Demonstrations(both, {"x": [0, 1]}, [2], False))
    with pytest.raises(ValueError, match="but actions of"):
        Demonstrations(both, {"x": [0, 1]}, [2], {"x": False, "y": False})


def test_experts_and_observations_that_do_not_fit_a_dict_are_named():
    with pytest.raises(ValueError, match="actions of 'agent' are of type int"):
        evaluate(Echo(PAIR), lambda seen: 0, 1)
    policy = clone(Echo(PAIR), record(Echo(PAIR), None, 1), steps=1)
    with pytest.raises(ValueError, match=r"have the parts \['x', 'z'\]"):
        policy.act({"x": 0, "z": 0})
    with pytest.raises(ValueError, match="3 rows, but another part has 2"):
        policy.act({"x": [0, 0], "y": [0, 0, 0]})
    with pytest.raises(ValueError, match="in this environment, but a dict"):
        evaluate(Echo(Dict(x=Discrete(2), z=Discrete(3))), policy, 1)
