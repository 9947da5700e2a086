"""Captured steps train as eager ones do: on simulated graphs, and on a GPU if there is one."""

from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch

from lagopt import AugmentedLagrangian, DualAscent, Problem
from tests.core.own_loop.loops import Leak, Scorer, cut, flagged
from tests.gpu.conftest import needs_cuda
from tests.gpu.simulated_graphs import simulated_graphs
from tests.gpu.tasks import BRIEF, barely_trained, encoder, people
from tests.gpu.test_steps_without_waiting import (
    GOOD,
    NAN_GRADIENT,
    ROWS,
    assert_same,
    brief,
    of_each_kind,
    outcome,
    problem,
    rooted,
)

real_or_simulated = pytest.mark.parametrize(
    "graphs_in", [simulated_graphs, pytest.param(nullcontext, marks=needs_cuda)], ids=["simulated", "cuda"]
)


def solved(stated, graphs_in=simulated_graphs, **settings):
    """Two checks, with the limits tightened at the first, and a learning rate that changes with each step."""
    solver = brief(**{"capture": True, "steps": 16, "check_every": 8} | settings)
    with graphs_in() as graphs:
        return outcome(stated, solver, device="cuda", max_steps=solver.steps * 5 // 4), graphs


def assert_close(one, other):
    """A captured step has its learning rate in float32, so the last digits differ."""
    assert one[0].steps == other[0].steps
    assert one[0].history.to_numpy() == pytest.approx(other[0].history.to_numpy(), rel=1e-5, abs=1e-6)
    torch.testing.assert_close(one[1], other[1], rtol=0, atol=1e-5)


def plain(constraints, data=GOOD):
    """With no bias before a BatchNorm, whose gradient is rounding error that Adam magnifies."""
    return Problem(rooted, constraints, model=Scorer(), data=data, validation=[ROWS])


@real_or_simulated
def test_captured_training_is_eager_training(graphs_in):
    captured, eager = (
        solved(plain([Leak(0.01, name="leak"), flagged(0.3)]), graphs_in, capture=each)[0]
        for each in (True, False)
    )
    assert_close(captured, eager)


@pytest.mark.parametrize(
    ("data", "kinds", "settings", "replays"),
    [
        (GOOD, ["leak", "parity", "each"], {}, [2, 5, 2]),
        (cut(ROWS, 100), [], {"rule": DualAscent(), "order": "extragradient"}, [2, 2, 1]),
        (GOOD, [], {"rule": AugmentedLagrangian(), "primal_steps": 2, "accumulate": 2}, [2, 2, 1]),
    ],
    ids=["kinds of constraint", "two shapes of batch", "two kinds of step"],
)
def test_replays_give_exactly_what_the_same_steps_give_uncaptured(
    monkeypatch, data, kinds, settings, replays
):
    def solve():
        stated = problem(data, [each for each in of_each_kind() if each.name in kinds], dropout=0.2)
        return solved(stated, steps=12, check_every=6, max_grad_norm=1.0, **settings)

    captured, graphs = solve()
    monkeypatch.setattr("lagopt._descent_ascent.capture._MOST_GRAPHS", 0)
    assert_same(captured, solve()[0])
    assert [each.replays for each in graphs] == replays


@barely_trained
@real_or_simulated
def test_the_papers_encoder_is_fitted_as_without_capture(graphs_in):
    X, _ = people()

    def fitted(capture):
        solver = replace(BRIEF, steps=16, check_every=8, capture=capture)
        with graphs_in() as graphs:
            fit = encoder({"rate": 5, "leakage": 0.6}, solver=solver, device="cuda").fit(X)
            return fit.history_.to_numpy(), fit.fitted_.objective_value, graphs

    (history, objective, graphs), eager = fitted(True), fitted(False)
    assert history == pytest.approx(eager[0], rel=1e-4, abs=1e-5, nan_ok=True)
    assert objective == pytest.approx(eager[1], rel=1e-4)
    assert graphs is None or sum(each.replays for each in graphs) >= 11


def test_a_batch_that_is_not_finite_in_a_replay_is_skipped():
    data = [*GOOD[:6], NAN_GRADIENT, *GOOD[6:]]
    (captured, graphs), (eager, _) = (
        solved(plain([flagged(0.3)], data), capture=each) for each in (True, False)
    )
    assert (captured[0].skipped, len(graphs)) == (1, 1)
    assert_close(captured, eager)


def test_steps_turn_eager_once_a_constraint_is_trained_as_cuts():
    (captured, graphs), (eager, _) = (
        solved(plain(of_each_kind()[3:4]), capture=each) for each in (True, False)
    )
    assert len(graphs) == 1
    assert_close(captured, eager)


def test_an_adversary_that_takes_more_steps_leads_to_a_new_capture():
    def scheduled(capture):
        leak = Leak(0.01, name="leak")

        class Data:
            def __iter__(self):
                for index, batch in enumerate(GOOD):
                    if index:
                        leak.guesser.steps = 1 if index < 12 else 3
                    yield batch

        return solved(plain([leak], Data()), capture=capture)

    (captured, graphs), (eager, _) = scheduled(True), scheduled(False)
    assert [each.replays for each in graphs] == [4, 2, 4]
    assert_close(captured, eager)


def counts_in_python(model):
    model[2].p += 0.01


def replaces_a_buffer(model):
    model[1].running_mean = 0.9 * model[1].running_mean


def reads_a_value(model):
    model[0].weight.detach().sum().item()


def keeps_a_graph(model):
    model.penalty = model[0].weight.square().sum()


@pytest.mark.parametrize(
    ("on_step", "settings", "reason"),
    [
        (counts_in_python, {}, "differs from one step to the next"),
        (replaces_a_buffer, {}, "differs from one step to the next"),
        (lambda _: torch.rand(()), {}, "random numbers on the CPU"),
        (reads_a_value, {}, "CUDA refused"),
        (keeps_a_graph, {}, "CUDA refused"),
        (lambda _: None, {"optimizer": torch.optim.Adam}, "your own optimiser"),
    ],
)
def test_a_step_that_a_replay_would_get_wrong_is_refused(on_step, settings, reason):
    with pytest.raises(ValueError, match=f"cannot be captured: .*{reason}.* set capture=False"):
        solved(problem(on_step=on_step), **settings)


def test_capture_needs_cuda():
    with pytest.raises(ValueError, match='CUDA graphs need device="cuda"'):
        problem().solve(brief(capture=True))
