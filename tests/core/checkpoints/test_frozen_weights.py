import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

from lagopt import Problem, at_most, sweep

from .frozen import ROWS, SOLVER, partly_frozen
from .test_checkpoints import assert_refused, assert_same, stop_after


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.pt"


def weights(problem):
    return nn.utils.parameters_to_vector(problem.model.parameters())


def test_a_checkpoint_and_a_solution_leave_frozen_weights_out(path):
    def size(frozen_rows):
        problem = partly_frozen()
        problem.model.table = nn.Parameter(torch.zeros(frozen_rows, 1000), requires_grad=False)
        assert len(problem.solve(SOLVER, checkpoint=path.with_stem(str(frozen_rows))).variables) == 5
        return path.with_stem(str(frozen_rows)).stat().st_size

    assert size(1000) < size(1) + 1000


def test_other_frozen_weights_are_refused_even_if_no_term_shows_it(path):
    stop_after(15, partly_frozen(), SOLVER, path)
    problem = partly_frozen(trained=1.0)
    problem.model[0].bias[0] += 1e-7
    before = weights(problem)
    assert_refused(path, problem, SOLVER, "the frozen weights '0.bias'. A checkpoint does not hold")
    assert torch.equal(weights(problem), before)


def test_freezing_another_layer_of_the_same_shape_is_refused(path):
    def problem(frozen):
        model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
        model[frozen].requires_grad_(False)
        return Problem(torch.mean, model=model, data=[ROWS])

    stop_after(3, problem(0), SOLVER, path)
    assert_refused(path, problem(1), SOLVER, "the model's parameters")


def test_a_resume_copies_no_frozen_weight(path):
    def problem():
        made = partly_frozen()
        made.model.table = nn.Parameter(torch.zeros(2**22), requires_grad=False)
        return made

    stop_after(15, problem(), SOLVER, path)
    resumed = problem()
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        stop_after(16, resumed, SOLVER, path)
    assert max(event.self_cpu_memory_usage for event in profile.events()) < resumed.model.table.nbytes / 2


class Averaged(nn.Linear):
    """Keeps a moving average of its weight in a frozen parameter, from its call number `begins` on."""

    def __init__(self, begins=0):
        super().__init__(3, 1, bias=False)
        nn.init.zeros_(self.weight)
        self.average = nn.Parameter(torch.zeros(1, 3), requires_grad=False)
        self.begins = begins

    def forward(self, batch):
        self.begins -= self.training
        if self.training and self.begins < 0:
            self.average.data.lerp_(self.weight.data, 0.1)
        return super().forward(batch) + batch @ self.average.T


def averaged(begins=0):
    limit = at_most(lambda out: out.square().mean(), 0.5, name="power")
    return Problem(
        lambda out: (out - ROWS[:, :1]).square().mean(), [limit], model=Averaged(begins), data=[ROWS]
    )


def test_a_frozen_parameter_that_the_run_changes_is_saved(path):
    for steps in (10, 20):
        stop_after(steps, averaged(), SOLVER, path)
    assert_same(averaged().solve(SOLVER, checkpoint=path), averaged().solve(SOLVER))


def test_a_moving_average_resumes_between_two_checks(path):
    stop_after(15, averaged(), SOLVER, path)
    assert_same(averaged().solve(SOLVER, checkpoint=path), averaged().solve(SOLVER))


def test_a_teacher_that_moves_after_the_last_check_is_judged_as_it_is_left():
    problem = averaged(begins=1000)
    run = problem.start(SOLVER)
    for _ in range(SOLVER.check_every):
        run.step()
    problem.model.average += 1.0
    result = run.finish().constraints["power"]
    assert result.value == pytest.approx(problem.model(ROWS).square().mean().item())


def stored(format_number, path):
    """The files were written once, after 15 steps. Never write them again: teach the reader instead."""
    shutil.copy(Path(__file__).with_name(f"format_{format_number}_frozen_layer.pt"), path)


def assert_ends_as_unbroken(problem, path):
    run, whole = problem.start(SOLVER, checkpoint=path), partly_frozen()
    assert run.steps >= 15
    assert run.solve().steps == whole.solve(SOLVER).steps
    torch.testing.assert_close(weights(problem), weights(whole))


def test_format_1_brings_its_frozen_weights_and_later_saves_keep_them(path):
    stored(1, path)
    stop_after(20, partly_frozen(frozen=1.0), SOLVER, path)
    stop_after(25, partly_frozen(), SOLVER, path)
    assert_ends_as_unbroken(partly_frozen(frozen=2.0), path)


def test_a_refused_file_of_format_1_leaves_the_frozen_weights_alone(path):
    stored(1, path)
    problem = partly_frozen(frozen=1.0, target=2.0)
    before = weights(problem)
    assert_refused(path, problem, SOLVER, "the values of the terms")
    assert torch.equal(weights(problem), before)


def test_format_2_resumes_for_good(path):
    stored(2, path)
    assert_refused(path, partly_frozen(frozen=1.0), SOLVER, "the frozen weights '0.weight', '0.bias'")
    assert_ends_as_unbroken(partly_frozen(trained=1.0), path)


def test_the_points_of_a_sweep_share_only_the_frozen_weights():
    problem = partly_frozen()
    first, second = (
        each.solution.model for each in sweep(problem, SOLVER, limits={"mean": [0.5, 0.4]}).points
    )
    assert first[0].weight.data_ptr() == second[0].weight.data_ptr() == problem.model[0].weight.data_ptr()
    assert not torch.equal(first[2].weight, second[2].weight)
    first.double()
    assert second[0].weight.dtype == torch.float32


def test_a_sweep_copies_a_frozen_parameter_that_its_runs_change():
    for _, solution, _ in sweep(averaged(), SOLVER, limits={"power": [0.3, 0.1]}).points:
        assert solution.model(ROWS).square().mean().item() == solution.constraints["power"].value


def test_a_sweep_refuses_a_change_to_weights_that_its_points_share():
    calls = averaged().solve(SOLVER).steps + 5
    with pytest.raises(ValueError, match="earlier points share"):
        sweep(averaged(begins=calls), SOLVER, limits={"power": [0.5, 0.1]})
