import pytest
import torch

from lagopt import DescentAscent, Problem, at_most, sweep
from tests.gpu.test_core_on_device import regression

BRIEF = DescentAscent(lr=0.05, steps=60, check_every=10, repairs=0)


def test_variables_are_solved_and_printed(simulated_device):
    budget = at_most(torch.sum, 1.0, name="budget")
    problem = Problem(lambda x: (x - 1).square().sum(), [budget], variables=torch.zeros(2))
    solution = problem.solve(device=simulated_device)
    assert solution.variables.device.type == simulated_device
    assert solution.variables.tolist() == pytest.approx([0.5, 0.5], abs=1e-3)
    assert "budget" in str(solution)


def test_a_model_is_solved_printed_and_continued(simulated_device):
    rows = regression()
    each = at_most(lambda output: output[1], torch.tensor([0.5, 0.6]), name="each")
    problem = Problem(rows.objective, [each], model=rows.model, data=rows.data)
    solution = problem.solve(BRIEF, device=simulated_device)
    assert "each" in str(solution)
    continued = problem.solve(BRIEF, multipliers=solution.starts(), device=simulated_device)
    assert continued.variables.device.type == simulated_device


def test_a_sweep_is_solved_and_tabled(simulated_device):
    swept = sweep(regression(), BRIEF, limits={"budget": [0.5, 1.5]}, device=simulated_device)
    assert {point.solution.variables.device.type for point in swept.points} == {simulated_device}
    assert swept.table["objective"].is_monotonic_decreasing
