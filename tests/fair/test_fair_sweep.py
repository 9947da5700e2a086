import numpy as np
import pytest

from lagopt import DescentAscent, register
from lagopt_fair import FairEncoder, LimitNotMetError, ParityGap, Rate, sweep


def quick(limits=None, **params):
    solver = DescentAscent(lr=2e-2, steps=250, repairs=1)
    return FairEncoder("sex", limits, **{"solver": solver, "random_state": 0, "n_components": 2, **params})


@pytest.fixture(scope="module")
def people(make_people):
    return make_people(2000)


def test_a_looser_limit_buys_utility_and_each_encoder_keeps_its_own(people):
    X, template = people[0], quick({"leakage": 0.2})
    found = sweep(template, {"rate": [3, 0.5, 1.5]}, X)
    table = found.table.sort_values("rate_limit")
    assert found.table.rate_limit.tolist() == [3, 0.5, 1.5]
    assert table.met.all()
    assert table.utility.diff().min() > 0.1
    assert (table.rate <= table.rate_limit).all()
    assert [each.score(X) for each in found.encoders] == pytest.approx(found.table.utility.tolist(), abs=0.2)
    assert [each.limits for each in found.encoders] == [{"leakage": 0.2, "rate": r} for r in (3, 0.5, 1.5)]
    assert len({each.fitted_.form.key for each in found.encoders}) == 3
    assert not hasattr(template, "verdict_")


def test_a_limit_in_other_units_is_swept_in_them_and_one_that_is_missed_releases_nothing(
    people, own_registry
):
    class RateInBits(Rate):
        def __init__(self, limit, **settings):
            super().__init__(limit * np.log(2), **settings)

    register("bits", RateInBits)
    held_down = quick(multipliers={"bits": 0.5}, solver=DescentAscent(steps=60, repairs=0))
    found = sweep(held_down, {"bits": [0.01, 20]}, people[0])
    assert [each.verdict_["bits"].limit for each in found.encoders] == pytest.approx(
        np.log(2) * np.array([0.01, 20])
    )
    assert found.table.met.tolist() == [False, True]
    with pytest.raises(LimitNotMetError):
        found.encoders[0].transform(people[0])


def test_two_values_that_a_constraint_rounds_to_one_limit_are_refused(people, own_registry):
    class WholeNats(Rate):
        def __init__(self, limit, **settings):
            super().__init__(int(limit), **settings)

    register("whole", WholeNats)
    with pytest.raises(ValueError, match="makes the same limit of two values"):
        sweep(quick(), {"whole": [2.2, 2.7]}, people[0])


def test_the_certificates_of_all_settings_share_the_risk(people, monkeypatch):
    risks, real = [], ParityGap.certificate

    def watched(gap, outputs, most_rows=None):
        risks.extend([gap.risk] * (most_rows is None))
        return real(gap, outputs, most_rows)

    monkeypatch.setattr(ParityGap, "certificate", watched)
    template = quick(objective="label", n_components=1, solver=DescentAscent(lr=2e-2, steps=100, repairs=0))
    found = sweep(template, {"parity_gap": [0.3, 0.5]}, *people)
    assert found.table.met.all()
    assert {each.verdict_["parity_gap"].kind for each in found.encoders} == {"certified"}
    assert max(risks) == pytest.approx(0.05 / 2)


@pytest.mark.parametrize(
    ("own", "swept", "message"),
    [
        (None, {}, "Nothing is swept"),
        (None, {"leakage": 0.1}, "give a list of numbers"),
        (None, {"lekage": [0.1]}, "Did you mean 'leakage'"),
        (None, {"leakage": [0.1, -1]}, "must be 0 or more"),
        (None, {"parity_gap": [0.5, 0.4, 0.01]}, "cannot be certified at 0.01"),
        (None, {"rate": np.arange(1, 200)}, "the most is 100"),
        ({"rate": 1}, {"C1": [2, 8]}, "'rate' and 'C1' are the same limit"),
        ([Rate(1)], {"leakage": [0.1]}, "limits as a dict"),
    ],
)
def test_a_mistake_is_named_before_training(people, monkeypatch, own, swept, message):
    monkeypatch.setattr("lagopt.Run.solve", lambda run: pytest.fail("training began"))
    with pytest.raises(ValueError, match=message):
        sweep(quick(own), swept, people[0])
