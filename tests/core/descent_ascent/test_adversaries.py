import pytest
import torch
from torch import nn

from lagopt import ConstraintTerm, DescentAscent, ObjectiveTerm, Problem


class Follower(nn.Module):
    """Wants to sit where the variables are, and counts its turns."""

    def __init__(self, steps):
        super().__init__()
        self.place = nn.Parameter(torch.zeros(()))
        self.steps, self.turns = steps, 0

    def loss(self, x):
        self.turns += 1
        return (self.place - x.sum()) ** 2


class Watched(ObjectiveTerm):
    def __init__(self, follower):
        super().__init__()
        self.follower = follower

    def adversaries(self):
        return [self.follower]

    def __call__(self, x):
        return ((x - 1) ** 2).sum() + 100 * self.follower.place


class Direction(nn.Module):
    steps = 2

    def __init__(self):
        super().__init__()
        self.raw = nn.Parameter(torch.tensor([1.0, 0.0]))

    def reach(self, x):
        return x @ self.raw / self.raw.norm()

    def loss(self, x):
        return -self.reach(x)


class InsideBall(ConstraintTerm):
    """|x| <= 1, stated as a limit on the furthest reach in any direction."""

    def __init__(self):
        super().__init__(1.0, name="ball")
        self.direction = Direction()

    def adversaries(self):
        return [self.direction]

    def __call__(self, x):
        return self.direction.reach(x)


def test_neither_side_moves_the_other():
    """Were the objective to move the follower it would run off; were its loss to move x, x would lag."""
    follower = Follower(steps=3)
    solution = Problem(0.5 * Watched(follower), variables=torch.zeros(1)).solve(DescentAscent(steps=800))
    assert solution.variables.item() == pytest.approx(follower.place.item(), abs=0.3)
    assert follower.turns == 3 * solution.steps
    assert solution.history["objective"].iloc[-1] == pytest.approx(50.0, abs=0.5)


def test_a_constraint_defined_by_its_adversary_is_solved():
    target = torch.tensor([1.2, 1.6])
    solution = Problem(lambda x: ((x - target) ** 2).sum(), [InsideBall()], variables=torch.zeros(2)).solve()
    assert solution.variables.tolist() == pytest.approx([0.6, 0.8], abs=0.03)
    assert solution.constraints["ball"].multiplier == pytest.approx(2.0, rel=0.15)


class Unmasked(ObjectiveTerm):
    """Grows as its adversary learns, whatever the variables do."""

    def __init__(self):
        super().__init__()
        self.follower = Follower(steps=1)

    def adversaries(self):
        return [self.follower]

    def __call__(self, x):
        return 0.01 * ((x - 1) ** 2).sum() + self.follower.place


def test_an_early_iterate_does_not_win_by_a_weak_adversary():
    solution = Problem(Unmasked(), variables=torch.zeros(1)).solve(DescentAscent(steps=800))
    assert solution.history["objective"].idxmin() == 0
    assert solution.variables.item() == pytest.approx(1.0, abs=0.01)
