import itertools
import resource
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from pandas.testing import assert_frame_equal
from torch import nn
from torch.optim import lr_scheduler

from lagopt import AugmentedLagrangian, DualAscent, PIControl, Problem, Status, at_most
from tests.core.processes.launching import run_together

from . import resumable
from .resumable import brief, deterministic, learning, squared_error


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.pt"


def assert_same(resumed, whole):
    assert torch.equal(resumed.variables, whole.variables)
    assert_frame_equal(resumed.history, whole.history, check_exact=True)
    assert repr(resumed) == repr(whole)
    if whole.model is not None:
        torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def stop_after(steps, problem, solver, path):
    run = problem.start(solver, checkpoint=path)
    while run.steps < steps and run.step():
        pass
    return run.finish()


def momentum(parameters):
    return torch.optim.SGD(parameters, 0.05, momentum=0.9)


SETTINGS = {
    "default": {"repairs": 1},
    "dual ascent": {"rule": DualAscent(optimizer=torch.optim.RMSprop), "order": "simultaneous"},
    "PI": {"rule": PIControl(), "order": "extragradient"},
    "augmented": {"rule": AugmentedLagrangian(), "primal_steps": 3},
    "milestones": {"optimizer": momentum, "scheduler": lambda o: lr_scheduler.MultiStepLR(o, [5, 20])},
    "numpy rate": {"scheduler": lambda o: lr_scheduler.LambdaLR(o, lambda step: np.exp(-step / 20))},
    "plateau": {"scheduler": lambda o: lr_scheduler.ReduceLROnPlateau(o, patience=0, threshold=0.5)},
}


@pytest.mark.parametrize(("name", "generator"), [*zip(SETTINGS, itertools.cycle([False, True]))])
def test_a_run_resumed_again_and_again_gives_the_same_bits(path, name, generator):
    solver = brief(**SETTINGS[name])
    whole = learning(0, generator).solve(solver)
    # In mid-pass, at the end of a pass, at a check, and one step from the end; each from other weights.
    for weights, steps in enumerate([2, 6, 10, whole.steps - 1]):
        stop_after(steps, learning(weights, generator), solver, path)
    assert_same(learning(7, generator).solve(solver, checkpoint=path), whole)
    assert_same(learning(8, generator).solve(solver, checkpoint=path), whole)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_both_solvers_survive_a_kill_in_the_middle_of_a_write(tmp_path):
    for name, write in [("a.pt", "3"), ("b.pt", "6")]:
        assert run_together([resumable.__file__, tmp_path, name, write]) == [-signal.SIGKILL]
    rows = []
    resumed = resumable.solve_both(tmp_path, callbacks=((), [rows.append]))
    assert rows[0]["step"] == 20, "it started afresh"
    for pair in zip(resumed, resumable.solve_both(tmp_path / "unbroken"), strict=True):
        assert_same(*pair)
    assert not list(tmp_path.glob("*.partial"))


def test_ctrl_c_in_mid_step_stores_no_torn_state(path):
    calls = itertools.count()

    def interrupted(output):
        if next(calls) == 33:
            raise KeyboardInterrupt
        return squared_error(output)

    stopped = learning(objective=interrupted).solve(brief(), checkpoint=path, checkpoint_every=4)
    assert stopped.status is Status.INTERRUPTED
    assert_same(learning().solve(brief(), checkpoint=path), learning().solve(brief()))


def test_a_run_that_ran_out_of_time_goes_on(path):
    assert deterministic().solve(checkpoint=path, max_seconds=0).status is Status.OUT_OF_TIME
    assert_same(deterministic().solve(checkpoint=path), deterministic().solve())


