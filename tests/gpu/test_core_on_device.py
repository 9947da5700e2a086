from dataclasses import dataclass

import pytest
import torch
from torch import Tensor, nn

from lagopt import DescentAscent, Problem, Status, at_most, sweep

BRIEF = DescentAscent(lr=0.05, steps=200, check_every=20)


class Line(nn.Module):
    def __init__(self):
        super().__init__()
        self.slope = nn.Parameter(torch.zeros(2))

    def forward(self, x):
        return nn.functional.dropout(x, 0.05, self.training) @ self.slope - x.sum(1), self.slope


@dataclass
class Shuffled:
    """Draws from the generator of the device that the rows are on."""

    rows: Tensor

    def __iter__(self):
        return iter(self.rows[torch.randperm(len(self.rows), device=self.rows.device)].split(32))


def regression(rows_on="cpu"):
    rows = torch.randn(200, 2, generator=torch.Generator().manual_seed(0)).to(rows_on)
    budget = at_most(lambda output: output[1].sum(), torch.tensor(1.0), name="budget")
    return Problem(lambda output: output[0].square().mean(), [budget], model=Line(), data=Shuffled(rows))


def on_paper():
    budget = at_most(torch.sum, 1.0, name="budget")
    start = torch.zeros(2, dtype=torch.float64)
    return Problem(lambda x: (x - 1).square().sum(), [budget], variables=start, bounds=(0.0, None))


def test_variables_are_solved_on_the_device(device):
    solution = on_paper().solve(device=device)
    assert solution.variables.device.type == device
    assert solution.variables.tolist() == pytest.approx([0.5, 0.5], abs=1e-6)
    assert solution.constraints["budget"].multiplier == pytest.approx(1.0, abs=1e-4)


def test_a_model_and_its_batches_are_moved_to_the_device(device):
    solution = regression().solve(BRIEF, device=device)
    assert solution.model.slope.device.type == device
    assert solution.feasible
    assert 0.8 < solution.model.slope.sum().item() <= 1.0
    assert "budget" in str(solution)


@pytest.mark.parametrize("problem", [on_paper, regression])
def test_a_sweep_stays_on_the_device(device, problem):
    solver = BRIEF if problem is regression else None
    swept = sweep(problem(), solver, limits={"budget": [0.5, 1.5]}, device=device)
    assert {point.solution.variables.device.type for point in swept.points} == {device}
    assert swept.table["feasible"].all()
    assert swept.table["objective"].is_monotonic_decreasing


@pytest.mark.parametrize(("name", "stop"), [("variables", 1), ("model", 40)])
def test_a_run_resumes_on_the_device_as_if_unbroken(device, tmp_path, name, stop):
    def solve(**options):
        if name == "variables":
            return on_paper().solve(device=device, **options)
        return regression(rows_on=device).solve(BRIEF, device=device, **options)

    path = tmp_path / "run.pt"
    assert solve(checkpoint=path, callbacks=[lambda row: row["step"] >= stop]).status is Status.INTERRUPTED
    resumed, unbroken = solve(checkpoint=path), solve()
    assert resumed.steps == unbroken.steps
    torch.testing.assert_close(resumed.variables, unbroken.variables)
