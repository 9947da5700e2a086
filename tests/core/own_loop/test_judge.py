import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lagopt import ConstraintTerm, Estimate, Lagrangian, Measurement, at_least, at_most
from tests.core.own_loop.loops import Scorer, cut, gap, group_rates, power, standing, table, task_loss, train

ROWS = table(120)
SIZES = pytest.mark.parametrize("size", [1, 2, 40, 50])


def judged(measure, outputs, **options):
    return Lagrangian([at_most(measure, 0.1, name="c")]).judge(outputs, **options)["c"]


@SIZES
@pytest.mark.parametrize(
    "measure",
    [
        gap,
        power,
        group_rates,
        lambda output: output[0].max(),
        lambda output: output[0].sum() / len(output[0]),
    ],
)
def test_the_value_is_that_of_all_rows(measure, size):
    model = Scorer()
    result = judged(measure, (model(batch) for batch in DataLoader(TensorDataset(*ROWS), size)))
    expected = measure(model(ROWS))
    expected = (expected.value if isinstance(expected, Measurement) else expected).detach()
    torch.testing.assert_close(torch.as_tensor(result.value), expected)
    assert result.met == bool((expected <= 0.1).all())


def test_outputs_computed_beforehand_are_judged_if_their_sizes_show_the_rows():
    model = Scorer()
    expected = gap(model(ROWS)).item()
    assert judged(gap, [model(batch) for batch in cut(ROWS, 50)]).value == pytest.approx(expected, abs=1e-6)
    with pytest.raises(ValueError, match="generator"):
        judged(gap, [model(batch) for batch in cut(ROWS, 40)])


@pytest.mark.parametrize("size", [2, 40, 50])
@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("lazily", [iter, list])
@pytest.mark.parametrize(
    "reduce",
    [
        lambda output: output[0].std(),
        lambda output: output[0].std()[None],
        lambda output: group_rates(output).value,
        lambda output: torch.stack([output[0].max(), output[0].min()]),
        lambda output: torch.stack([1 - output[2], output[2]], 1).T @ output[0],
        lambda output: torch.zeros(2).index_add(0, output[2].long(), output[0]),
    ],
)
def test_a_figure_that_forward_reduced_is_refused(reduce, lazily, alone, size):
    model = Scorer()
    outputs = ((reduce(each), *(() if alone else each)) for each in map(model, cut(ROWS, size)))
    with pytest.raises(ValueError, match="cannot be judged"):
        judged(lambda output: output[0].mean(), lazily(outputs))


@pytest.mark.parametrize("size", [40, 50])
def test_a_figure_reduced_along_another_dimension_is_refused(size):
    outputs = (torch.stack([each[0], -each[0]]).amax(1) for each in map(Scorer(), cut(ROWS, size)))
    with pytest.raises(ValueError, match="cannot be judged"):
        judged(torch.mean, outputs)


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.recurrent = nn.Embedding(20, 8), nn.LSTM(8, 8, batch_first=True)
        self.attention, self.norm = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), nn.BatchNorm1d(8)

    def forward(self, words):
        return self.norm(self.attention(self.recurrent(self.words(words))[0]).mean(1)).softmax(1)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model,
        lambda model: torch.compile(model, backend="eager"),
        lambda model: torch.inference_mode()(model.forward),
    ],
)
def test_common_layers_keep_their_rows(change):
    model, words = Reader().eval(), torch.randint(20, (12, 5))
    found = judged(torch.std, map(change(model), words.split(4))).value
    assert found == pytest.approx(model(words).std().item(), rel=1e-4)


@pytest.mark.parametrize("size", [40, 50])
def test_a_figure_repeated_for_each_row_is_refused(size):
    outputs = (each[0].std().expand(len(each[0])) for each in map(Scorer(), cut(ROWS, size)))
    with pytest.raises(ValueError, match="cannot be judged"):
        judged(torch.mean, outputs)


