import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from torch.optim.optimizer import register_optimizer_step_post_hook

from lagopt import RandomStream, Status
from lagopt_imitate import Comparison, Demonstrations, clone, evaluate, imitate, record
from lagopt_imitate._environments import EnvironmentRunner
from lagopt_imitate._gail.dynamics import LinearDynamics, fit_dynamics
from lagopt_imitate._gail.objective import PolicyLoss
from lagopt_imitate.particles import SpeakerListener, Spread

from .toys import Aim, Cues, right


def mean_return(policy):
    return evaluate(Cues(), policy, 5_000, seed=5)["return"].mean()


def from_a_start(start_share, demonstrated_share, **settings):
    """One round leaves the policy about where it began. A share is that of right answers."""
    start = clone(Cues(), record(Cues(), right(start_share), 300), steps=100)
    demonstrations = record(Cues(), right(demonstrated_share), 300)
    return imitate(Cues(), demonstrations, start=start, rounds=1, episodes=256, **settings)


def test_the_clone_is_returned_where_training_ends_worse():
    result = from_a_start(0.5, 1)
    assert result.comparison.clone_divergence + 0.03 < result.comparison.divergence
    assert result.comparison.gains == pytest.approx({"left": -2, "right": -2}, abs=0.4)
    assert mean_return(result.trained) < 2.4
    assert mean_return(result.policy) > 3.9
    assert "clone is returned" in str(result.solution)


def test_the_clone_is_judged_without_discriminators(monkeypatch):
    prepared, prepare = [], PolicyLoss.prepare
    monkeypatch.setattr(PolicyLoss, "prepare", lambda *given: prepared.append(prepare(*given)))
    result = from_a_start(0.5, 1)
    assert result.solution.model.policy is result.policy is not result.trained
    assert len(prepared) == 1


def test_the_verdict_is_of_the_clone_if_that_is_returned():
    result = from_a_start(0.5, 1, limits={"return": 1}, audit_episodes=2_000)
    assert result.policy is not result.trained
    assert result.solution.constraints["return"].estimate.value == pytest.approx(
        mean_return(result.policy), abs=0.02
    )


def test_where_both_miss_a_limit_the_nearer_is_returned():
    with pytest.warns(UserWarning, match="not met"):
        result = from_a_start(0.5, 1, limits={"return": 4.1}, audit_episodes=500, max_seconds=0)
    assert mean_return(result.policy) > 3.9
    assert (result.solution.feasible, result.solution.status) == (False, Status.OUT_OF_TIME)


def test_ctrl_c_during_the_comparison_keeps_the_training():
    steps_after_training = []

    def interrupt(*_):
        if steps_after_training:
            raise KeyboardInterrupt

    def at_a_check(row):
        steps_after_training.extend([row] if row["step"] == 8 else [])

    with register_optimizer_step_post_hook(interrupt):
        result = from_a_start(0.5, 1, callbacks=[at_a_check])
    assert (result.comparison, result.solution.status, result.solution.steps) == (None, Status.INTERRUPTED, 8)
    assert result.policy is result.trained


def test_a_clone_that_breaks_a_limit_is_not_returned():
    result = from_a_start(1, 0.5, limits={"return": 3}, audit_episodes=2_000)
    assert result.comparison.favours_clone
    assert result.solution.feasible
    assert mean_return(result.policy) > 3


@pytest.mark.parametrize(
    ("divergence", "gains", "expected"),
    [
        (0.1, [1, 1], False),
        (0.3, [1, 1], True),
        (0.1, [-1, -1], True),
        (0.1, [-1, 1], False),
        (0.1, [-1, 0], True),
        (0.1, [-0.1] * 2, False),
    ],
)
def test_the_clone_is_favoured_by_its_likeness_or_by_the_agents_returns(divergence, gains, expected):
    comparison = Comparison(divergence, 0.2, dict(zip("ab", gains, strict=True)), {"a": 0.1, "b": 0.1})
    assert comparison.favours_clone is expected


def test_like_agents_share_a_network_and_keep_their_roles():
    def contrary(seen):
        return {"left": seen["left"], "right": 1 - seen["right"]}

    policy = clone(Cues(), record(Cues(), contrary, 50), steps=300)
    assert len(policy.networks) == 1
    assert policy.act({"left": 1, "right": 1}, greedy=True) == {"left": 1, "right": 0}


def test_like_agents_keep_their_own_noise():
    environment, noise = Cues(), np.random.default_rng(0).normal(size=(500, 1))
    environment.action_spaces = dict.fromkeys(environment.action_spaces, Box(-9, 9, (1,)))
    seen = {"left": np.zeros(500, int), "right": np.zeros(500, int)}
    policy = clone(
        environment, Demonstrations(seen, {"left": noise / 10, "right": noise}, [500], False), steps=500
    )
    with RandomStream(0, torch.device("cpu")):
        drawn = policy.act(seen)
    assert [drawn["left"].std(), drawn["right"].std()] == pytest.approx([0.1, 1], rel=0.3)


@pytest.mark.parametrize(
    ("environment", "fits"), [(SpeakerListener(), True), (Spread(), True), (Aim, False), (Cues(), False)]
)
def test_the_linear_model_is_used_only_where_it_fits(environment, fits):
    policy = clone(environment, record(environment, None, 20), steps=1)
    with EnvironmentRunner(environment) as runner, RandomStream(0, torch.device("cpu")):
        assert (fit_dynamics(runner, policy, 200) is not None) is fits


def test_the_models_action_values_are_the_gradient_through_its_steps():
    transition, control, slopes = (
        torch.tensor(np.random.default_rng(0).normal(size=shape)) / 2 for shape in ((3, 3), (3, 2), (6, 3))
    )
    actions, state, value = torch.zeros(6, 2).double().requires_grad_(), torch.zeros(3).double(), 0
    for step, (action, slope) in enumerate(zip(actions, slopes, strict=True), 1):
        state = transition @ state + control @ action
        value = value + 0.9**step * slope @ state
    value.backward()
    model = LinearDynamics(transition, control)
    found = model.action_values(model.accumulated(slopes))
    torch.testing.assert_close(found * 0.9 ** torch.arange(6).double()[:, None], actions.grad)
