import pytest
import torch
from pandas.testing import assert_frame_equal
from torch import nn
from torch.optim.lr_scheduler import ExponentialLR

from lagopt import DescentAscent, DualAscent, Problem, RandomStream, Status, at_most

ROWS = torch.linspace(0, 50, 120).sin().reshape(40, 3)
GOOD = list(ROWS.split(8))
BAD = torch.full((8, 3), torch.nan)
BRIEF = {"steps": 40, "check_every": 10, "repairs": 0}


class Network(nn.Sequential):
    """Has buffers that are written in place, a large one among them, and one that is replaced."""

    def __init__(self):
        super().__init__(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
        self.register_buffer("level", torch.zeros(()))
        self.register_buffer("bank", torch.zeros(2**18))

    def forward(self, batch):
        if self.training:
            self.level = 0.9 * self.level + batch.mean()
            self.bank[0] += batch.mean()
        return super().forward(batch)


def loss(output):
    return (output - 1).square().mean()


def problem(data=GOOD, objective=loss):
    with RandomStream(0, torch.device("cpu")):
        limit = at_most(torch.mean, 0.5, name="mean")
        return Problem(objective, [limit], model=Network(), data=data, validation=[ROWS])


def assert_same(one, other):
    assert_frame_equal(one.history, other.history, check_exact=True)
    torch.testing.assert_close(one.model.state_dict(), other.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("fails_at_call", [None, 1, 2])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"order": "extragradient", "scheduler": lambda optimizer: ExponentialLR(optimizer, 0.9)},
        {"order": "extragradient", "rule": DualAscent(optimizer=torch.optim.Adam)},
    ],
)
def test_a_run_with_skipped_batches_equals_one_without_them(settings, fails_at_call):
    """With no bad rows, only the objective fails: after the multipliers, or a trial step, have moved."""
    calls = {"left": 0}

    def failing(output):
        calls["left"] -= 1
        return loss(output) * (torch.inf if calls["left"] == 0 else 1.0)

    def trained(bad_before):
        run = problem(objective=failing).start(DescentAscent(**BRIEF, **settings))
        for step in range(25):
            if step in bad_before:
                calls["left"] = min(fails_at_call or 0, 2 if settings else 1)
                assert run.step(GOOD[0] if fails_at_call else BAD)
            run.step(GOOD[step % 5])
        return run.finish()

    with pytest.warns(RuntimeWarning, match="Skipped 2 batches .* the objective"):
        skipping = trained((0, 13))
    assert (skipping.skipped, skipping.steps) == (2, 27)
    assert "Skipped 2 batches" in str(skipping)
    assert_same(skipping, trained(()))


def test_a_bad_first_batch_does_not_spoil_the_buffers():
    with pytest.warns(RuntimeWarning, match="Skipped"):
        solution = problem([BAD, *GOOD * 4]).solve(DescentAscent(**BRIEF))
    assert solution.feasible
    assert all(each.isfinite().all() for each in solution.model.buffers())


def test_frequent_bad_batches_end_the_run_and_name_the_term():
    solution = problem([*GOOD, BAD]).solve()
    assert (solution.status, solution.skipped) == (Status.NOT_FINITE, 3)
    assert solution.detail.startswith("Not finite at step 19: the objective.")
    assert solution.step > 0


def test_a_long_run_has_saved_up_no_allowance():
    run = problem().start(DescentAscent(tolerance=None))
    for _ in range(150):
        run.step()
    assert [run.step(BAD) for _ in range(11)] == [True] * 10 + [False]


def test_a_run_that_skipped_every_batch_meets_no_limit():
    assert problem().start().finish().feasible
    with pytest.warns(RuntimeWarning, match="Skipped 3"):
        assert not problem([BAD]).solve(max_steps=3).feasible


def test_skipped_batches_are_counted_across_a_resume(tmp_path):
    data, path = [*GOOD, BAD], tmp_path / "run.pt"
    with pytest.warns(RuntimeWarning, match="Skipped 2"):
        problem(data).solve(
            DescentAscent(**BRIEF), checkpoint=path, callbacks=[lambda row: row["step"] >= 10]
        )
    resumed, whole = (problem(data).solve(DescentAscent(**BRIEF), checkpoint=each) for each in (path, None))
    assert (resumed.detail, resumed.steps) == (whole.detail, whole.steps)
    assert_same(resumed, whole)
