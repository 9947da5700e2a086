"""Outputs whose entries are not independent rows get honest room for chance, or are refused."""

import pytest
import torch
from torch import nn

from lagopt import Lagrangian, Measurement, Problem, at_most, rates

# All 50 tokens of a sequence are equal, so there are 200 independent rows and not 10,000.
SEQUENCES = torch.randn(200, 1, 1, generator=torch.Generator().manual_seed(0)).repeat(1, 50, 1)
ROWS = SEQUENCES[:, 0]
MEANS = pytest.mark.parametrize(
    "mean", [torch.mean, lambda out: Measurement(out.mean(), rows=out.numel())], ids=["plain", "stated rows"]
)


class Tagger(nn.Linear):
    def __init__(self, flatten=lambda layer, x: layer(x).flatten()):
        torch.manual_seed(0)
        super().__init__(1, 1)
        self.flatten = flatten

    def forward(self, x):
        return self.flatten(super().forward, x)


def judged(measure, outputs, **options):
    return Lagrangian([at_most(measure, 9.0, name="c")]).judge(outputs, **options)["c"]


def solved(measure, model, rows):
    stated = Problem(
        torch.mean, [at_most(measure, 9.0, name="c")], model=model, data=[rows], validation=[rows]
    )
    return stated.start().finish().constraints["c"]


@pytest.mark.parametrize(
    "flatten",
    [
        lambda layer, x: layer(x).flatten(),
        lambda layer, x: layer(x.flatten(0, 1)),
        lambda layer, x: layer(x)[x.isfinite()],
    ],
    ids=["after", "before", "by a mask"],
)
def test_a_rate_of_tokens_that_the_model_flattens_is_refused(flatten):
    rate = rates.Classifier(torch.neg).positive_rate()
    with pytest.raises(ValueError, match="500 entries for a batch of 10 rows"):
        judged(rate, map(Tagger(flatten), SEQUENCES.split(10)))
    assert judged(rate, map(Tagger(flatten), SEQUENCES.split(10)), confidence=None).met


@MEANS
def test_flattened_tokens_get_the_room_of_their_sequences(mean):
    model = Tagger()
    result = judged(mean, map(model, SEQUENCES.split(10)))
    assert result.bound - result.value == pytest.approx(1.7 * model(ROWS).std().item() / 200**0.5, rel=0.35)
    with pytest.raises(ValueError, match="flattened tokens"):
        judged(mean, map(model, [SEQUENCES]))


@pytest.mark.parametrize(
    "measure",
    [
        lambda out: out[1],
        lambda out: out[1] + out[0].mean(),
        lambda out: Measurement(out[1], rows=len(out[0])),
        lambda out: Measurement(out[1] + out[0].mean(), rows=len(out[0])),
        lambda out: out[2],
        lambda out: torch.tensor(out[3]),
    ],
    ids=["alone", "mixed", "stated rows", "both", "vector", "number"],
)
def test_a_reduced_figure_of_one_precomputed_batch_is_refused(measure):
    scores = Tagger()(ROWS)
    output = scores, scores.mean(), torch.stack(scores.aminmax()), scores.mean().item()
    with pytest.raises(ValueError, match=r"reduced figure.*generator.*confidence=None"):
        judged(measure, [output])
    assert judged(measure, [output], confidence=None).met


def test_an_activation_of_one_precomputed_batch_is_refused():
    model, left = Tagger(), {}
    model.register_forward_hook(lambda *call: left.update(mean=call[2].mean()))
    with pytest.raises(ValueError, match="confidence=None"):
        judged(lambda _: left["mean"], [model(ROWS)])


@MEANS
def test_one_held_out_row_is_refused(mean):
    with pytest.raises(ValueError, match="single row"):
        solved(mean, Tagger(), ROWS[:1])
    with pytest.raises(ValueError, match="single row"):
        judged(mean, map(Tagger(), [ROWS[:1]]))


def test_an_activation_of_one_held_out_row_is_refused():
    model, left = Tagger(), {}
    model.register_forward_hook(lambda *call: left.update(mean=call[2].mean()))
    with pytest.raises(ValueError, match="single row"):
        solved(lambda _: left["mean"], model, ROWS[:1])


@pytest.mark.parametrize("rows", [ROWS[:1], ROWS, SEQUENCES])
def test_a_norm_of_the_weights_needs_no_rows(rows):
    model = Tagger()

    def norm(_):
        return model.weight.norm()

    for result in (solved(norm, model, rows), judged(norm, map(model, [rows])), judged(norm, [model(rows)])):
        assert (result.met, result.estimate) == (True, None)