@SIZES
def test_rows_are_judged_beside_a_reduced_figure_and_weights(size):
    model = Scorer()
    outputs = (
        {"loss": task_loss(each), "norms": model.network[0].weight.norm(dim=1), "scores": each[0]}
        for each in map(model, cut(ROWS, size))
    )
    result = judged(lambda output: output["scores"].max() + output["norms"].sum(), outputs)
    assert result.value == pytest.approx(
        (model(ROWS)[0].max() + model.network[0].weight.norm(dim=1).sum()).item()
    )


def hooked(keep=lambda activation: activation):
    model, left = Scorer(), {}
    model.network[1].register_forward_hook(lambda *call: left.update(hidden=keep(call[2])))
    return model, left


@pytest.mark.parametrize("lazily", [iter, list])
@pytest.mark.parametrize("has_trained", [False, True])
def test_an_activation_from_a_hook_is_refused(has_trained, lazily):
    model, left = hooked()
    lagrangian = Lagrangian([at_most(lambda _: left["hidden"].abs().mean(), 0.1)])
    train(model, lagrangian, cut(ROWS, 40) if has_trained else [])
    with pytest.raises(ValueError, match="hook"):
        lagrangian.judge(lazily(model(batch) for batch in cut(ROWS, 50)))


def test_a_number_that_forward_left_is_refused():
    model, left = hooked(len)
    with pytest.raises(ValueError, match="left behind"):
        judged(lambda output: output[0].sum() / left["hidden"], (model(batch) for batch in cut(ROWS, 40)))


def test_a_mean_of_an_activation_is_judged_only_beside_its_own_forward_pass():
    model, left = hooked()

    def activity(_):
        return Measurement(left["hidden"].abs().mean(), rows=len(left["hidden"]))

    found = judged(activity, (model(batch) for batch in cut(ROWS, 50))).value
    assert found == pytest.approx(activity(model(ROWS)).value.item())
    with pytest.raises(ValueError, match="generator"):
        judged(activity, [model(batch) for batch in cut(ROWS, 50)])

    def running_ahead():
        yield from [model(batch) for batch in cut(ROWS, 50)]

    with pytest.raises(ValueError, match="beforehand"):
        judged(activity, running_ahead())


def test_a_model_that_writes_over_its_output_is_judged_on_every_batch():
    model, buffer = Scorer(), torch.zeros(40)
    outputs = (buffer.copy_(model(batch)[0]) for batch in cut(ROWS, 40))
    assert judged(torch.std, outputs).value == pytest.approx(model(ROWS)[0].std().item())


@pytest.mark.parametrize("size", [40, 50])
def test_a_list_of_outputs_that_the_model_wrote_over_is_refused(size):
    model, buffer = Scorer(), torch.zeros(size)
    outputs = [buffer[: len(batch[0])].copy_(model(batch)[0].detach()) for batch in cut(ROWS, size)]
    with pytest.raises(ValueError, match="over the one before"):
        judged(lambda scores: Measurement(scores.mean(), rows=len(scores)), outputs)


@pytest.mark.parametrize(
    ("hold", "read"),
    [
        (lambda labels: labels, lambda held: held),
        (lambda labels: (labels,), lambda held: held[0]),
        (lambda labels: {"labels": labels}, lambda held: held["labels"]),
    ],
)
def test_a_variable_of_the_training_loop_is_refused(hold, read):
    def error(scores):
        return Measurement((scores - read(held)).square().mean(), rows=len(scores))

    model, lagrangian = Scorer(), Lagrangian([at_most(error, 1.0, name="c")])
    for batch in cut(ROWS, 40):
        scores, held = model(batch)[0], hold(batch[1])
        lagrangian(scores.mean(), scores)
        lagrangian.step()
    with pytest.raises(ValueError, match="part of the output"):
        lagrangian.judge(model(batch)[0] for batch in cut(ROWS, 40))

    def setting_it():
        nonlocal held
        for batch in cut(ROWS, 40):
            held = hold(batch[1])
            yield model(batch)[0]

    expected = (model(ROWS)[0] - ROWS[1]).square().mean().item()
    assert lagrangian.judge(setting_it())["c"].value == pytest.approx(expected)


