"""Terms from a stranger's package, with the mistakes that their authors make."""

from dataclasses import dataclass

import pytest
import torch

import lagopt
from lagopt import DescentAscent, Sense, at_most, weighted_sum
from lagopt_fair import FairEncoder, Leakage, LimitNotMetError, LimitWarning, ParityGap, write_report


def energy(encoded):
    return encoded.z.square().mean()


@dataclass(frozen=True)
class LimitSecond:
    bandwidth: float = 1.0
    limit: float = 50.0
    name: str = "theirs"
    sense: Sense = Sense.AT_MOST
    kind: str = "certified"

    def __call__(self, encoded):
        return energy(encoded)


@pytest.fixture
def people(make_people):
    return make_people(400)[0][["sex", "height"]]


@pytest.fixture
def fit(people, own_registry):
    def fitted(theirs, **params):
        if theirs is not None:
            lagopt.register("theirs", theirs)
        solver = DescentAscent(lr=2e-2, steps=60, repairs=0, check_every=30)
        params = {"limits": {"theirs": 40}, "solver": solver, "random_state": 0} | params
        return FairEncoder("sex", **params).fit(people)

    return fitted


def test_a_limit_that_lands_in_another_argument_is_refused(fit):
    with pytest.raises(ValueError, match=r"given the limit 40, but holds 50\.0"):
        fit(LimitSecond)


@pytest.mark.parametrize("wrong", [energy, LimitSecond(), lambda limit, other: None, lambda limit: energy])
def test_something_that_makes_no_constraint_is_named(fit, wrong):
    with pytest.raises(ValueError, match="The plugin's 'theirs' is called with the limit alone"):
        fit(wrong)


def test_the_verdict_has_the_name_that_was_asked_for(fit):
    assert list(fit(lambda limit: at_most(energy, limit, name="parity_gap")).verdict_) == ["theirs"]


def test_a_function_whose_limit_has_a_default_is_still_a_limit(fit):
    assert fit(lambda most=1.0: at_most(energy, most)).verdict_["theirs"].limit == 40


def test_a_limit_with_no_audit_gets_room_for_chance(fit):
    verdict = fit(lambda limit: LimitSecond(limit=limit)).verdict_["theirs"]
    assert (verdict.kind, verdict.confidence) == ("measured", 0.95)
    assert verdict.value == verdict.interval[1] > verdict.estimate


def test_a_bare_figure_is_not_passed_off_as_more(fit, people, tmp_path):
    encoder = fit(lambda limit: at_most(lambda encoded: 0 * energy(encoded), limit))
    assert (encoder.verdict_["theirs"].kind, encoder.verdict_["theirs"].confidence) == ("measured", None)
    write_report(encoder, people, None, tmp_path / "report.html")
    assert "no margin for sampling error" in (tmp_path / "report.html").read_text()


def test_an_objective_that_is_not_finite_releases_no_untrained_encoder(fit):
    with pytest.raises(ValueError, match=r"Nothing was learned.*objective"):
        fit(lambda: lambda encoded: encoded.z.log().mean(), limits={"rate": 5}, objective="theirs")


def test_a_figure_of_nan_is_explained(fit):
    with pytest.raises(LimitNotMetError), pytest.warns(LimitWarning, match="Not finite.*'theirs'"):
        fit(lambda limit: at_most(lambda encoded: energy(encoded) * torch.nan, limit))


def test_a_term_that_needs_the_label_can_ask_for_it(fit):
    with pytest.raises(ValueError, match="'theirs' needs a label"):
        fit(lambda limit: at_most(lambda encoded: encoded.labels("theirs").float().mean(), limit))


@pytest.mark.parametrize("wrap", [lambda term: term, lambda term: weighted_sum((1.0, term))])
def test_a_wrapped_leakage_is_audited_and_gets_a_rate(fit, wrap):
    encoder = fit(None, limits=[at_most(wrap(Leakage(9.0)), 0.5, name="outer")])
    verdict = encoder.verdict_["outer"]
    assert (verdict.kind, verdict.limit) == ("audited", 0.5)
    assert verdict.value > verdict.estimate
    assert "default_rate" in encoder.history_


def test_a_wrapped_gap_is_certified_at_the_outer_limit(fit):
    wrapped, plain = (
        fit(None, limits=[gap]).verdict_ for gap in (at_most(ParityGap(0.1), 0.8), ParityGap(0.8))
    )
    assert wrapped == plain
    assert plain["parity_gap"].kind == "certified"


def test_a_gap_inside_a_sum_is_refused(fit):
    with pytest.raises(ValueError, match="certified only as a limit of its own"):
        fit(None, limits=[at_most(weighted_sum((2.0, ParityGap(0.4))), 0.8)])
