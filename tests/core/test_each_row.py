import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader, RandomSampler, TensorDataset

from lagopt import (
    DescentAscent,
    Estimate,
    Lagrangian,
    Problem,
    Status,
    at_least,
    at_most,
    equal_to,
    for_each_row,
    sweep,
)
from lagopt._each_row.weights import RowWeights
from tests.core import each_row_ranks
from tests.core.each_row_ranks import ROWS, Line, X, cut, index, margin, margins, norm, table, train
from tests.core.own_loop.test_training import NoWaiting
from tests.core.processes.launching import run_together
from tests.gpu.simulated import simulated

SHORT = DescentAscent(lr=0.05, steps=60, check_every=20, repairs=0)


def problem(*constraints, data=None, **more):
    model = Line()
    return Problem(model.norm, constraints or [margins()], model=model, data=data or cut(table()), **more)


def loader(**settings):
    return DataLoader(TensorDataset(*table()), batch_size=12, **settings)


def after(batches, solver):
    """The rows' multipliers after these batches."""
    run = problem().start(solver)
    for batch in batches:
        run.step(batch)
    return run.finish().constraints["margin"].multiplier


def spoiled(batch):
    x = batch[0].clone()
    x[0] = torch.nan
    return x, batch[1]


def test_an_update_worked_out_on_paper():
    weights = RowWeights(torch.ones(4))
    weights.update(torch.tensor([2, 0, 1]), torch.tensor([5.0, 1.0, torch.nan]))
    # The level is 3 and the size 2, so the errors are 1 and -1.
    assert_close(weights.values, torch.tensor([0.7, 1.0, 1.3, 1.0]))
    assert_close(weights.pull(torch.ones(2), torch.tensor([4.0, 1.0])), torch.tensor([2.5, 0.0]))
    assert_close(weights.margin, torch.tensor(0.15 * 3))


def test_a_repeated_row_moves_once_by_its_worse_value():
    weights = RowWeights(torch.ones(4))
    weights.update(torch.tensor([3, 3, 3, 0]), torch.tensor([1.0, 5.0, 5.0, 1.0]))
    assert_close(weights.values, torch.tensor([0.7, 1.0, 1.0, 1.3]))
    assert_close(weights.state()["mean"], weights.values.mean())


@pytest.mark.parametrize(("batch", "unit"), [(ROWS, 1.0), (10, 1.0), (10, 1e3)])
def test_it_finds_the_widest_margin_and_the_two_rows_that_hold_it(batch, unit):
    """The optimum is w = (1, 1), where the norm is 2 and rows 0 and 1 each have the multiplier 2."""
    rows = for_each_row(at_least(lambda out: unit * margin(out), unit, name="margin"), index=index, rows=ROWS)
    solution = problem(rows, data=cut(table(), batch)).solve(DescentAscent(lr=0.03, steps=1_200))
    result = solution.constraints["margin"]
    assert (solution.feasible, result.judged_on) == (True, "training")
    assert_close(result.value, unit * margin(solution.model(table())).detach())
    assert solution.objective == pytest.approx(2.0, rel=0.06)
    assert result.multiplier[:2].sum() > 0.9 * result.multiplier.sum()
    assert_close(unit * result.multiplier[:2], torch.tensor([2.0, 2.0]), rtol=0.5, atol=0)


def test_each_row_has_its_own_limit_and_an_infinite_one_need_not_come():
    limit = torch.full((ROWS + 1,), -1.0)
    limit[0], limit[1], limit[ROWS] = -2.0, torch.inf, torch.inf
    rows = for_each_row(at_most(lambda out: -margin(out), limit, name="margin"), index=index, rows=ROWS + 1)
    solution = problem(rows).solve(DescentAscent(lr=0.05, steps=800))
    found = margin(solution.model(table()))
    assert solution.feasible
    assert 2.0 <= found[0] < 2.3
    assert found[1] < 1.0
    assert solution.constraints["margin"].multiplier[[1, ROWS]].tolist() == [0, 0]


def test_a_surrogate_moves_the_model_and_the_count_is_judged():
    wrong = at_most(lambda out: margin(out) < 1, 0.5, name="wrong", surrogate=lambda out: -margin(out))
    solution = problem(for_each_row(wrong, index=index, rows=ROWS)).solve(DescentAscent(lr=0.05, steps=400))
    assert solution.feasible
    assert (margin(solution.model(table())) >= 1).all()


