"""What "met" rests on: the validation data, the audits, and the iterate that is returned."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim.lr_scheduler import OneCycleLR

from lagopt import DescentAscent, Estimate, Measurement, Multiplier, Problem, Sense, Status, at_least, at_most


class Scale(nn.Module):
    def __init__(self, start=0.0):
        super().__init__()
        self.factor = nn.Parameter(torch.tensor(start))

    def forward(self, batch):
        return self.factor * batch


def towards_two(output):
    return ((output - 2) ** 2).mean()


class Understated:
    """The cheap value is the mean output; the audit finds `more` than that."""

    name, sense, limit = "mean", Sense.AT_MOST, 1.0

    def __init__(self, more):
        self.more, self.audits = more, 0

    def __call__(self, output):
        return output.mean()

    def audit(self, validation, training):
        self.audits += 1
        found = float(torch.cat(list(validation)).mean()) + self.more
        return Estimate(found - 0.01, found - 0.02, found)


def test_the_limit_holds_on_validation_data_that_is_harder_than_the_training_data():
    model = Scale()
    held_out = torch.full((8,), 1.25)
    problem = Problem(
        towards_two, [at_most(torch.mean, 1.0)], model=model, data=[torch.ones(8)], validation=[held_out]
    )
    solution = problem.solve()
    assert solution.feasible
    assert 0.97 <= model(held_out).mean() <= 1.0
    assert solution.constraints["constraint_0"].value == pytest.approx(model(held_out).mean().item())


@pytest.mark.parametrize("more", [0.3, -0.5])
def test_an_audit_decides_and_training_corrects_for_it_in_either_direction(more):
    constraint, model = Understated(more), Scale()
    solution = Problem(towards_two, [constraint], model=model, data=[torch.ones(8)]).solve()
    result = solution.constraints["mean"]
    assert result.met
    assert 0.8 <= model.factor.item() + more <= 1.0
    assert result.value == pytest.approx(result.estimate.high)
    assert 2 <= constraint.audits <= 5


def test_a_limit_that_the_audit_never_grants_is_not_met():
    constraint = Understated(0.0)
    constraint.audit = lambda validation, training: Estimate(2.0, 2.0, 2.0)
    problem = Problem(towards_two, [constraint], model=Scale(), data=[torch.ones(8)])
    solution = problem.solve(DescentAscent(steps=300, repairs=1))
    assert not solution.feasible
    assert "'mean'" in solution.detail


def test_an_audit_that_finds_nan_is_not_a_pass():
    constraint = Understated(float("nan"))
    problem = Problem(towards_two, [constraint], model=Scale(), data=[torch.ones(8)])
    assert not problem.solve(DescentAscent(steps=100, repairs=0)).feasible


def test_a_ratio_is_judged_on_all_rows_and_not_batch_by_batch():
    """The batches' shares of positives above 1 are 1/1 and 0/3: 0.5 on average, and 0.25 in truth."""
    batches = [torch.tensor([2.0, -1.0, -1.0]), torch.tensor([0.5, 0.5, 0.5])]
    recall = at_least(lambda out: (out > 1).sum() / (out > 0).sum(), 0.4, name="recall", surrogate=torch.mean)
    solution = Problem(towards_two, [recall], model=Scale(1.0), data=batches).start().finish()
    assert solution.constraints["recall"].value == 0.25
    assert not solution.feasible


def test_a_term_that_states_its_rows_is_averaged_by_them():
    def positives(output):
        return Measurement(output.relu().sum() / (output > 0).sum().clamp(min=1), rows=(output > 0).sum())

    batches = [torch.tensor([4.0, -1.0]), torch.tensor([-1.0, -1.0]), torch.tensor([1.0, 1.0])]
    problem = Problem(towards_two, [at_most(positives, 1.0, name="p")], model=Scale(1.0), data=batches)
    assert problem.start().finish().constraints["p"].value == 2.0


def test_the_best_feasible_iterate_is_returned_when_a_later_one_breaks_the_limit():
    model = Scale()
    run = Problem(towards_two, [at_most(torch.mean, 1.0)], model=model, data=[torch.ones(8)]).start()
    for _ in range(400):
        run.step()
    with torch.no_grad():
        model.factor.fill_(2.0)
    run.step()
    solution = run.finish()
    assert solution.status is Status.INTERRUPTED
    assert solution.feasible
    assert 0.5 < model.factor <= 1.0


def test_dropout_is_off_when_limits_are_judged():
    model = nn.Sequential(Scale(1.0), nn.Dropout(0.5))
    problem = Problem(towards_two, [at_most(torch.max, 1.5, name="peak")], model=model, data=[torch.ones(64)])
    assert problem.start().finish().constraints["peak"].value == 1.0


