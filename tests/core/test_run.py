import io
import sys

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from lagopt import DescentAscent, Problem, Status, at_most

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
