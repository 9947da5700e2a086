from collections import UserDict

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence

from lagopt import DescentAscent, Problem, at_most, sweep
from tests.gpu.test_core_on_device import regression

BRIEF = DescentAscent(lr=0.05, steps=30, check_every=10, repairs=0)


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


def test_packed_sequences_and_user_dicts_reach_the_device_as_they_are(simulated_device):
    class Reader(nn.Linear):
        def forward(self, batch):
            assert isinstance(batch, UserDict)
            assert batch["words"].batch_sizes.device.type == "cpu"
            return super().forward(batch["words"].data)

    batches = [UserDict(words=pack_sequence([torch.ones(3, 2), torch.ones(2, 2)]))]
    problem = Problem(lambda output: output.square().mean(), model=Reader(2, 1), data=batches)
    assert problem.solve(max_steps=2, device=simulated_device).variables.device.type == simulated_device
    assert batches[0]["words"].data.device.type == "cpu"


def test_a_run_that_shuffles_on_the_device_resumes_as_if_unbroken(simulated_device, tmp_path):
    def solve(**options):
        return regression(rows_on=simulated_device).solve(BRIEF, device=simulated_device, **options)

    solve(checkpoint=tmp_path / "run.pt", callbacks=[lambda row: row["step"] >= 10])
    assert solve(checkpoint=tmp_path / "run.pt").variables.tolist() == solve().variables.tolist()
