"""Whatever wraps, weighs or sweeps a term keeps all that the term declares."""

import cProfile
import sys
from functools import partial

import pytest
import torch
from torch import nn

from lagopt import (
    ConstraintTerm,
    DescentAscent,
    Estimate,
    Hints,
    Measurement,
    Problem,
    at_least,
    at_most,
    check_constraint,
    equal_to,
    inspect_term,
    sweep,
    weighted_sum,
)

BRIEF = DescentAscent(steps=20, check_every=10, repairs=0)


class Audited(ConstraintTerm):
    """Its plain value is near 0, and its audit finds 8 to 10."""

    tolerance, ideal, headroom = 0.25, 0.0, 0.5
    falls_with_noise = needs_rate = needs_label = True

    def __init__(self):
        super().__init__(5.0, name="inner")

    def __call__(self, output):
        return Measurement(1e-3 * output.square().mean(), rows=len(output))

    def audit(self, validation, training):
        return Estimate(9.0, 8.0, 10.0)


def problem(constraint):
    model = nn.Linear(1, 1)
    nn.init.ones_(model.weight), nn.init.zeros_(model.bias)
    return Problem(torch.mean, [constraint], model=model, data=torch.arange(6.0)[:, None].split(2))


def spread(output):
    return output.max() - output.min()


@pytest.mark.parametrize(
    ("wrapped", "value"),
    [
        (at_most(Audited(), 5.0), 10.0),
        (at_least(Audited(), 9.0), 8.0),
        (equal_to(Audited(), 9.5), 8.0),
        (at_most(at_most(Audited(), 20.0), 5.0, surrogate=torch.mean), 10.0),
        (at_most(weighted_sum((2.0, Audited())), 15.0), 20.0),
        (at_most(weighted_sum((-1.0, Audited())), -9.0), -8.0),
        (at_most(weighted_sum((1.0, Audited()), (2.0, spread)), 19.0), 20.0),
    ],
)
def test_the_audit_of_a_wrapped_term_decides(wrapped, value):
    (result,) = problem(wrapped).start().finish().constraints.values()
    assert (result.value, result.met) == (value, False)


def test_a_sweep_of_a_wrapped_term_is_audited_at_each_limit():
    swept = sweep(problem(at_most(Audited(), 5.0, name="outer")), BRIEF, limits={"outer": [11.0, 9.0]})
    assert swept.table["feasible"].tolist() == [True, False]


def test_hints_are_kept_and_weighed():
    assert inspect_term(at_most(Audited(), 5.0)).hints == Hints(0.25, 0.0, 0.5, True, True, True)
    doubled = at_most(weighted_sum((2.0, Audited())), 5.0)
    assert inspect_term(doubled).hints == Hints(0.5, 0.0, 1.0, True, True, True)
    assert at_most(Audited(), 5.0, tolerance=0.0).tolerance == 0.0
    assert inspect_term(at_least(Audited(), 5.0)).hints == Hints(None, None, 0.5, False, True, True)


def test_a_run_reads_a_hint_before_and_after_prepare_and_no_more():
    class Counting(Audited):
        reads, allowed = 0, 0.0

        @property
        def tolerance(self):
            self.reads += 1
            return self.allowed

        def prepare(self, output):
            self.allowed = 6.0

    stated = problem(at_most(weighted_sum((1.0, at_most(term := Counting(), 5.0))), 5.0))
    term.reads = 0
    run = stated.start(BRIEF)
    assert term.reads == 2
    assert run.finish().feasible


class Holder(ConstraintTerm):
    def __init__(self):
        super().__init__(5.0, name="holder")
        self.inner = Audited()

    def __call__(self, output):
        return self.inner(output)


class PlainHolder:
    def __init__(self):
        self.inner = Audited()

    def __call__(self, output):
        return self.inner(output)

    def value(self, output):
        return self.inner(output).value


class Experiment:
    def __init__(self, term):
        self.term = term

    def size(self, output):
        return self.term(output)


def audited_function(output):
    return output.mean()


audited_function.audit = Audited().audit
INNER = Audited()
TERMS = nn.ModuleDict({"a": INNER})


