"""Gradient accumulation, clipping and autocast."""

import pytest
import torch
from pandas.testing import assert_frame_equal
from torch import nn

from lagopt import DescentAscent, Problem, RandomStream, at_most
from tests.core.own_loop.loops import Leak, Scorer, cut, group_rates, power, table, task_loss

ROWS = torch.linspace(0, 50, 120).sin().reshape(40, 3)


def first_step(problem, max_grad_norm, **options):
    """A scheduler switches the warm-up off, so the step is minus the clipped gradient."""
    solver = DescentAscent(
        optimizer=lambda parameters: torch.optim.SGD(parameters, 1.0),
        scheduler=lambda optimizer: torch.optim.lr_scheduler.ConstantLR(optimizer, 1.0),
        max_grad_norm=max_grad_norm,
    )
    problem.start(solver, **options).step()
    return problem.model.weight.flatten().tolist()


@pytest.mark.parametrize(
    ("scale", "most", "expected"),
    [(1.0, 1.0, [-0.6, -0.8]), (1.0, 6.0, [-3.0, -4.0]), (1e30, 1.0, [-0.6, -0.8]), (0.0, 1.0, [0.0, 0.0])],
)
@pytest.mark.parametrize("sparse", [False, True])
def test_the_gradient_of_the_whole_lagrangian_is_clipped(scale, most, expected, sparse):
    model = nn.Embedding.from_pretrained(torch.zeros(2, 1), freeze=False, sparse=sparse)
    limit = at_most(lambda out: 2 * scale * out[1].sum(), 1.0, name="second")
    problem = Problem(lambda out: 3 * scale * out[0].sum(), [limit], model=model, data=[torch.arange(2)])
    assert first_step(problem, most, multipliers={"second": 2.0}) == pytest.approx(expected)


def capped():
    with RandomStream(0, torch.device("cpu")):
        model = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
    limit = at_most(lambda out: out.float().mean(), 0.5, name="mean")
    return Problem(lambda out: (out.float() - 1).square().mean(), [limit], model=model, data=ROWS.split(8))


BRIEF = {"steps": 40, "check_every": 10, "repairs": 0}
MIXED = DescentAscent(**BRIEF, autocast=torch.bfloat16)


def test_the_autocast_setting_trains_and_judges_as_autocast_around_solve_does():
    inside = []
    solution = capped().solve(MIXED, callbacks=[lambda _: inside.append(torch.is_autocast_enabled("cpu"))])
    assert not any(inside)
    assert not solution.history.equals(capped().solve(DescentAscent(**BRIEF)).history)
    with torch.autocast("cpu", torch.bfloat16):
        assert_frame_equal(solution.history, capped().solve(DescentAscent(**BRIEF)).history, check_exact=True)
        half = solution.model(ROWS).float().mean().item()
    assert solution.constraints["mean"].value == pytest.approx(max(half, solution.model(ROWS).mean().item()))


@pytest.mark.parametrize("weight", [1.003, 0.999])
def test_a_limit_that_holds_in_only_one_precision_is_not_met(weight):
    """bfloat16 rounds either weight to 1, which is on the other side of the limit."""
    model = nn.Linear(1, 1, bias=False)
    nn.init.constant_(model.weight, weight)
    limit = at_most(lambda out: out.float().mean(), (1 + weight) / 2)
    assert (
        not Problem(torch.mean, [limit], model=model, data=[torch.ones(2, 1)]).start(MIXED).finish().feasible
    )


def test_a_run_under_autocast_resumes_only_under_it(tmp_path):
    path = tmp_path / "run.pt"
    capped().solve(MIXED, checkpoint=path, callbacks=[lambda row: row["step"] >= 20])
    with pytest.raises(ValueError, match="the solver's autocast"):
        capped().solve(DescentAscent(**BRIEF), checkpoint=path)
    assert torch.equal(capped().solve(MIXED, checkpoint=path).variables, capped().solve(MIXED).variables)


@pytest.mark.parametrize(
    "setting",
    [
        {"max_grad_norm": 0},
        {"max_grad_norm": torch.nan},
        {"autocast": torch.float16},
        {"autocast": True},
        {"accumulate": 0},
        {"accumulate": 1.5},
    ],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} must be"):
        DescentAscent(**setting)


def scored(data, *others):
    limits = [at_most(power, 0.05, name="power"), Leak(0.01, name="leak"), *others]
    return Problem(task_loss, limits, model=Scorer(), data=data, validation=[table(200, seed=1)])


def in_parts(batches):
    return [part for batch in batches for part in cut(batch, 12)]  # 12, 12 and 6 rows


@pytest.mark.parametrize("order", ["simultaneous", "extragradient"])
def test_accumulated_batches_train_as_one_of_all_their_rows(order):
    first, *batches = cut(table(6_000), 30)  # The first only sizes the terms.
    whole = scored([first, *batches]).solve(DescentAscent(**BRIEF, order=order))
    parts = scored([first, *in_parts(batches)]).solve(DescentAscent(**BRIEF, order=order, accumulate=3))
    assert parts.steps == whole.steps
    assert_frame_equal(parts.history, whole.history, rtol=1e-3, atol=1e-5)


def test_given_batches_wait_for_a_step_and_are_pooled_by_their_stated_rows():
    rows, problem = table(30), scored(None, at_most(group_rates, torch.tensor([1.0, 0.1]), name="rates"))
    expected = group_rates(problem.model(rows)).value[1].item()
    run, steps = problem.start(DescentAscent(accumulate=3)), []
    for batch in in_parts([rows]):
        run.step(batch)
        steps.append(run.steps)
    assert steps == [0, 0, 1]
    assert run.latest["rates"] == pytest.approx(expected)


def test_an_accumulated_run_skips_a_bad_step_whole_and_resumes_exactly(tmp_path):
    batches, solver = cut(table(1_500), 10), DescentAscent(**BRIEF, accumulate=3)
    batches[4] = (batches[4][0] * torch.nan, *batches[4][1:])
    with pytest.warns(RuntimeWarning, match="Skipped"):
        scored(batches).solve(
            solver, checkpoint=tmp_path / "run.pt", callbacks=[lambda row: row["step"] >= 20]
        )
    with pytest.warns(RuntimeWarning, match="Skipped"):
        resumed, unbroken = (
            scored(batches).solve(solver, checkpoint=at) for at in (tmp_path / "run.pt", None)
        )
    assert resumed.variables.isfinite().all()
    assert torch.equal(resumed.variables, unbroken.variables)
