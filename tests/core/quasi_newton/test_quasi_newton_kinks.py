"""Problems with kinks, whose solutions can be worked out on paper."""

import pytest
import torch
from torch import linalg
from torch.utils.checkpoint import checkpoint

from lagopt import Problem, Status, at_least, at_most, equal_to

TARGET = torch.tensor([2.0, 1.5, -0.2], dtype=torch.float64)
ZEROS = [0.0] * 3


def distance(x):
    return (x - TARGET).square().sum() / 2


def l1_ball(size=1.0):
    return at_most(lambda x: x.abs().sum(), size, name="size")


def matrix(x):
    """Its eigenvalues are x, in another basis."""
    reflection = torch.eye(3, dtype=x.dtype) - 2 / 3
    return reflection * x @ reflection


def test_an_l1_limit_has_its_solution_and_shadow_price(solve, either_algorithm):
    solution = solve(distance, [l1_ball()], ZEROS)
    assert solution.status is Status.CONVERGED
    assert solution.variables.tolist() == pytest.approx([0.75, 0.25, 0.0], abs=1e-6)
    assert solution.constraints["size"].multiplier == pytest.approx(1.25, abs=1e-5)


@pytest.mark.parametrize(
    ("penalty", "limits", "answer"),
    [
        (lambda x: x.max(), [], [1.25, 1.25, -0.2]),
        (lambda x: 3 * x.norm(), [], ZEROS),
        (lambda x: 3 * x.square().sum().sqrt(), [], ZEROS),
        (lambda x: linalg.matrix_norm(matrix(x), "nuc"), [], [1.0, 0.5, 0.0]),
        (lambda x: 1e6 * (x[0] - x[1]).abs(), [], [1.75, 1.75, -0.2]),
        (None, [at_most(lambda x: (x.abs().max() - 1).relu(), 0.0)], [1.0, 1.0, -0.2]),
        (None, [at_most(lambda x: linalg.eigvalsh(matrix(x)), 1.0)], [1.0, 1.0, -0.2]),
        (None, [at_least(lambda x: linalg.eigvalsh(matrix(x))[0], 1.8)], [2.0, 1.8, 1.8]),
        (None, [equal_to(lambda x: x.norm(1), 1.0)], [0.75, 0.25, 0.0]),
    ],
    ids=["max", "norm", "root", "nuclear", "heavy", "nested", "eigenvalues", "eigenvalue", "equality"],
)
def test_a_solution_on_a_kink(solve, penalty, limits, answer):
    solution = solve(lambda x: distance(x) + (penalty(x) if penalty else 0), limits, ZEROS)
    assert solution.status is Status.CONVERGED
    assert solution.variables.tolist() == pytest.approx(answer, abs=1e-5)


def test_single_precision(solve):
    solution = solve(lambda x: distance(x).float(), [l1_ball()], torch.zeros(3))
    assert solution.status is Status.CONVERGED
    assert solution.variables.tolist() == pytest.approx([0.75, 0.25, 0.0], abs=1e-3)


@pytest.mark.parametrize("max_steps", [12, 25, None])
def test_what_is_reported_comes_from_the_terms_as_written(solve, max_steps):
    def objective(x):
        return distance(x) + x.max()

    solution = solve(objective, [l1_ball()], [3.0, -2.0, 1.0], max_steps=max_steps)
    size = solution.constraints["size"]
    assert solution.objective == float(objective(solution.variables)) == solution.history.objective.iloc[-1]
    assert size.value == float(solution.variables.abs().sum())
    assert size.met == (size.value <= 1 + size.tolerance)
    assert (solution.history["size"] >= 0).all()


def test_a_conflict_is_named(solve):
    solution = solve(distance, [l1_ball(), at_least(torch.sum, 2.0, name="sum")], ZEROS)
    assert solution.status is Status.INFEASIBLE
    assert "'size', 'sum'" in solution.detail


def test_a_concave_kink_is_no_minimum(solve):
    solution = solve(lambda x: x[0].abs() + (x[0] - 0.5) ** 2 + x[1] ** 2 - x[1].abs(), [], [1.0, 0.0])
    assert solution.status is Status.CONVERGED
    assert solution.variables.abs().tolist() == pytest.approx([0.0, 0.5], abs=1e-5)