class WithExtra(Scale):
    def __init__(self, extra):
        super().__init__(1.0)
        self.extra = extra

    def forward(self, batch):
        return self.factor * batch, self.extra(self.factor * batch)


@pytest.mark.parametrize(
    ("extra", "read", "expected"),
    [
        (list, lambda extra: torch.stack(extra).max(), 11.0),
        (lambda rows: torch.stack([rows, -rows], 1).mean(0), lambda extra: extra[0], 5.5),
        (lambda rows: rows[None], lambda extra: extra[-1].mean(), 5.5),
        (lambda rows: rows[:, None].expand(-1, 4).mean(0), torch.max, 5.5),
        (torch.sum, torch.abs, 66.0),
        (torch.max, torch.abs, 11.0),
        (lambda rows: (rows + 1 - rows).sum(), torch.abs, 12.0),
    ],
    ids=[
        "a list",
        "means over rows",
        "rows second",
        "as wide as a batch",
        "a sum",
        "a maximum",
        "equal sums",
    ],
)
def test_outputs_that_are_not_tensors_of_rows_are_judged_on_all_rows(extra, read, expected):
    limit = at_most(lambda output: read(output[1]), 2.0, name="extra")
    problem = Problem(
        lambda out: out[0].sum(), [limit], model=WithExtra(extra), data=torch.arange(12.0).split(4)
    )
    assert problem.start().finish().constraints["extra"].value == expected


def test_a_constraint_that_reads_a_hook_is_judged_on_all_rows():
    model, seen = Scale(1.0), {}
    model.register_forward_hook(lambda module, inputs, output: seen.update(rows=output))
    peak = at_most(lambda _: seen["rows"].max(), 2.0, name="peak")
    batches = torch.tensor([1.0, 1.0, 7.0, 0.0, 1.0]).split(2)
    solution = Problem(towards_two, [peak], model=model, data=batches).start().finish()
    assert solution.constraints["peak"].value == 7.0
    assert not solution.feasible


class Reducing(Scale):
    """Both returns and keeps what it reduces its rows to."""

    def __init__(self, reduce):
        super().__init__(1.0)
        self.reduce = reduce

    def forward(self, batch):
        self.kept = self.reduce(self.factor * batch)
        return self.factor * batch, self.kept


@pytest.mark.parametrize("is_returned", [True, False])
@pytest.mark.parametrize(
    ("reduce", "batches", "expected"),
    [
        (lambda rows: rows.max() - rows.min(), torch.tensor([0.0, 0, 0, 0, 0, 0, 3, 3]).split(2), 3),
        (lambda rows: rows.max() - rows.min(), torch.tensor([0.0, 0, 0, 3, 3, 3, 0, 0, 0]).split(3), 3),
        (lambda rows: rows.var(correction=0), torch.tensor([0.0, 4.0]).split(1), 4),
        (lambda rows: (rows > 0).any(0).sum(), torch.eye(3).repeat_interleave(2, 0).split(2), 3),
        (lambda rows: int((rows > 0).sum()), torch.ones(6).split(2), 6),
        (lambda rows: rows.max() + 1e-4 * torch.rand(()), torch.tensor([1.0, 1, 7, 0, 1]).split(2), 7),
    ],
)
def test_batches_that_each_keep_a_limit_do_not_pass_for_all_rows(reduce, batches, expected, is_returned):
    model = Reducing(reduce)
    limit = at_most(
        lambda output: torch.as_tensor(output[1] if is_returned else model.kept).float(),
        2.5,
        surrogate=lambda output: output[0].mean(),
        name="limit",
    )
    solution = Problem(lambda out: out[0].mean(), [limit], model=model, data=batches).start().finish()
    assert solution.constraints["limit"].value == pytest.approx(expected, abs=1e-3)
    assert not solution.feasible


@pytest.mark.parametrize(
    "peak",
    [lambda kept, rows: kept[rows > 0].max(), lambda kept, _: (kept + 1e-4 * torch.rand_like(kept)).max()],
)
def test_a_hook_is_seen_beside_the_output_or_under_noise(peak):
    model = Reducing(torch.clone)
    limit = at_most(lambda output: peak(model.kept, output[0]), 2.0, name="peak")
    batches = torch.tensor([1.0, 1.0, 7.0, 0.0, 1.0]).split(2)
    solution = Problem(lambda out: out[0].mean(), [limit], model=model, data=batches).start().finish()
    assert solution.constraints["peak"].value == pytest.approx(7.0, abs=1e-3)


