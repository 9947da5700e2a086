import copy
import io
import sys

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from lagopt import ConstraintTerm, DescentAscent, Problem, RandomStream, Status, at_most

SHORT = DescentAscent(steps=150, repairs=0)


def noisy_problem(objective=lambda out: ((out - 1) ** 2).mean()):
    model = nn.Sequential(nn.Dropout(0.2), nn.Linear(3, 1))
    nn.init.zeros_(model[1].weight)
    nn.init.zeros_(model[1].bias)
    data = DataLoader(torch.linspace(0, 1, 96).reshape(32, 3), batch_size=8, shuffle=True)
    return Problem(objective, [at_most(torch.mean, 0.5, name="mean")], model=model, data=data)


def test_a_seed_fixes_the_result():
    first, again, other = (noisy_problem().solve(SHORT, seed=seed).variables for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_the_global_generator_is_left_alone():
    problem = noisy_problem()
    before = torch.get_rng_state()
    problem.solve(SHORT)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_loop_of_ones_own_gives_the_same_bits_whatever_it_draws():
    run = noisy_problem().start(SHORT)
    while run.step():
        torch.rand(3)
    assert torch.equal(run.finish().variables, noisy_problem().solve(SHORT).variables)


def test_the_history_has_the_objective_values_and_multipliers():
    history = noisy_problem().solve(SHORT).history
    assert list(history.columns) == ["objective", "mean", "mean_multiplier"]
    assert list(history.index[:3]) == [0, 100, 150]
    assert history.loc[0].tolist() == [1.0, 0.0, 1.0]


def test_budgets_end_the_run():
    assert noisy_problem().solve(max_steps=40).steps <= 40
    assert noisy_problem().solve(max_steps=40).status is Status.OUT_OF_STEPS
    assert noisy_problem().solve(max_seconds=1e-6).status is Status.OUT_OF_TIME


def test_ctrl_c_returns_the_best_so_far():
    calls = []

    def objective(output):
        calls.append(None)
        if len(calls) == 300:
            raise KeyboardInterrupt
        return ((output - 1) ** 2).mean()

    solution = noisy_problem(objective).solve()
    assert solution.status is Status.INTERRUPTED
    assert solution.feasible
    assert solution.objective < 1.0


@pytest.mark.parametrize("on_a_terminal", [True, False])
def test_the_progress_bar_shows_only_on_a_terminal(monkeypatch, on_a_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: on_a_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    noisy_problem().solve(SHORT)
    assert ("solving" in screen.getvalue()) == on_a_terminal


def test_a_solve_works_under_no_grad():
    with torch.no_grad():
        assert noisy_problem().solve(SHORT).objective < 1.0


def test_an_own_loop_keeps_its_schedule_and_trains_in_training_mode():
    model, seen = nn.Sequential(nn.Linear(2, 1)), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    optimizer.register_step_pre_hook(
        lambda *_: seen.append((optimizer.param_groups[0]["lr"], model[0].training))
    )
    halving = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    run = Problem(torch.mean, model=model, data=[torch.ones(4, 2)]).start(DescentAscent(optimizer=optimizer))
    for _ in range(3):
        for _ in range(30):
            run.step()
        halving.step()
        model[0].eval()
    assert seen[29::30] == [(0.1, True), (0.05, True), (0.025, True)]


ROWS = torch.linspace(0, 50, 120).sin().reshape(40, 3)


def without_data(*constraints):
    with RandomStream(0, torch.device("cpu")):
        model = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 1))
    limits = [at_most(torch.mean, 0.5, name="mean"), *constraints]
    return Problem(lambda out: (out - 1).square().mean(), limits, model=model, validation=[ROWS[32:]])


def feed(run, steps):
    while run.steps < steps and run.step(ROWS[:32].split(8)[run.steps % 4]):
        pass
    return run.finish()


def test_a_caller_who_brings_each_batch_needs_no_data(tmp_path):
    problem, solver = without_data(), DescentAscent(steps=300)
    run = problem.start(solver)
    assert not problem.model[0].running_mean.any(), "the model learned from the validation rows"
    with pytest.raises(ValueError, match="each step needs a batch"):
        run.step()
    solution = feed(run, 1000)
    result = solution.constraints["mean"]
    assert (result.met, result.judged_on) == (True, "validation")
    assert result.value == problem.model(ROWS[32:]).mean().item() > 0.4

    feed(without_data().start(solver, checkpoint=tmp_path / "run.pt"), 50)
    resumed = feed(without_data().start(solver, checkpoint=tmp_path / "run.pt"), 1000)
    assert resumed.history.equals(solution.history)


def test_what_cannot_be_done_without_data_is_refused():
    class Audited(ConstraintTerm):
        def __call__(self, output):
            return output.mean()

        def audit(self, validation, training):
            pytest.fail("there are no training rows")

    with pytest.raises(ValueError, match=r"solve\(\) needs data="):
        without_data().solve()
    with pytest.raises(ValueError, match="audit of 'audited' reads the training rows"):
        without_data(Audited(1.0, name="audited")).start()


def test_latest_is_the_last_batch_between_checks_and_the_row_at_one(tmp_path):
    problem, solver, rows = without_data(), DescentAscent(check_every=3), []
    run = problem.start(solver, callbacks=[rows.append], checkpoint=tmp_path / "run.pt")
    for step, batch in enumerate(ROWS[:32].split(8), 1):
        output = copy.deepcopy(problem.model)(batch)
        run.step(batch)
        assert (run.latest["step"], run.latest.keys()) == (step, rows[0].keys())
        if step == 3:
            assert run.latest == rows[-1]
        else:
            assert run.latest["mean"] == output.mean().item()
            assert run.latest["objective"] == (output - 1).square().mean().item()
    latest = run.latest
    run.finish()
    assert without_data().start(solver, checkpoint=tmp_path / "run.pt").latest == latest


def test_latest_follows_quasi_newton_where_its_history_has_no_row():
    def rosenbrock(x):
        return (100 * (x[1:] - x[:-1].square()).square() + (1 - x[:-1]).square()).sum()

    run = Problem(rosenbrock, variables=torch.zeros(500, dtype=torch.float64)).start()
    for step in range(1, 120):
        run.step()
        assert run.latest["step"] == step
    assert len(run.finish().history) < 120


def test_a_run_is_saved_where_it_waits_for_its_last_step(tmp_path):
    run = noisy_problem().start(SHORT, checkpoint=tmp_path / "run.pt")
    assert run.solve_round()
    assert noisy_problem().start(SHORT, checkpoint=tmp_path / "run.pt").steps == run.steps == 149