def test_an_infinite_limit_switches_all_rows_off():
    solution = problem(margins(-torch.inf)).solve(SHORT)
    assert solution.feasible
    assert not solution.constraints["margin"].multiplier.any()
    assert solution.objective < 1e-3


def test_under_autocast_each_row_has_the_worse_of_both_precisions():
    solution = problem().solve(DescentAscent(steps=40, repairs=0, autocast=torch.bfloat16))
    exact = margin(solution.model(table()))
    with torch.autocast("cpu"):
        rounded = margin(solution.model(table())).float()
    assert not torch.equal(exact, rounded)
    assert_close(solution.constraints["margin"].value, torch.minimum(exact, rounded).detach())


def test_one_row_out_of_reach_is_not_met():
    x, rows = table()
    x[7] = 0.0
    solution = problem(data=cut((x, rows))).solve(SHORT)
    assert not solution.feasible
    assert solution.status is not Status.CONVERGED
    assert "entries: 7)" in str(solution)


def test_a_row_that_comes_twice_is_judged_by_its_worse_value():
    solution = problem(data=[(-X[5:6], torch.tensor([5])), *cut(table())]).solve(SHORT)
    result = solution.constraints["margin"]
    assert not result.met
    assert result.value[5] == pytest.approx(-margin(solution.model(table()))[5].item())


def test_a_value_that_the_objective_leaves_behind_is_that_of_the_same_rows():
    model, left = Line(), {"margin": torch.zeros(10)}

    def objective(output):
        left["margin"] = margin(output)
        return model.norm()

    rows = for_each_row(at_least(lambda _: left["margin"], 1.0, name="margin"), index=index, rows=ROWS)
    solution = Problem(objective, [rows], model=model, data=cut(table())).solve(SHORT)
    assert_close(solution.constraints["margin"].value, margin(model(table())).detach())


def test_it_is_never_called_on_validation_rows_and_other_limits_are_judged_there():
    def guarded(output):
        assert (index(output) >= 0).all()
        return margin(output)

    held_out = (-X, torch.full((ROWS,), -1))
    rows = for_each_row(at_least(guarded, 0.1, name="margin"), index=index, rows=ROWS)
    mean = at_most(lambda output: margin(output).mean(), 50.0, name="mean")
    solution = problem(rows, mean, validation=cut(held_out)).solve(SHORT)
    results = solution.constraints
    assert [(name, it.judged_on, it.met) for name, it in results.items()] == [
        ("margin", "training", True),
        ("mean", "validation", True),
    ]
    assert results["mean"].value == pytest.approx(-results["margin"].value.mean().item())


@pytest.mark.parametrize(
    ("settings", "data", "message"),
    [
        ({}, loader(drop_last=True), "never shows 4 of its 40 rows"),
        ({}, loader(sampler=RandomSampler(range(ROWS), replacement=True)), "never shows"),
        ({"rows": ROWS + 1}, None, "such as row 40"),
        ({"rows": ROWS - 1}, None, "has 39, but with rows=39"),
        ({"index": lambda out: index(out) - 1}, None, "has -1"),
        ({"index": lambda out: torch.arange(len(out[0]))}, None, "so it is a position in the batch"),
        ({"index": lambda out: index(out).float()}, None, "tensor of integers"),
        ({"index": lambda out: index(out)[:, None]}, None, "one number for each row"),
    ],
)
def test_rows_that_cannot_be_judged_are_refused_before_training(settings, data, message):
    rows = for_each_row(at_least(margin, -100.0), **{"index": index, "rows": ROWS} | settings)
    with pytest.raises(ValueError, match=message):
        problem(rows, data=data).start()


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (lambda: for_each_row(equal_to(margin, 1.0), index=index, rows=ROWS), "at_most or at_least"),
        (lambda: for_each_row(at_most(margin, torch.ones(3)), index=index, rows=ROWS), "limit of shape"),
        (lambda: for_each_row(at_most(margin, 1.0), index=index, rows=0), "number of training rows"),
        (lambda: for_each_row(at_most(margin, 1.0), index=torch.arange(3), rows=3), "must be a function"),
        (lambda: for_each_row(at_most(Audited(), 1.0), index=index, rows=ROWS), "cannot have an audit"),
        (lambda: Problem(torch.sum, [margins()], variables=torch.ones(2)).solve(), "model= and data="),
        (lambda: Problem(norm, [margins()], model=Line(), validation=[table()]).start(), "model= and data="),
        (lambda: problem(at_most(margins(), 1.0)).start(), "goes straight to"),
    ],
)
def test_a_mistake_is_named(state, message):
    with pytest.raises(ValueError, match=message):
        state()