@pytest.mark.parametrize(
    "hiding",
    [
        Holder(),
        PlainHolder(),
        PlainHolder().value,
        partial(INNER),
        partial(lambda term, output: term(output), INNER),
        INNER.__call__,
        lambda output: 2 * INNER(output).value,
        (lambda term: lambda output: term(output))(INNER),
        Experiment(INNER).size,
        lambda output: TERMS["a"](output),
        lambda output, *, term=INNER: term(output),
        lambda output: INNER(output) if output.max() > 4 else output.mean(),
        lambda output: audited_function(output),
        torch.compile(lambda output: INNER(output), backend="eager"),
        weighted_sum((1.0, Audited()), (1.0, lambda output: INNER(output))),
    ],
)
def test_a_wrapper_that_would_drop_an_audit_is_refused(hiding):
    with pytest.raises(ValueError, match=r"(Audited 'inner'|audited_function), which has an audit"):
        problem(at_most(hiding, 5.0)).start().finish()


def test_a_hidden_audit_is_refused_on_plain_variables_and_by_check_constraint():
    hiding = at_most(Experiment(INNER).size, 5.0)
    with pytest.raises(ValueError, match="has an audit"):
        Problem(torch.sum, [hiding], variables=torch.ones(2)).solve()
    with pytest.raises(ValueError, match="has an audit"):
        check_constraint(hiding, torch.ones(2))


def test_a_hidden_audit_is_refused_under_a_profiler_which_keeps_running():
    with cProfile.Profile():
        before = sys.getprofile(), sys.gettrace()
        with pytest.raises(ValueError, match="has an audit"):
            problem(at_most(Experiment(INNER).size, 5.0)).start()
        assert (sys.getprofile(), sys.gettrace()) == before


def test_a_function_may_hold_an_audited_term_that_it_does_not_call():
    settings = {"budget": 2.0, "audited": Audited()}
    share = at_most(lambda output: output.mean() / settings["budget"] / settings["audited"].limit, 1.0)
    assert problem(share).start().finish().feasible


class Follower(nn.Linear):
    steps = 1

    def loss(self, output):
        return (self.bias - 1).square().sum()


class Opposed(nn.Module):
    def __init__(self):
        super().__init__()
        self.follower = Follower(1, 1)
        nn.init.zeros_(self.follower.bias)

    def adversaries(self):
        return [self.follower]

    def forward(self, output):
        return output.mean() + self.follower.bias.sum()


@pytest.mark.parametrize(
    "hide",
    [
        lambda term: Experiment(term).size,
        lambda term: partial(lambda terms, output: terms[0](output), nn.ModuleList([term])),
    ],
)
def test_an_adversary_that_would_never_be_trained_is_refused(hide):
    with pytest.raises(ValueError, match="Constraint 'it' calls Opposed, whose adversaries"):
        problem(at_most(hide(Opposed()), 5.0, name="it")).start()
    for solver in (None, BRIEF):
        with pytest.raises(ValueError, match="The objective calls Opposed, whose adversaries"):
            Problem(hide(Opposed()), variables=torch.ones(2)).start(solver)


def test_a_function_may_call_a_term_whose_adversary_is_trained_elsewhere():
    term = Opposed()
    Problem(lambda x: term(x), [at_most(term, 5.0)], variables=torch.ones(2)).solve(BRIEF)
    assert term.follower.bias > 0


def test_the_adversary_of_a_term_inside_a_module_is_not_trained_with_the_model():
    outer = nn.Sequential(Opposed())
    problem(at_most(outer, -50.0)).solve(BRIEF)
    assert outer[0].follower.bias > 0


def test_a_plain_measure_may_have_attributes_named_like_hints():
    class Within:
        tolerance, ideal = 5.0, torch.zeros(7)

        def __call__(self, output):
            return output.mean()

    assert not problem(at_most(Within(), 1.0)).start().finish().feasible


@pytest.mark.parametrize(
    "parts", [3, "abc", ("a", "b"), nn.Linear(1, 1), nn.ModuleList([nn.Tanh()]), lambda x: x, lambda: 3, {}]
)
def test_an_attribute_may_be_named_parts_by_chance(parts):
    class Term(ConstraintTerm):
        def __call__(self, output):
            return output.mean()

    term = Term(5.0, name="term")
    term.parts = parts
    assert problem(term).solve(BRIEF).feasible
