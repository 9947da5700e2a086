"""The memory of a run does not grow with its steps."""

import pytest
import torch
from pandas.testing import assert_frame_equal

from lagopt import DescentAscent, Problem, Status, at_most
from lagopt._descent_ascent import history, window

TARGET = torch.linspace(0.5, 1.0, 500, dtype=torch.float64)


def capped():
    limit = at_most(lambda x: x, 0.4, name="caps")
    return Problem(lambda x: (x - TARGET).square().sum(), [limit], variables=torch.zeros_like(TARGET))


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(window, "_MOST_WAITING", 3 * len(TARGET))
    monkeypatch.setattr(history, "_MOST_ENTRIES", 1)


def test_running_sums_give_the_same_run_but_for_rounding(monkeypatch):
    solver = DescentAscent(steps=60, check_every=20, repairs=0)
    whole = capped().solve(solver)
    monkeypatch.setattr(window, "_MOST_WAITING", 3 * len(TARGET))
    assert_frame_equal(capped().solve(solver).history, whole.history, rtol=1e-9)


def test_a_sample_of_the_evaluations_still_finds_the_plateau(as_if_large):
    solution = capped().solve(DescentAscent(check_every=20))
    assert solution.status is Status.CONVERGED
    assert solution.variables.tolist() == pytest.approx([0.4] * len(TARGET), abs=0.01)


def test_the_saved_state_stays_small_and_resumes_exactly(as_if_large, tmp_path):
    solver, path = DescentAscent(steps=300, check_every=5, repairs=0), tmp_path / "run.pt"
    run = capped().start(solver, checkpoint=path)
    for _ in range(144):
        run.step()
    run.finish()
    saved = torch.load(path)["state"]["search"]
    assert (len(saved["history"]), len(saved["checks"]), len(saved["window"])) == (29, 11, 1)
    resumed = capped().solve(solver, checkpoint=path)
    assert_frame_equal(resumed.history, capped().solve(solver).history, check_exact=True)