def assert_refused(path, problem, solver, message):
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        problem.solve(solver, checkpoint=path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({"limit": 0.4}, {}, "their limits"),
        ({"width": 5}, {}, "the model's parameters"),
        ({"objective": lambda out: 2 * squared_error(out)}, {}, "the values of the terms"),
        ({"shift": 1.0}, {}, "the training data"),
        ({"validation": [(torch.ones(4, 3), torch.ones(4))]}, {}, "the data they are judged on"),
        ({}, {"rule": PIControl()}, "the solver's rule"),
        ({}, {"optimizer": torch.optim.Adam}, "the optimisers"),
    ],
)
def test_a_file_of_another_problem_is_refused_and_the_model_left_alone(path, change, settings, message):
    usual = {"validation": [(torch.eye(3), torch.ones(3))]}
    stop_after(12, learning(**usual), brief(optimizer=momentum), path)
    problem = learning(**(usual | change))
    before = nn.utils.parameters_to_vector(problem.model.parameters())
    assert_refused(path, problem, brief(**({"optimizer": momentum} | settings)), message)
    assert torch.equal(nn.utils.parameters_to_vector(problem.model.parameters()), before)


def test_a_finished_deterministic_run_is_not_taken_for_another_objective(path):
    deterministic().solve(checkpoint=path)
    assert_refused(path, deterministic(torch.sum), None, "the values of the terms")


def test_a_saved_verdict_is_audited_again(path):
    assert learning().solve(brief(), checkpoint=path).constraints["hidden"].met
    stricter = learning()
    stricter.constraints["hidden"].audit = lambda *_: resumable.Estimate(1.0, 1.0, 1.0)
    assert not stricter.solve(brief(), checkpoint=path).feasible


def test_a_cut_damaged_foreign_or_newer_file_is_refused(path):
    deterministic().solve(checkpoint=path)
    whole = path.read_bytes()
    for content in (b"", whole[: len(whole) // 2], whole.replace(b"CONVERGED", b"UNBOUNDED")):
        path.write_bytes(content)
        assert_refused(path, deterministic(), None, "cut short, damaged")
    torch.save({"lagopt_checkpoint": 1, "state": Path("an object that needs pickled code")}, path)
    assert_refused(path, deterministic(), None, "not a lagopt checkpoint")
    torch.save({"lagopt_checkpoint": 3}, path)
    assert_refused(path, deterministic(), None, "needs a newer lagopt")


def test_data_that_cannot_be_replayed_is_warned_of(path):
    class Fresh:
        passes = itertools.count()

        def __iter__(self):
            yield torch.eye(3) + next(self.passes), torch.ones(3)

    data = {"data": Fresh(), "validation": [(torch.eye(3), torch.ones(3))]}
    stop_after(3, learning(**data), brief(), path)
    with pytest.warns(UserWarning, match="other batches"):
        learning(**data).start(brief(), checkpoint=path)


def budget_problem():
    start = torch.zeros(2, dtype=torch.float64)
    return Problem(lambda x: (x - 1).square().sum(), [at_most(torch.sum, 1.0, name="b")], variables=start)


@pytest.mark.parametrize(
    ("name", "solver", "steps"), [("descent_ascent", brief(steps=600), 125), ("quasi_newton", None, 2)]
)
def test_format_1_resumes_for_good(path, name, solver, steps):
    """The files were written once, by `stop_after`. Never write them again: teach the reader instead."""
    shutil.copy(Path(__file__).with_name(f"format_1_{name}.pt"), path)
    run = budget_problem().start(solver, checkpoint=path)
    assert run.steps == steps
    solution = run.solve()
    assert solution.feasible
    assert solution.variables.tolist() == pytest.approx([0.5, 0.5], abs=0.03)


def test_a_run_is_not_resumed_where_it_could_not_be_saved(path):
    stop_after(5, learning(0, False), brief(), path)
    saved, usual = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(saved) // 2, usual[1]))
    try:
        with pytest.raises(ValueError, match=r"run\.pt cannot be written: File too large"):
            learning(0, False).start(brief(), checkpoint=path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert path.read_bytes() == saved


def test_a_checkpoint_is_private_though_a_killed_run_left_a_file_that_is_not(path):
    (stray := path.with_name("run.pt.partial")).touch()
    stray.chmod(0o666)
    learning(0, False).start(brief(), checkpoint=path)
    assert path.stat().st_mode & 0o777 == 0o600
