"""Constraints that show how they were judged."""

import pytest
import torch
from torch.testing import assert_close

from lagopt import ConstraintTerm, Estimate, Measurement

UNMET = "ignore:The trained model does not meet its limits"


class Counted(ConstraintTerm):
    """Its audit notes the rows that it was given."""

    def __call__(self, output):
        return Measurement(output[0].square().mean(), rows=len(output[0]))

    def audit(self, outputs, training):
        scores = torch.cat([each[0] for each in outputs])
        value = scores.square().mean().item()
        notes = {"rows": len(scores), "training": sum(len(each[0]) for each in training)}
        return Estimate(value, value, value, notes)


def assert_same(found, expected):
    assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def near(value):
    return pytest.approx(float(value), rel=1e-5)


def count_steps(lagrangian):
    """A list that gains an entry at each step."""
    steps, step = [], lagrangian.step
    lagrangian.step = lambda: steps.append(step())
    return steps