@pytest.mark.parametrize("size", [50, 120])
@pytest.mark.parametrize("mean", [torch.mean, lambda scores: Measurement(scores.mean(), rows=len(scores))])
def test_half_precision_does_not_round_a_value_into_its_limit(mean, size):
    scores = torch.full((120,), 0.5, dtype=torch.bfloat16)
    scores[0] = 0.5625
    with torch.autocast("cpu"):
        result = Lagrangian([at_most(mean, 0.5, name="c")]).judge(scores.split(size))["c"]
    assert not result.met
    assert result.value == pytest.approx(scores.float().mean().item())


def test_the_parts_of_one_output_do_not_pass_for_batches():
    model, lagrangian = Scorer(), Lagrangian([at_most(power, 1.0)])
    train(model, lagrangian, cut(ROWS, 40))
    with pytest.raises(ValueError, match="For one, write"):
        lagrangian.judge(model(ROWS))


@pytest.mark.parametrize("size", [50, 120])
@pytest.mark.parametrize("states_rows", [False, True])
def test_a_count_of_scores_that_are_nan_is_not_met(states_rows, size):
    def flagged(scores):
        rows = len(scores) if states_rows else None
        return Measurement((scores > 0).float().mean(), scores.sigmoid().mean(), rows)

    assert not judged(flagged, torch.full((120,), torch.nan).split(size)).met


@pytest.mark.parametrize(
    "pool", [lambda each: each.T @ each, lambda each: each.T.cov(), lambda it: it.quantile(0.9, dim=0)]
)
def test_inference_mode_hides_no_reduction(pool):
    layer = nn.Linear(4, 4)
    predict = torch.inference_mode()(lambda batch: pool(layer(batch)))
    with pytest.raises(ValueError, match="cannot be judged"):
        judged(torch.max, map(predict, torch.randn(12, 4).split(4)))


def test_sequences_of_differing_length_are_judged():
    layer, batches = nn.Linear(1, 1), [torch.randn(3, 5, 1), torch.randn(3, 2, 1)]
    expected = torch.cat([layer(batch).flatten() for batch in batches]).mean().item()
    assert judged(torch.mean, (layer(batch) for batch in batches)).value == pytest.approx(expected)


def test_a_group_with_no_rows_is_not_met():
    model, rows = Scorer(), (*ROWS[:2], torch.zeros(120))
    lagrangian = Lagrangian([at_most(group_rates, 1.0), at_most(gap, 1.0)])
    assert not any(each.met for each in lagrangian.judge(model(batch) for batch in cut(rows, 50)).values())


def test_no_outputs_are_refused():
    with pytest.raises(ValueError, match="only once"):
        judged(gap, iter([]))


class Audited(ConstraintTerm):
    """Its audit finds 0.2 more than training sees."""

    needs_training = False

    def __call__(self, output):
        return power(output)

    def audit(self, validation, training):
        rows = sum(len(output[0]) for output in (training if self.needs_training else validation))
        value = torch.cat([output[0] for output in validation]).square().mean().item() + 0.2
        return Estimate(value, value - 0.05, value + 0.05, {"rows": rows})


def test_the_worse_end_of_an_audit_decides():
    model = Scorer()
    plain, term = power(model(ROWS)).value.item(), Audited(0.0, name="c")
    lagrangian = Lagrangian(
        [at_most(term, plain + 0.22, name="most"), at_least(term, plain + 0.1, name="least")]
    )
    most, least = lagrangian.judge(model(batch) for batch in cut(ROWS, 50)).values()
    assert (most.value, least.value) == pytest.approx((plain + 0.25, plain + 0.15))
    assert (most.met, least.met, most.estimate.notes) == (False, True, {"rows": 120})


def test_an_audit_that_fits_a_probe_needs_training_outputs():
    model, term = Scorer(), Audited(0.0, name="c")
    term.needs_training = True
    with pytest.raises(ValueError, match="training="):
        judged(term, [model(ROWS)])
    assert judged(term, [model(ROWS)], training=map(model, [table(7)])).estimate.notes == {"rows": 7}


