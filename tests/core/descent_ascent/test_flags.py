"""A flag that `forward` decides alike on every batch may differ on all rows together."""

import pytest
import torch
from torch import nn

from lagopt import Lagrangian, Problem, at_most

GROUP = torch.arange(1_000) % 20 == 0
X = torch.randn(1_000, 1, generator=torch.Generator().manual_seed(0)) + 2 * GROUP[:, None]
BATCHES = list(zip(X.split(50), GROUP.split(50), strict=True))


def gap(scores, group):
    return scores[group].mean() - scores[~group].mean()


class Scorer(nn.Linear):
    """No batch has the 30 rows of the rare group that it wants for a gap."""

    def __init__(self, note):
        super().__init__(1, 1)
        nn.init.ones_(self.weight)
        self.note, self.has_enough, self.verbose = note, False, False

    def forward(self, batch):
        scores = super().forward(batch[0])[:, 0]
        return scores, batch[1], self.note(self, bool(batch[1].sum() >= 30), scores, batch[1])


def gap_if(is_on):
    return lambda out: gap(*out[:2]) if is_on() else 0 * out[0].sum()


def in_an_attribute():
    model = Scorer(lambda *_: None)

    def note(model, has_enough, *_):
        if has_enough:
            model.has_enough = True

    model.note = note
    return model, gap_if(lambda: model.has_enough)


def in_a_dict():
    state = {"on": False}

    def note(_, has_enough, *__):
        state["on"] = has_enough

    return Scorer(note), gap_if(lambda: state["on"])


def in_a_closure():
    is_on = False

    def note(_, has_enough, *__):
        nonlocal is_on
        is_on = has_enough

    return Scorer(note), gap_if(lambda: is_on)


def in_the_output():
    model = Scorer(lambda _, has_enough, *rows: gap(*rows) if has_enough else None)
    return model, lambda out: 0 * out[0].sum() if out[2] is None else out[2]


KINDS = [in_an_attribute, in_a_dict, in_a_closure, in_the_output]


@pytest.mark.parametrize("kind", KINDS)
def test_solve_judges_it_on_all_rows_at_once(kind):
    model, measure = kind()
    limit = at_most(measure, 0.1, name="gap")
    problem = Problem(lambda out: out[0].square().mean(), [limit], model=model, data=BATCHES)
    result = problem.start().finish().constraints["gap"]
    assert (result.met, result.value) == (False, pytest.approx(gap(X, GROUP).item()))


@pytest.mark.parametrize("kind", KINDS)
def test_judge_refuses_it(kind):
    model, measure = kind()
    with pytest.raises(ValueError, match="cannot be judged on all rows"):
        Lagrangian([at_most(measure, 0.1)]).judge(model(batch) for batch in BATCHES)


def test_a_setting_that_forward_leaves_alone_is_a_constant():
    model, _ = in_an_attribute()
    limit = at_most(gap_if(lambda: not model.verbose), 0.1, name="gap")
    result = Lagrangian([limit]).judge(model(batch) for batch in BATCHES)["gap"]
    assert result.value == pytest.approx(gap(X, GROUP).item())
