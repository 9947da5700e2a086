"""Variables far below 1 are found as well as any."""

import pytest
import torch

from lagopt import Problem, Status, at_least, at_most, equal_to

SIZES = [(torch.float32, 1e-5), (torch.float32, 1e-8), (torch.float64, 1e-12)]


def valley(x):
    return 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2


# For each size: the objective, the constraints and the bounds. The solution is that size in each entry.
PROBLEMS = {
    "budget": lambda s: (lambda x: (x - 2 * s).square().sum(), [at_most(torch.sum, 2 * s)], (0.0, None)),
    "valley": lambda s: (lambda x: valley(x / s), [], None),
    "limit of 0": lambda s: (lambda x: x @ x, [at_least(lambda x: x - s, 0.0)], None),
    "far objective": lambda s: (lambda x: (x - 1).square().sum(), [equal_to(lambda x: x, s)], None),
    "kink": lambda s: (lambda x: (x - s).abs().sum(), [], None),
}


@pytest.mark.parametrize(("dtype", "size"), SIZES)
@pytest.mark.parametrize("name", PROBLEMS)
def test_a_tiny_solution_is_found(solve, name, dtype, size):
    objective, constraints, bounds = PROBLEMS[name](size)
    solution = solve(objective, constraints, torch.zeros(2, dtype=dtype), bounds)
    assert solution.status is Status.CONVERGED
    assert (solution.variables / size).tolist() == pytest.approx([1, 1], rel=5e-3)
    assert solution.objective == objective(solution.variables).item()


@pytest.mark.usefixtures("either_algorithm")
def test_a_tiny_limit_has_its_shadow_price(solve):
    budget = at_most(torch.sum, 1e-8, name="budget")
    solution = solve(lambda x: (x / 1e-8 - 1).square().sum(), [budget], torch.ones(2))
    assert solution.status is Status.CONVERGED
    assert (solution.variables / 1e-8).tolist() == pytest.approx([0.5, 0.5], rel=5e-3)
    assert solution.constraints["budget"].multiplier == pytest.approx(1e8, rel=5e-3)


def test_a_tiny_variable_is_found_beside_a_large_one():
    start = {"large": torch.tensor(0.0), "tiny": torch.tensor(0.0)}
    problem = Problem(lambda v: (v["large"] - 1) ** 2 + (v["tiny"] / 1e-8 - v["large"]) ** 2, variables=start)
    found = problem.solve().variables
    assert [found["large"].item(), found["tiny"].item() / 1e-8] == pytest.approx([1, 1], rel=1e-3)


def test_an_optimum_at_zero_needs_no_smaller_units(solve):
    solution = solve(lambda x: (x**4).sum(), [], torch.tensor([1.0, -2.0]))
    assert solution.status is Status.CONVERGED
    assert 1e-8 < solution.variables.abs().max() < 1e-2


def test_a_run_in_smaller_units_resumes_from_any_step(tmp_path):
    budget = at_most(torch.sum, 1e-8, name="budget")
    problem = Problem(lambda x: (x / 1e-8 - 1).square().sum(), [budget], variables=torch.ones(2))
    whole = problem.solve()
    for _ in range(whole.steps + 1):
        run = problem.start(checkpoint=tmp_path / "run.pt")
        run.step()
        resumed = run.finish()
    assert (resumed.status, resumed.steps, resumed.step) == (Status.CONVERGED, whole.steps, whole.step)
    assert torch.equal(resumed.variables, whole.variables)