def test_a_vector_as_long_as_the_rows_gets_room():
    def moments(out):
        return torch.stack([out.pow(power).mean() for power in range(1, 11)])

    model = Tagger()
    for result in (solved(moments, model, ROWS[:10]), judged(moments, map(model, ROWS[:10].split(5)))):
        assert (result.bound > result.value).all()


def room(result):
    return result.bound - result.value


def test_tokens_are_noticed_in_a_model_that_is_called_with_keywords():
    class Keywords(nn.Sequential):
        def forward(self, x):
            return super().forward(x.flatten(0, 1))

    model, batches = Keywords(Tagger()), SEQUENCES.split(10)
    assert room(judged(torch.mean, (model(x=x) for x in batches))) == room(
        judged(torch.mean, map(model, batches))
    )
    with pytest.raises(ValueError, match="500 entries for a batch of 10 rows"):
        judged(rates.Classifier(torch.neg).positive_rate(), (model(x=x) for x in batches))
    assert not model._forward_hooks


@pytest.mark.parametrize(
    ("first", "rows_of"),
    [
        (list(SEQUENCES), lambda batch: torch.stack([each.mean(0) for each in batch[0]])),
        (SEQUENCES.flatten(0, 1), lambda batch: batch[0].view(200, 50, 1).mean(1)),
        (torch.ones(7), lambda batch: batch[0].mean() * ROWS),
    ],
    ids=["a list of sequences", "nodes of graphs", "a shared grid"],
)
@MEANS
def test_the_rows_need_not_be_those_of_the_first_tensor(first, rows_of, mean):
    labels = 3 * torch.randn(200, generator=torch.Generator().manual_seed(1))
    model = Tagger(lambda layer, batch: layer(rows_of(batch))[:, 0] - batch[1])
    error = model((first, labels)).std().item() / 200**0.5
    assert room(solved(mean, model, (first, labels))) == pytest.approx(1.7 * error, rel=0.35)


@pytest.mark.parametrize("states_rows", [False, True])
@pytest.mark.parametrize("layout", ["flat", "padded", "jagged"])
def test_an_event_that_no_token_has_gets_the_room_of_the_sequences(layout, states_rows):
    def share(out):
        rows = int(torch.ones_like(out).sum()) if states_rows else None
        return Measurement((out > 9).float().mean(), (out - 9).sigmoid().mean(), rows)

    model = Tagger() if layout == "flat" else Tagger(lambda layer, x: layer(x)[..., 0])
    batches = [each[:, : 50 - at * (layout == "jagged")] for at, each in enumerate(SEQUENCES.split(50))]
    stated = Problem(
        torch.mean, [at_most(share, 0.5, name="c")], model=model, data=batches[:1], validation=batches
    )
    for result in (stated.start().finish().constraints["c"], judged(share, map(model, batches))):
        assert result.bound == pytest.approx(1 - 0.05 ** (1 / 200), rel=1e-3)


@pytest.mark.parametrize("trains", [False, True])
def test_inputs_that_require_a_gradient_are_rows(trains):
    model = Tagger()
    lagrangian = Lagrangian([at_most(lambda x: model.flatten(torch.sin, x).mean(), 9.0, name="c")])
    if trains:
        lagrangian(model(ROWS).mean(), ROWS[:10].clone().requires_grad_())
    for held_out in (ROWS, ROWS.clone().requires_grad_()):
        assert room(lagrangian.judge([held_out])["c"]) > 0.05


def test_a_rate_that_has_trained_is_judged_on_precomputed_outputs():
    model, left = Tagger(), {}
    model.register_forward_hook(lambda *call: left.update(score=call[2]))

    def trained(score):
        lagrangian = Lagrangian([at_most(rates.Classifier(score).positive_rate(), 0.9, name="c")])
        output = model(ROWS[:50])
        lagrangian(output.mean(), output).backward()
        lagrangian.step()
        return lagrangian

    lagrangian = trained(torch.neg)
    assert lagrangian.judge([model(ROWS)])["c"].bound == lagrangian.judge(map(model, [ROWS]))["c"].bound
    with pytest.raises(ValueError, match="left behind"):
        trained(lambda _: left["score"]).judge([model(each) for each in ROWS.split(100)])