def test_a_limit_on_the_weights_takes_batches_that_cannot_be_joined():
    model = Scale(1.0)
    size = at_most(lambda _: model.factor.abs(), 2.0, name="size")
    padded = [torch.ones(2, 3), torch.ones(2, 5), torch.ones(1, 4)]
    solution = Problem(towards_two, [size], model=model, data=padded).start().finish()
    assert solution.constraints["size"].value == 1.0


def test_a_constraint_that_draws_at_random_needs_no_pass_over_all_rows_at_once():
    noisy = at_most(lambda output: output.mean() + 1e-3 * torch.rand(()), 2.0, name="noisy")
    model, sizes = Scale(1.0), set()
    model.register_forward_hook(lambda module, inputs, output: sizes.add(len(output)))
    solution = Problem(towards_two, [noisy], model=model, data=torch.arange(5.0).split(2)).start().finish()
    assert solution.constraints["noisy"].value == pytest.approx(2.0, abs=1e-3)
    assert max(sizes) < 5


def test_a_scheduler_of_a_set_length_survives_repairs():
    solver = DescentAscent(steps=20, repairs=1, scheduler=lambda each: OneCycleLR(each, 1e-4, total_steps=20))
    problem = Problem(towards_two, [at_least(torch.mean, 1.0)], model=Scale(), data=[torch.ones(8)])
    assert problem.solve(solver).steps > 20


def test_a_number_that_a_hook_left_is_judged_on_all_rows():
    model = Reducing(lambda rows: rows.max().item())
    limit = at_most(lambda output: 0 * output[0].mean() + model.kept, 2.0, name="peak")
    batches = torch.tensor([1.0, 1.0, 7.0, 0.0, 1.0]).split(2)
    solution = Problem(lambda out: out[0].mean(), [limit], model=model, data=batches).start().finish()
    assert solution.constraints["peak"].value == 7.0


RAGGED = [torch.ones(2, 3), 4 * torch.ones(2, 5), 2 * torch.ones(2, 4)]


def test_sequences_of_differing_length_are_judged_on_all_rows_by_an_output_for_each_row():
    def spread(output):
        return output[1].max() - output[1].min()

    model = WithExtra(lambda tokens: tokens.mean(1))
    problem = Problem(
        lambda out: out[0].mean(), [at_most(spread, 2.0, name="spread")], model=model, data=RAGGED
    )
    result = problem.start().finish().constraints["spread"]
    assert (result.value, result.met) == (3.0, False)


def on_ragged(read, extra=torch.clone):
    limit = at_most(lambda output: read(*output), 0.5, surrogate=lambda output: output[0].mean(), name="it")
    problem = Problem(lambda out: out[0].mean(), [limit], model=WithExtra(extra), data=RAGGED)
    return problem.start().finish().constraints["it"].value


TOKENS = torch.cat([batch.flatten() for batch in RAGGED])


@pytest.mark.parametrize(
    ("read", "expected"),
    [
        (lambda x, _: x.mean(), TOKENS.mean()),
        (lambda x, y: (x * y > 1).sum(), 18),
        (lambda x, _: x.max() - x.min(), 3),
        (lambda x, _: x.std(), TOKENS.std()),
        (lambda x, y: x[y > 1].mean(), 56 / 18),
        (lambda x, _: x[:, -1].sum(), 14),
        (lambda x, _: x.sum(1).mean(), 62 / 6),
        (lambda x, y: (x[:, 1:].reshape(-1) * y[:, :-1].flatten()).sum(), 156),
        (lambda x, y: nn.functional.mse_loss(x, 2 * y), TOKENS.square().mean()),
        (lambda x, _: x.sum() / (x > 1).sum().item(), 62 / 18),
        (lambda x, _: x.sum() / x.numel(), TOKENS.mean()),
        (lambda x, _: x.mean(1).mean(), 14 / 6),
    ],
)
def test_a_value_for_each_token_is_judged_on_all_sequences(read, expected):
    assert on_ragged(read) == pytest.approx(float(expected))


def test_sequences_of_differing_length_may_come_with_a_figure_of_the_weights():
    assert on_ragged(lambda x, size: (x > 0).sum() * size, lambda _: torch.ones(()) * 2) == 48


@pytest.mark.parametrize("read", [lambda x, total: total, lambda x, _: x.flip(0).T.sum()])
def test_a_limit_that_has_no_value_on_all_sequences_is_refused(read):
    with pytest.raises(ValueError, match=r"cannot be judged on all rows.*rows=\.\.\."):
        on_ragged(read, torch.sum)


