import numpy as np
import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from lagopt_imitate import Demonstrations, clone, evaluate, imitate, record
from lagopt_imitate._gail.critic import Rewards, generalised_advantages

from .toys import Aim, Cues, Exit, right


def score(environment, policy, column="return"):
    return evaluate(environment, policy, 500, seed=9)[column].mean()


@pytest.fixture(scope="module")
def clueless():
    return clone(Cues(), record(Cues(), None, 200), steps=20)


def test_cloning_matches_the_demonstrated_frequencies():
    policy = clone(Cues(), record(Cues(), right(0.8), 500), steps=200)
    assert score(Cues(), policy) == pytest.approx(0.8 * 4, abs=0.15)


def test_an_interrupted_cloning_is_not_returned_as_a_policy():
    def interrupt(*_):
        raise KeyboardInterrupt

    demonstrations = record(Cues(), right(0.8), 20)
    with register_optimizer_step_post_hook(interrupt), pytest.raises(KeyboardInterrupt):
        clone(Cues(), demonstrations, steps=20)


@pytest.mark.parametrize("method", ["centralised", "Decentralized", "independent"])
def test_gail_learns_from_a_clueless_start(method, clueless):
    result = imitate(
        Cues(), record(Cues(), right(1), 50), method=method, start=clueless, rounds=25, episodes=64
    )
    assert score(Cues(), result.start) < 2.3
    assert score(Cues(), result.trained) > 3.7


def test_both_sides_of_a_zero_sum_game_learn_to_be_like_their_experts(clueless):
    demonstrations = record(Cues(), right(1), 50)
    settings = {"method": "zero-sum", "experts": right(1), "start": clueless, "rounds": 25, "episodes": 64}
    played = evaluate(Cues(), imitate(Cues(), demonstrations, **settings).trained, 500).mean()
    assert min(played["return:left"], played["return:right"]) > 3.5


def test_gail_learns_continuous_actions_in_a_gymnasium_environment():
    start = clone(
        Aim,
        record(Aim, lambda seen: np.random.default_rng(int(1e6 * abs(seen[0]))).uniform(-1, 1, 1), 40),
        steps=20,
    )
    result = imitate(Aim, record(Aim, np.negative, 40), start=start, rounds=45, episodes=32)
    assert score(Aim, result.start) < -3
    assert score(Aim, result.trained) > -1.5


@pytest.mark.parametrize("leaves", [0, 1])
def test_the_learner_ends_an_episode_as_soon_as_the_expert_does(leaves):
    """A reward of one sign would favour long episodes, or short ones, whatever was shown."""
    demonstrations = record(Exit(), lambda seen: {"agent": torch.full((len(seen["agent"]),), leaves)}, 100)
    start = clone(Exit(), record(Exit(), None, 100), steps=20)
    policy = imitate(Exit(), demonstrations, start=start, rounds=25, episodes=64).trained
    assert score(Exit(), policy, "length") == pytest.approx(demonstrations.lengths.mean(), abs=0.5)


def test_only_the_kind_of_ending_tells_these_demonstrations_apart():
    start = clone(Exit(), record(Exit(), None, 100), steps=20)
    lengths = []
    for terminated in (True, False):
        demonstrations = Demonstrations(np.zeros((100, 1)), [0, 1] * 50, [2] * 50, terminated)
        policy = imitate(Exit(), demonstrations, start=start, rounds=25, episodes=64).trained
        lengths.append(score(Exit(), policy, "length"))
    assert lengths[0] + 2 < lengths[1]


def test_advantages_on_paper_bootstrap_a_truncation_and_not_a_termination():
    amounts, values = (
        torch.tensor([[1.0, 2, 3], [1, 2, 9], [1, 2, 9]]),
        torch.tensor([0.0, 4, 8, 16]).expand(3, 4),
    )
    running = torch.tensor([[True, True, True], [True, True, False], [True, True, False]])
    rewards = Rewards(amounts[None], running[None], torch.tensor([[False, False, True]]), -torch.ones(1))
    # The deltas are [3, 2, 3], [3, 2] and [3, 2 + 0.5 * -2 - 4].
    expected = [[3 + 2 / 4 + 3 / 16, 2 + 3 / 4, 3], [3 + 2 / 4, 2, 0], [3 - 3 / 4, -3, 0]]
    assert generalised_advantages(rewards, values, discount=0.5, gae_lambda=0.5).tolist() == [expected]


def test_a_stopped_run_goes_on_from_its_checkpoint(tmp_path, clueless):
    demonstrations, steps = record(Cues(), right(1), 50), []
    settings = {"start": clueless, "rounds": 25, "episodes": 64, "checkpoint": tmp_path / "run.pt"}
    imitate(Cues(), demonstrations, callbacks=[lambda row: row["step"] >= 80], **settings)
    result = imitate(Cues(), demonstrations, callbacks=[lambda row: steps.append(row["step"])], **settings)
    assert steps == [120, 160, 200]
    assert score(Cues(), result.trained) > 3.7
    with pytest.raises(ValueError, match="other demonstrations"):
        imitate(Cues(), record(Cues(), right(0), 50), **settings)


def test_a_start_with_its_agents_in_another_order_is_refused(clueless):
    turned = Cues(["right", "left"])
    with pytest.raises(ValueError, match="in order"):
        imitate(turned, record(turned, None, 2), start=clueless)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "central"}, "one of centralised"),
        ({"method": "zero-sum", "side": ["left", "right"]}, "some, but not all"),
        ({"method": "zero-sum", "side": ["up"]}, "some, but not all"),
        ({"side": ["left"]}, "side= goes with"),
        ({"experts": right(1)}, "experts= goes with"),
        ({"rounds": 0}, "rounds must be"),
        ({"episodes": 3}, "at least 4"),
        ({"limits": {"collisions": 1}}, "cost:KEY"),
        ({"limits": {"return": "high"}}, "needs a number"),
        ({"limits": {"return:up": 1}}, "names no agent"),
        ({"limits": {"cost:one": 1}}, "does so for: 'ones'"),
        ({"limits": [torch.sum]}, "a list of Return and Cost"),
    ],
)
def test_a_mistaken_setting_is_named(settings, message, clueless):
    with pytest.raises(ValueError, match=message):
        imitate(Cues(), record(Cues(), None, 2), start=clueless, **settings)