def test_a_checkpoint_resumes_to_the_same_bits(tmp_path):
    def solve(**options):
        return problem(data=loader(shuffle=True)).solve(SHORT, **options)

    path = tmp_path / "run.pt"
    run = problem(data=loader(shuffle=True)).start(SHORT, checkpoint=path)
    for _ in range(27):
        run.step()
    run.finish()
    resumed, unbroken = solve(checkpoint=path), solve()
    assert resumed.history.equals(unbroken.history)
    assert torch.equal(resumed.constraints["margin"].multiplier, unbroken.constraints["margin"].multiplier)


def test_a_checkpoint_of_other_limits_for_the_rows_is_refused(tmp_path):
    limit = torch.ones(ROWS)
    problem(margins(limit)).solve(SHORT, checkpoint=tmp_path / "run.pt")
    with pytest.raises(ValueError, match="their limits"):
        problem(margins(limit.index_fill(0, torch.tensor(9), 0.5))).solve(
            SHORT, checkpoint=tmp_path / "run.pt"
        )


@pytest.mark.parametrize("order", ["alternating", "extragradient"])
def test_a_skipped_batch_leaves_no_trace(order):
    batches, solver = cut(table()) * 2, DescentAscent(order=order)
    with pytest.warns(RuntimeWarning, match="'margin'"):
        found = after([*batches[:3], spoiled(batches[3]), *batches[3:]], solver)
    assert torch.equal(found, after(batches, solver))


def test_accumulated_batches_make_the_step_of_one_large_batch():
    parts = [part for batch in cut(table(), 20) * 5 for part in cut(batch, 13)]
    whole = after(cut(table(), 20) * 5, DescentAscent(order="simultaneous"))
    assert whole.std() > 0
    assert_close(after(parts, DescentAscent(accumulate=2)), whole)


def test_a_sweep_tries_each_limit_on_all_rows():
    points = sweep(problem(), DescentAscent(lr=0.05, steps=300), limits={"margin": [1.0, 2.0]}).points
    for point, limit in zip(points, [1.0, 2.0], strict=True):
        assert limit <= margin(point.solution.model(table())).min() < 1.5 * limit


class LargeOperations(TorchDispatchMode):
    """Notes each operation that reads or makes a tensor as long as the table."""

    def __init__(self, rows):
        super().__init__()
        self.rows, self.names = rows, set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        found = func(*args, **kwargs or {})
        tensors = (each for each in tree_leaves((args, found)) if isinstance(each, torch.Tensor))
        if any(each.numel() >= self.rows for each in tensors):
            self.names.add(func.overloadpacket.__name__)
        return found