@pytest.mark.parametrize(
    "read",
    [
        lambda x, _: (x.sum(1) / x.shape[1]).mean(),
        lambda x, _: x.sum() / (x.size(0) * x.size(1)),
        lambda x, _: (x - 1).sum().div(other=x.shape[1]),
        lambda x, _: x.sum() / x.shape.numel(),
        lambda x, _: x.sum() / len(x[0]),
        lambda x, _: x.sum() / int(x.shape[1]),
        lambda x, _: x.sum() / float(x.shape[1]),
        lambda x, _: x.sum() / math.sqrt(x.shape[1]),
        lambda x, _: x.sum() / torch.tensor(x.shape).prod(),
        lambda x, _: x.sum() * (x.shape[1] == 3),
        lambda x, _: x.sum() * (x[:, :].shape[1] == 3),
        lambda x, _: x.unsqueeze(-1).transpose(1, 2).sum(2).max(),
    ],
)
def test_a_limit_that_computes_with_the_length_of_differing_sequences_is_refused(read):
    with pytest.raises(ValueError, match="cannot be judged on all rows"):
        on_ragged(read)


@pytest.mark.parametrize("generator", [None, torch.Generator()])
def test_a_limit_on_differing_sequences_may_draw_at_random(generator):
    assert 62 <= on_ragged(lambda x, _: x.sum() * (1 + torch.rand((), generator=generator))) <= 124


def test_training_reaches_a_limit_on_all_tokens():
    model = Scale()
    problem = Problem(towards_two, [at_most(torch.mean, 1.0)], model=model, data=RAGGED)
    assert problem.solve(DescentAscent(check_every=30)).feasible
    assert 0.9 < model(TOKENS).mean() <= 1.0


def test_batches_with_their_rows_second_are_refused():
    class Last(Scale):
        def forward(self, batch):
            return self.factor * batch[-1, :, 0]

    problem = Problem(
        towards_two, [at_most(torch.max, 1.0)], model=Last(), data=torch.ones(5, 6, 1).split(2, 1)
    )
    with pytest.raises(ValueError, match="rows second"):
        problem.start()


def judged(read, model, data):
    """The limit's value, and the numbers of rows that the model was run on."""
    sizes = set()
    model.register_forward_hook(lambda module, inputs, output: sizes.add(len(inputs[0])))
    limit = at_most(read, 0.5, surrogate=lambda output: output[0].mean(), name="it")
    solution = Problem(lambda out: out[0].mean(), [limit], model=model, data=data).start().finish()
    return solution.constraints["it"].value, sizes


