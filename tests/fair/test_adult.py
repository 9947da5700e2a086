"""On real data, with default settings."""

from lagopt_fair import FairEncoder
from lagopt_fair.datasets import load_paper_adult


def test_a_limit_that_binds_ends_near_it_and_a_slack_one_has_its_multiplier_at_the_floor():
    train, test = load_paper_adult()
    limits = {"rate": 10, "leakage": 0.15, "opportunity_leakage": 0.6}
    encoder = FairEncoder(["sex"], limits, random_state=0).fit(train.drop(columns="income"), train.income)
    rate, leakage, slack = encoder.verdict_.values()
    assert 9.7 < rate.value <= 10
    assert 0.11 < leakage.value <= 0.15
    assert min(rate.multiplier, leakage.multiplier) > 0.1
    assert slack.multiplier == 0
    assert encoder.score(test) > -3.0