@pytest.mark.filterwarnings("ignore:.*not finite")
def test_a_step_touches_only_its_own_of_a_million_rows():
    rows = 10**6
    whole = (X.repeat(rows // ROWS, 1), torch.arange(rows))
    batches = [[column[start::50_000] for column in whole] for start in range(3)]
    constraint = for_each_row(at_least(margin, torch.ones(rows)), index=index, rows=rows)
    run = problem(constraint, data=cut(whole, 250_000)).start()
    train(model := Line(), lagrangian := Lagrangian([constraint]), batches[:1])
    batches = [[column.clone() for column in batch] for batch in batches]
    with LargeOperations(rows) as large:
        for batch in [*batches, spoiled(batches[0])]:
            assert run.step(batch)
        train(model, lagrangian, batches)
    assert large.names == {"index", "scatter_reduce_"}


def judged(model, lagrangian, batches=None):
    return lagrangian.judge([], training=(model(batch) for batch in batches or cut(table())))["margin"]


def test_a_loop_meets_every_row():
    model, lagrangian = Line(), Lagrangian([margins()])
    assert not judged(model, lagrangian).met
    train(model, lagrangian, cut(table()) * 250, decay=True)
    result = judged(model, lagrangian)
    assert (result.met, result.judged_on) == (True, "training")
    assert_close(result.value, margin(model(table())).detach())
    assert model.norm().item() == pytest.approx(2.0, rel=0.25)


class Audited:
    def __call__(self, output):
        return margin(output).mean()

    def audit(self, validation, training):
        rows = float(sum(len(output[0]) for output in training))
        return Estimate(rows, rows, rows)


def test_judge_takes_the_rows_from_training_and_the_rest_from_held_out():
    mean = at_most(lambda output: margin(output).mean(), 9.0, name="mean")
    model, lagrangian = Line(), Lagrangian([margins(), mean, at_most(Audited(), 99.0, name="audited")])
    train(model, lagrangian, cut(table()))
    held_out = cut((-X, torch.full((ROWS,), -1)))
    with torch.no_grad():
        assert lagrangian(model.norm(), model(held_out[0])).isfinite()
    results = lagrangian.judge(map(model, held_out), training=map(model, cut(table())), tighten=True)
    assert [each.judged_on for each in results.values()] == ["training", "validation", "validation"]
    assert results["mean"].value == pytest.approx(-results["margin"].value.mean().item())
    assert results["audited"].value == ROWS
    with pytest.raises(ValueError, match="judged on all training rows"):
        lagrangian.judge(map(model, held_out))


def test_judge_does_not_call_rows_met_that_it_was_not_shown():
    model, lagrangian = Line(), Lagrangian([margins(-100.0)])
    assert judged(model, lagrangian).met
    with pytest.warns(UserWarning, match="never shows 10 of its 40 rows"):
        result = judged(model, lagrangian, cut(table())[:-1])
    assert not result.met
    assert result.value.isnan().tolist() == [False] * 30 + [True] * 10


@pytest.mark.parametrize("place", [0, 4])
def test_a_row_that_is_nan_once_is_not_met(place):
    batches = cut(table())
    batches.insert(place, spoiled(batches[0]))
    result = judged(Line(), Lagrangian([margins(-100.0)]), batches)
    assert not result.met
    assert result.value.isnan().nonzero().tolist() == [[0]]


def test_judge_refuses_an_activation_that_the_last_batch_left():
    model, left = Line(), {}
    model.layer.register_forward_hook(lambda *call: left.update(score=call[2][:, 0]))
    rows = for_each_row(at_least(lambda _: left["score"], -100.0), index=index, rows=ROWS)
    train(model, lagrangian := Lagrangian([rows]), cut(table()))
    with pytest.raises(ValueError, match="cannot be judged on all rows"):
        lagrangian.judge([], training=[model(batch) for batch in cut(table())])


def test_judge_refuses_a_model_with_dropout_switched_on():
    model = Line()
    model.layer = nn.Sequential(nn.Dropout(), model.layer)
    with pytest.raises(ValueError, match="training mode"):
        judged(model, Lagrangian([margins(-100.0)]))


def test_a_loop_goes_on_from_its_state_and_ignores_a_bad_batch():
    batches = cut(table()) * 2
    train(model := Line(), lagrangian := Lagrangian([margins()]), batches)
    (resumed := Lagrangian([margins()])).load_state_dict(lagrangian.state_dict())
    resumed(model.norm(), model(spoiled(batches[0])))
    resumed.step()
    train(copy.deepcopy(model), resumed, batches)
    train(model, lagrangian, batches)
    assert lagrangian.state_dict()["rows.margin.values"].std() > 0
    assert_close(resumed.state_dict(), lagrangian.state_dict(), rtol=0, atol=0, equal_nan=True)
    fewer = for_each_row(at_least(margin, 1.0, name="margin"), index=index, rows=7)
    with pytest.raises(RuntimeError, match="their rows"):
        Lagrangian([fewer]).load_state_dict(lagrangian.state_dict())


def test_a_moved_loop_never_waits_for_the_device():
    batches = cut(table())
    train(Line(), expected := Lagrangian([margins(torch.ones(ROWS))]), batches)
    with simulated("cuda"):
        train(model := Line(), lagrangian := Lagrangian([margins(torch.ones(ROWS))]), batches[:1])
        model.to("cuda")
        lagrangian.to("cuda")
        batches = [[column.to("cuda") for column in batch] for batch in batches]
        with NoWaiting():
            train(model, lagrangian, batches[1:])
        found = lagrangian.state_dict()["rows.margin.values"]
        assert found.is_cuda
        assert_close(found.cpu(), expected.state_dict()["rows.margin.values"])
        assert judged(model, lagrangian, batches).value.isfinite().all()


def test_two_ranks_hold_the_multipliers_of_one_process(tmp_path):
    assert run_together(*([each_row_ranks.__name__, rank, tmp_path] for rank in range(2))) == [0, 0]
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert_close(first, second, rtol=0, atol=0)
    assert_close(first, each_row_ranks.outcome(cut(table())), rtol=1e-3, atol=1e-5)
