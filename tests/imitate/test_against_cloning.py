import numpy as np
import pytest
import torch

from lagopt import RandomStream
from lagopt_imitate import Comparison, clone, evaluate, imitate, record
from lagopt_imitate._environments import EnvironmentRunner
from lagopt_imitate._gail.dynamics import LinearDynamics, fit_dynamics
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


def test_the_verdict_is_of_the_clone_if_that_is_returned():
    result = from_a_start(0.5, 1, limits={"return": 1}, audit_episodes=2_000)
    assert result.policy is not result.trained
    assert result.solution.constraints["return"].estimate.value == pytest.approx(
        mean_return(result.policy), abs=0.02
    )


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
        (0.1, [-0.1] * 2, False),
    ],
)
def test_the_clone_is_favoured_by_its_likeness_or_by_every_agents_return(divergence, gains, expected):
    comparison = Comparison(divergence, 0.2, dict(zip("ab", gains, strict=True)), {"a": 0.1, "b": 0.1})
    assert comparison.favours_clone is expected


def test_like_agents_share_a_network_and_keep_their_roles():
    def contrary(seen):
        return {"left": seen["left"], "right": 1 - seen["right"]}

    policy = clone(Cues(), record(Cues(), contrary, 50), steps=300)
    assert len(policy.networks) == 1
    assert policy.act({"left": 1, "right": 1}, greedy=True) == {"left": 1, "right": 0}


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
