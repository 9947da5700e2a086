"""A forward pass that assigns something else must not make a constraint's settings unreadable."""

from dataclasses import dataclass

import pytest
import torch
from torch import nn

from lagopt import ConstraintTerm, Lagrangian, at_most

X = torch.randn(200, 1, generator=torch.Generator().manual_seed(0))


@dataclass
class Output:
    scores: torch.Tensor
    weight: float | None = None


class Mean(ConstraintTerm):
    weight = None

    def __call__(self, output):
        return output.scores.mean() * (self.weight or 1)


def test_a_field_of_the_output_may_have_the_name_of_a_setting():
    model = nn.Linear(1, 1)
    results = Lagrangian([Mean(5.0, name="mean")]).judge(Output(model(each)) for each in X.split(50))
    assert results["mean"].value == pytest.approx(model(X).mean().item())


def test_a_counter_in_a_closure_leaves_its_other_variables_readable():
    model, key, rows = nn.Linear(1, 1), "scores", 0

    def run(batch):
        nonlocal rows
        rows += len(batch)
        return {"scores": model(batch)}

    limit = at_most(lambda output: output[key].mean(), 5.0, name="mean")
    results = Lagrangian([limit]).judge(map(run, X.split(50)))
    assert results["mean"].value == pytest.approx(model(X).mean().item())