def test_a_function_that_hides_an_audit_is_refused():
    term = Audited(0.0, name="c")
    with pytest.raises(ValueError, match="has an audit"):
        judged(lambda output: term(output), [Scorer()(ROWS)])


def test_a_term_with_dropout_is_judged_only_in_evaluation_mode():
    term = Audited(1.0, name="c")
    term.dropout = nn.Dropout()
    lagrangian = Lagrangian([term])
    with pytest.raises(ValueError, match="training mode"):
        lagrangian.judge([Scorer()(ROWS)])
    assert lagrangian.eval().judge([Scorer()(ROWS)])["c"].met


def test_judging_steers_training_only_if_asked():
    model, lagrangian = Scorer(), Lagrangian([Audited(0.7, name="c")])
    batches, held_out = cut(table(10_000), 100), table(2_000, seed=1)
    train(model, lagrangian, 3 * batches)
    before = standing(model, lagrangian)
    assert not lagrangian.judge([model(held_out)])["c"].met
    torch.testing.assert_close(standing(model, lagrangian), before, rtol=0, atol=0, equal_nan=True)
    for _ in range(4):
        lagrangian.judge([model(held_out)], tighten=True)
        train(model, lagrangian, batches)
    assert 0.55 < lagrangian.judge([model(held_out)])["c"].value <= 0.7


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm1d(4), nn.AlphaDropout(0.2)])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_model_in_training_mode_is_refused_and_left_as_it_was(layer, mode):
    model = nn.Sequential(nn.Linear(4, 4), layer).train()
    with pytest.raises(ValueError, match=r"model\.eval\(\)"):
        judged(torch.std, map(mode()(model.forward), ROWS[0].split(40)))
    assert model.training
    assert not getattr(layer, "running_mean", torch.zeros(1)).any()
    expected = model.eval()(ROWS[0]).std().item()
    assert judged(torch.std, map(model, ROWS[0].split(40))).value == pytest.approx(expected)


def test_layers_that_are_the_same_in_both_modes_need_no_evaluation_mode():
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.0), nn.InstanceNorm1d(2), nn.LayerNorm(4))
    rows = ROWS[0].reshape(60, 2, 4)
    assert judged(torch.max, map(model, rows.split(20))).value == pytest.approx(model(rows).max().item())


@pytest.mark.parametrize(
    "measure",
    [
        lambda steps: steps[-1].mean(),
        lambda steps: steps.diff(dim=0).abs().mean(),
        lambda pairs: torch.sub(*pairs.chunk(2)).relu().mean(),
    ],
)
def test_a_first_dimension_that_is_not_rows_is_refused(measure):
    torch.manual_seed(0)
    with pytest.raises(ValueError, match="order of the batches"):
        judged(measure, map(nn.Linear(4, 1), ROWS[0].reshape(3, 4, 10, 4)))


def test_a_constraint_that_draws_its_own_rows_is_judged():
    torch.manual_seed(0)
    found = judged(
        lambda out: out[1][torch.randint(len(out[1]), (9_999,))].mean(), map(Scorer(), cut(ROWS, 40))
    )
    assert found.value == pytest.approx(ROWS[1].mean().item(), abs=0.02)


def test_a_diverged_model_meets_no_count_that_lacks_a_surrogate():
    model = Scorer()
    nn.init.constant_(model.network[0].weight, torch.nan)
    assert not judged(lambda output: (output[0] > 0).float().mean(), map(model, cut(ROWS, 40))).met


@pytest.mark.parametrize("wrap", [torch.from_numpy, np.asarray])
def test_a_list_of_outputs_in_one_numpy_buffer_is_refused(wrap):
    buffer, outputs = np.zeros(40), []
    for part in ROWS[1].split(40):
        buffer[:] = part.numpy()
        outputs.append(wrap(buffer))
    with pytest.raises(ValueError, match="over the one before"):
        judged(lambda scores: Measurement(torch.as_tensor(scores).mean(), rows=40), outputs)