@pytest.mark.parametrize(
    ("read", "expected"),
    [
        (lambda x: x.topk(len(x) // 2).values.mean(), 8),
        (lambda x: torch.tensor(float(np.median(x.detach().numpy()))), 5),
        (lambda x: sum(x[x // 3 == group].max() for group in (x // 3).unique().tolist()), 25),
        (lambda x: torch.vmap(torch.square)(x).max(), 100),
    ],
    ids=["the worst half", "numpy", "the groups that are there", "vmap"],
)
def test_a_limit_that_computes_in_python_needs_no_pass_over_all_rows_at_once(read, expected):
    batches = torch.arange(11.0).split(4)
    assert judged(lambda output: read(output[0]), WithExtra(torch.clone), batches) == (expected, {4, 3, 6})


def test_a_number_that_a_hook_left_is_told_from_the_outputs_own_length():
    model = Reducing(lambda rows: int((rows > 0).sum()))
    batches = torch.tensor([1.0, 1, 1, 1, 1, 1, 0, 0]).split(3)
    assert judged(lambda output: torch.tensor(model.kept / len(output[0])), model, batches)[0] == 0.75


def test_a_count_that_a_hook_left_is_no_constant_though_batches_of_two_sizes_agree_on_it():
    model = Reducing(lambda rows: int((rows > 0).sum()))
    assert (
        judged(lambda _: torch.tensor(1.0 * model.kept), model, torch.tensor([1.0, 0, 0, 1, 0]).split(3))[0]
        == 2
    )


def test_a_plain_limit_is_called_once_a_batch_once_on_mixed_rows_and_once_on_all():
    calls = []
    limit = at_most(lambda output: calls.append(len(output)) or output.max(), 20.0)
    run = Problem(towards_two, [limit], model=Scale(), data=torch.arange(11.0).split(4)).start()
    run.step(), calls.clear(), run.finish()
    assert calls == [4, 4, 3, 6, 11]


def test_batches_of_one_size_need_no_pass_over_all_rows_at_once():
    batches = torch.arange(12.0).split(3)
    assert judged(lambda output: output[0].max(), WithExtra(torch.clone), batches) == (11, {3, 6})


def test_a_constant_as_long_as_a_batch_is_not_taken_for_rows():
    weights = torch.ones(4)
    assert judged(lambda out: out[1].sum(), WithExtra(lambda _: weights), torch.ones(12).split(4))[0] == 4


def test_a_buffer_that_forward_writes_through_data_is_judged_on_all_rows():
    peak = torch.zeros(())
    model = Reducing(lambda rows: peak.data.copy_(rows.max()))
    assert judged(lambda _: 1 * peak, model, torch.tensor([1.0, 1, 7, 0, 1]).split(2))[0] == 7


@pytest.mark.parametrize(
    "spread",
    [
        lambda x: x.max() - x.min(),
        lambda x: torch.ones(()) * (x.max() - x.min()).item(),
        lambda x: torch.tensor(np.ptp(x.detach().numpy())),
        lambda x: ((kept := torch.zeros(2))[:1].copy_(x.std()), kept.sum())[1],
    ],
)
def test_a_figure_of_differing_sequences_is_refused_though_it_is_equal_on_all_batches(spread):
    with pytest.raises(ValueError, match="cannot be judged on all rows"):
        on_ragged(lambda _, figure: figure, spread)


def test_a_dict_that_the_model_fills_again_is_judged_on_all_rows():
    model, seen = Scale(1.0), {}
    model.register_forward_hook(lambda module, inputs, output: seen.update(rows=output) or seen)
    peak = at_most(lambda output: output["rows"].max(), 2.0, name="peak")
    batches = torch.tensor([1.0, 1.0, 7.0, 0.0, 1.0]).split(2)
    solution = Problem(lambda out: out["rows"].mean(), [peak], model=model, data=batches).start().finish()
    assert solution.constraints["peak"].value == 7.0


def test_a_feasible_start_of_plain_variables_is_a_candidate():
    problem = Problem(towards_two, [at_most(torch.mean, 0.0)], variables=torch.zeros(2))
    solution = problem.solve(DescentAscent(), max_steps=3)
    assert (solution.step, solution.feasible) == (0, True)


def test_constants_and_sizes_in_a_constraint_need_no_pass_over_all_rows_at_once():
    model, sizes, weights = Scale(1.0), set(), torch.ones(1)
    model.register_forward_hook(lambda module, inputs, output: sizes.add(len(output)))
    mean = at_most(
        lambda out: (weights * out.maximum(torch.tensor(0.0))).sum() / len(out) + model.factor, 9.0
    )
    solution = Problem(towards_two, [mean], model=model, data=torch.arange(13.0).split(3)).start().finish()
    assert solution.constraints["constraint_0"].value == 7.0
    assert sizes == {3, 1, 7}


@pytest.mark.parametrize(("validation", "rows"), [(None, "training"), ([torch.ones(4)], "validation")])
def test_met_says_which_rows_it_is_about(validation, rows):
    limit = at_most(torch.mean, 1.0, name="mean")
    problem = Problem(towards_two, [limit], model=Scale(), data=[torch.ones(8)], validation=validation)
    solution = problem.solve(max_steps=5)
    assert solution.constraints["mean"].judged_on == rows
    assert f"met on {rows} rows" in str(solution)
    assert ("Give validation=" in str(solution)) == (validation is None)


@pytest.mark.parametrize("steps", [90, 250])
def test_training_is_not_given_up_for_initial_weights_that_keep_the_limit(steps):
    model = Scale()
    problem = Problem(towards_two, [at_most(torch.mean, 0.1, name="mean")], model=model, data=[torch.ones(8)])
    run = problem.start(multipliers={"mean": Multiplier(cap=1e-6)})
    for _ in range(steps):
        run.step()
    solution = run.finish()
    assert not solution.feasible
    assert solution.constraints["mean"].value == pytest.approx(model.factor.item())
    assert solution.step == min(steps, 100)
    assert f"step {solution.step}" in str(solution)


def test_initial_weights_that_are_all_a_diverged_run_leaves_meet_no_limit():
    problem = Problem(towards_two, [at_most(torch.mean, 1.0)], model=Scale(), data=[torch.ones(8)])
    solution = problem.solve(DescentAscent(optimizer=lambda each: torch.optim.SGD(each, 1e30)))
    assert (solution.status, solution.step, solution.feasible) == (Status.NOT_FINITE, 0, False)
    assert "initial weights" in solution.message