def test_a_wrong_gradient_beside_a_kink_is_not_convergence(solve):
    solution = solve(lambda x: x[0].abs() + 2 * x[1].detach() - x[1], [], [0.0, 3.0])
    assert solution.status is Status.STALLED


def test_a_term_that_cannot_be_rewritten_runs_as_written(solve):
    solution = solve(lambda x: checkpoint(lambda x: (x - 0.3).abs().sum(), x, use_reentrant=False), [], [1.0])
    assert solution.variables.item() == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("term", "ends"),
    [(lambda x: x * x.sign(), True), (lambda x: 1e4 * x**2, False)],
    ids=["kink", "steep"],
)
def test_a_long_run_that_gains_nothing_ends_only_at_a_kink(term, ends):
    state = Problem(lambda x: term(x).sum(), variables=torch.zeros_like(TARGET)).start()._state
    ending = state._lookout.unknown_kink(state._best.candidate, state._best, step=500)
    assert (ending is not None and ending.status is Status.STALLED and "kink" in ending.detail) == ends


def test_a_limit_written_with_where_is_solved(solve):
    target = torch.tensor([2.0, 1.5, -0.2])
    size = at_most(lambda x: torch.where(x > 0, x, -x).sum(), 1.0, name="size")
    solution = solve(lambda x: (x - target).square().sum() / 2, [size], [0.0] * 3)
    assert solution.status is Status.CONVERGED
    assert solution.variables.tolist() == pytest.approx([0.75, 0.25, 0.0], abs=1e-6)
    assert solution.constraints["size"].multiplier == pytest.approx(1.25)


def test_a_kink_far_from_the_iterates_changes_nothing(solve):
    def rosenbrock(x):
        return 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2

    smooth, kinked = (
        solve(each, [], [-1.2, 1.0]) for each in (rosenbrock, lambda x: rosenbrock(x.clamp(-50)))
    )
    assert smooth.steps > 16
    assert kinked.history.equals(smooth.history)


def test_resumed_at_any_step(either_algorithm, tmp_path):
    problem = Problem(
        lambda x: distance(x) + x.max(), [l1_ball(), *either_algorithm], variables=torch.zeros_like(TARGET)
    )
    whole = problem.solve(max_steps=36)
    for _ in range(12):
        run = problem.start(max_steps=36, checkpoint=tmp_path / "run.pt")
        for _ in range(3):
            run.step()
        resumed = run.finish()
    assert resumed.history.equals(whole.history)
    assert torch.equal(resumed.variables, whole.variables)


@pytest.mark.parametrize(
    ("objective", "limits", "lower", "optimum"),
    [
        (lambda x: (x - 3 * x.relu() + x**2).sum(), [], 0.0, -3.0),
        (lambda x: (x - 3 * x.relu() + x**2).sum(), [at_least(lambda x: x, 0.0)], None, -3.0),
        (
            lambda x: (x - TARGET.relu() / 10).square().sum(),
            [equal_to(lambda x: x.norm(1), 1.0)],
            None,
            0.65**2 / 3,
        ),
        (lambda x: (2 * x + x**2).sum() - 2 * x[1] - x.max(), [], 0.0, -0.25),
        (lambda x: (2 * x - x.abs()).sum(), [], 0.0, 0.0),
    ],
    ids=["bound", "limit", "equality", "tie", "minimum"],
)
def test_a_concave_kink_is_a_solution_only_if_no_side_is_lower(objective, limits, lower, optimum):
    solution = Problem(objective, limits, variables=torch.zeros_like(TARGET), bounds=(lower, None)).solve()
    assert solution.status is Status.CONVERGED
    assert solution.objective == pytest.approx(optimum, abs=1e-6)


def test_resumed_while_a_concave_kink_is_tried(tmp_path):
    problem = Problem(
        lambda x: (2 * x - x.abs()).sum(), [], variables=torch.zeros_like(TARGET), bounds=(0.0, 1.0)
    )
    whole = problem.solve()
    run = problem.start(checkpoint=tmp_path / "run.pt")
    run.step()
    run.step()
    run.finish()
    resumed = problem.solve(checkpoint=tmp_path / "run.pt")
    assert resumed.status is Status.CONVERGED
    assert resumed.history.equals(whole.history)
