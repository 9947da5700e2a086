import pytest
import torch
from torch import nn

from lagopt import ConstraintTerm, DescentAscent, Lagrangian, Measurement, ObjectiveTerm, Problem, at_most
from tests.core.own_loop.loops import Scorer, cut, table, task_loss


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


class HookedProbe(nn.Linear):
    """Guesses the group from a hidden layer, which a hook has left behind."""

    steps = 1

    def __init__(self, model):
        super().__init__(8, 1)
        self.left = left = {}
        model.network[1].register_forward_hook(lambda *call: left.update(hidden=call[2]))

    def loss(self, output):
        return (self(self.left["hidden"])[:, 0] - output[2]).square().mean()


def hooked_leak(limit):
    """The hidden layer is frozen, and explains about 0.045 of the group's variance."""
    model = Scorer()
    model.network[0].requires_grad_(False)
    probe = HookedProbe(model)

    def leak(output):
        return Measurement(0.24 - probe.loss(output) + 0 * output[0].mean(), rows=len(output[0]))

    leak.adversaries = lambda: [probe]
    return model, at_most(leak, limit, name="leak")


@pytest.mark.parametrize("accumulate", [1, 4])
def test_a_weak_adversary_passes_no_limit(accumulate):
    model, limit = hooked_leak(0.03)
    problem = Problem(
        task_loss, [limit], model=model, data=cut(table(6_400), 64), validation=[table(8_000, 1)]
    )
    solution = problem.solve(
        DescentAscent(steps=600, repairs=0, accumulate=accumulate, adversary_lr=0.02, check_every=20)
    )
    assert not solution.feasible
    assert solution.constraints["leak"].value > 0.035


def test_an_adversary_that_reads_a_hook_learns_under_accumulation_in_a_loop():
    model, limit = hooked_leak(0.03)
    lagrangian = Lagrangian([limit], adversary_lr=0.02)
    for index, batch in enumerate(12 * cut(table(6_400), 64)):
        lagrangian(task_loss(output := model(batch)), output)
        if index % 4 == 3:
            lagrangian.step()
    assert lagrangian.judge(map(model, cut(table(8_000, 1), 1_000)))["leak"].value > 0.035


def test_an_adversary_inside_the_forward_pass_learns_under_accumulation():
    class Shift(nn.Module):
        steps = 1

        def __init__(self):
            super().__init__()
            self.by = nn.Parameter(torch.zeros(4))

        def loss(self, output):
            return -task_loss(output)

    def objective(output):
        return task_loss(output)

    model, shift = Scorer(), Shift()
    model.network.register_forward_pre_hook(lambda _, inputs: inputs[0] + shift.by.tanh())
    objective.adversaries = lambda: [shift]
    Problem(objective, model=model, data=cut(table(640), 64)).solve(DescentAscent(accumulate=2), max_steps=10)
    assert shift.by.abs().sum() > 0
