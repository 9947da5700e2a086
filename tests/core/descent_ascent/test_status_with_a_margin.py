"""Training stays inside a limit on purpose, so a lower objective nearer the limit is no progress to make."""

import torch
from torch import nn
from torch.optim.lr_scheduler import ExponentialLR

from lagopt import DescentAscent, Problem, Status, at_most


class Shifted(nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = nn.Parameter(torch.tensor([0.0]))

    def forward(self, rows):
        return rows + self.shift


def problem(target, limit, start=0.0):
    noise = torch.randn(3, 100, generator=torch.Generator().manual_seed(0))
    data, validation, test = ([each - each.mean()] for each in noise)
    model = Shifted()
    model.shift.data.fill_(start)
    mean = at_most(torch.mean, limit, name="mean")
    return Problem(
        lambda out: (out.mean() - target) ** 2,
        [mean],
        model=model,
        data=data,
        validation=validation,
        test=test,
    )


def test_a_run_that_has_settled_at_its_margin_has_converged():
    solution = problem(target=2.0, limit=1.0, start=0.6).solve(DescentAscent(lr=3e-3, check_every=30))
    assert 0.5 < solution.model.shift.item() < 0.7
    assert (solution.status, solution.feasible) == (Status.CONVERGED, True)


def test_the_reason_for_a_status_is_kept_with_test_rows():
    dying = DescentAscent(check_every=30, scheduler=lambda optimizer: ExponentialLR(optimizer, 0.9))
    solution = problem(target=100.0, limit=1e3).solve(dying, multipliers={"mean": 0.0})
    assert solution.status is Status.OUT_OF_STEPS
    assert "still falling" in solution.detail
