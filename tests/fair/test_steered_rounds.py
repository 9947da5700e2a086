"""A forecast only steers. These are made up, so that a short fit takes the second round and the noise."""

from dataclasses import replace

import numpy as np
import pytest

from lagopt import Sense
from lagopt_fair import FairEncoder, Leakage, LimitNotMetError, Rate
from lagopt_fair._forms.gaussian import certification, defaults
from lagopt_fair._forms.gaussian.steering import LeakageForecast
from lagopt_fair._forms.gaussian.training import Trainer


@pytest.fixture
def forecast(monkeypatch):
    """Sets the rate that is forecast. The leakage is always too high, until noise is added."""
    choose = defaults.choose

    def briefly(*arguments):
        usual = choose(*arguments)
        return usual._replace(solver=replace(usual.solver, steps=160, repairs=0), batch_size=64)

    def set_rate(rate):
        def made_up(setup, problem, variance=0.0):
            return LeakageForecast(rate, {"leakage": (0.0, 0.0 if variance else 9.0)})

        monkeypatch.setattr(LeakageForecast, "of", staticmethod(made_up))

    monkeypatch.setattr(defaults, "choose", briefly)
    return set_rate


def test_a_second_round_with_noise_is_judged_at_the_stated_rate_and_resumes(make_people, forecast, tmp_path):
    table, _ = make_people(600)
    encoder = FairEncoder("sex", {"leakage": 0.6, "rate": 8}, checkpoint=tmp_path, random_state=0)
    forecast(3.0)
    z, verdict = encoder.fit(table).transform(table), encoder.verdict_
    assert (tmp_path / "run-2.pt").exists()
    assert encoder.fitted_.form.model.noise_share > 0
    assert (verdict["rate"].limit, verdict["rate"].met) == (8, True)
    assert verdict["rate"].estimate == pytest.approx(encoder.fitted_.form.rate, rel=1e-4)
    assert "trees" in verdict["leakage"].probes

    forecast(3.0 + 1e-6)  # as on a machine that rounds in another way
    np.testing.assert_array_equal(encoder.fit(table).transform(table), z)
    assert encoder.verdict_ == verdict


def test_the_decoder_learns_noise_that_the_certificate_added(make_people, forecast, monkeypatch):
    """The fixture makes the default fit brief. No leakage is forecast here."""
    climb = certification._climb
    monkeypatch.setattr(certification, "_climb", lambda *given: (0.75, climb(*given)[1]))
    table, _ = make_people(1500)

    def fitted():
        return FairEncoder("sex", {"parity_gap": 0.9}, random_state=0).fit(table)

    refitted = fitted()
    monkeypatch.setattr(Trainer, "refit_objective", lambda trainer: None)
    stale = fitted()
    np.testing.assert_array_equal(refitted.transform(table), stale.transform(table))
    assert refitted.verdict_ == stale.verdict_
    assert refitted.score(table) > stale.score(table) + 0.1


class RateFloor(Rate):
    sense = Sense.AT_LEAST
    falls_with_noise = False
    ideal = None


def test_a_subclass_of_rate_is_not_taken_for_the_rate(make_people, forecast):
    forecast(3.0)
    encoder = FairEncoder("sex", [Leakage(0.9), RateFloor(1e6)], random_state=0)
    with pytest.raises(LimitNotMetError) as error:
        encoder.fit(make_people(300)[0])
    assert not error.value.verdict["rate"].met
