import numpy as np
import pytest
import torch

from lagopt_fair import FairEncoder
from lagopt_imitate import Cost, Return, clone, evaluate, imitate, record
from lagopt_imitate._gail.limits import mean_with_interval

from .toys import Aim, Cues, right


@pytest.fixture(scope="module")
def limited():
    """The demonstrations have a return of 2.4, and cost 4 ones."""
    demonstrations = record(Cues(), right(0.6), 1000)
    start = clone(Cues(), demonstrations, steps=100)

    def run(limits, **settings):
        result = imitate(
            Cues(), demonstrations, limits=limits, start=start, episodes=128, **{"rounds": 50} | settings
        )
        return result.solution, evaluate(Cues(), result.policy, 20_000, seed=5).mean()

    return run


def test_a_floor_lifts_the_policy_above_its_demonstrations_and_no_further(limited):
    solution, played = limited({"return": 3.2})
    verdict = solution.constraints["return"]
    assert verdict.met
    assert verdict.multiplier > 0
    assert verdict.value == pytest.approx(verdict.estimate.low)
    assert 3.2 <= played["return"] < 3.45


def test_a_ceiling_and_one_agents_floor_are_kept_together_in_zero_sum_training(limited):
    solution, played = limited([Cost(3.0, "ones"), Return(2.8, "left")], method="zero-sum")
    assert solution.feasible
    assert played["cost:ones"] <= 3.0
    assert played["return:left"] >= 2.8


def test_a_slack_floor_costs_nothing(limited):
    solution, played = limited({"return": 1.0}, rounds=100)
    assert solution.constraints["return"].multiplier == 0
    assert played["return"] == pytest.approx(2.4, abs=0.2)


def test_an_impossible_floor_is_not_met(limited):
    with pytest.warns(UserWarning, match="return >= 4.1 is not met"):
        solution, _ = limited({"return": 4.1}, rounds=5, audit_episodes=500)
    assert not solution.feasible


def test_a_run_that_is_cut_short_is_audited_too(limited):
    with pytest.warns(UserWarning, match="not met"):
        solution, played = limited({"return": 3.2}, max_seconds=0)
    assert solution.constraints["return"].estimate.value == pytest.approx(played["return"], abs=0.05)


def test_a_cost_comes_from_a_gymnasium_info():
    demonstrations = record(Aim, np.negative, 40)  # Their effort is 2.5.
    result = imitate(
        Aim, demonstrations, limits={"cost:effort": 2.0}, rounds=20, episodes=32, audit_episodes=300
    )
    assert result.solution.feasible
    assert 1 < evaluate(Aim, result.policy, 300, seed=5)["cost:effort"].mean() <= 2.0


@pytest.mark.parametrize("chance", [0.001, 0.01, 0.05, 0.5])
def test_the_interval_covers_a_rare_cost(chance):
    draws = torch.rand(400, 200, generator=torch.Generator().manual_seed(0)) < chance
    misses = sum(mean_with_interval(each.double(), 0.05).high < chance for each in draws)
    assert misses <= 0.05 * len(draws)


def test_a_limit_on_episodes_is_refused_for_a_table():
    table = np.random.default_rng(0).normal(size=(200, 2))
    with pytest.raises(ValueError, match="limit on episodes"):
        FairEncoder(limits={"return": 1}).fit(table, sensitive_features=table[:, 0] > 0)
