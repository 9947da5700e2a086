"""On a device, `solve` does not wait between two checks, and ends exactly as it does on the CPU."""

import warnings

import pytest
import torch
from pandas.testing import assert_frame_equal
from torch import nn
from torch.optim.lr_scheduler import ExponentialLR

from lagopt import (
    AugmentedLagrangian,
    DescentAscent,
    PIControl,
    Problem,
    RandomStream,
    Status,
    at_most,
    for_each_row,
    rates,
)
from tests.core.own_loop.loops import Guesser, Leak, cut, flagged, group_rates, table, task_loss
from tests.gpu.simulated import simulated

ROWS = (*table(160), torch.arange(160))
GOOD = cut(ROWS, 10)
X, Y, GROUP, INDEX = GOOD[0]
NAN_ROWS, ONE_GROUP = (X * torch.nan, Y, GROUP, INDEX), (X, Y, 0 * GROUP, INDEX)
NAN_GRADIENT = (X, 0 * Y, GROUP, INDEX)  # of `rooted`


class Network(nn.Sequential):
    def __init__(self, on_step, dropout):
        super().__init__(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Dropout(dropout), nn.Linear(6, 1))
        self.on_step = on_step

    def forward(self, batch):
        if self.training:
            self.on_step(self)
        return super().forward(batch[0])[:, 0], *batch[1:4]


def rooted(output):
    return task_loss(output) + (output[0].square() * output[1]).mean().sqrt()


def of_each_kind():
    view = rates.Classifier(score=lambda out: out[0], label=lambda out: out[1], group=lambda out: out[2])
    each = at_most(lambda output: output[0].square(), 4.0, name="each")
    return [
        flagged(0.3),
        Leak(0.01, name="leak"),
        at_most(rates.gap(view.positive_rate()), 0.2, name="parity"),
        at_most(lambda output: (output[0] * (output[3] % 2 - 0.5)).mean().abs(), 0.01, name="biased"),
        for_each_row(each, index=lambda output: output[3], rows=160),
    ]


def problem(data=GOOD, constraints=None, on_step=lambda model: None, dropout=0.0):
    with RandomStream(0, torch.device("cpu")):
        constraints = constraints or [at_most(group_rates, 0.45, name="rates")]
        return Problem(rooted, constraints, model=Network(on_step, dropout), data=data, validation=[ROWS])


def brief(**settings):
    return DescentAscent(**{"steps": 20, "check_every": 4, "repairs": 0} | settings)


def steps_that_wait(solver, constraints=None, calls_a_step=1, data=GOOD):
    """Among steps 2 to 7. Step 4 has a check."""
    with simulated("cuda") as backend:
        counts = []
        stated = problem(data, constraints, lambda _: counts.append(len(backend.waits)))
        run = stated.start(solver, device="cuda", callbacks=[lambda row: row["step"] == 8])
        counts.clear()
        run.solve()
    counts = counts[::calls_a_step]
    return [step for step in range(2, 8) if counts[step] > counts[step - 1]]


def outcome(stated, solver, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        solution = stated.solve(solver, **{"max_steps": 10} | options)
    weights = {key: each.cpu() for key, each in solution.model.state_dict().items()}
    return solution, weights, [str(solution), solution.steps, *(str(each.message) for each in caught)]


def assert_same(one, other):
    assert one[2] == other[2]
    assert_frame_equal(one[0].history, other[0].history, check_exact=True)
    torch.testing.assert_close(one[1], other[1], rtol=0, atol=0)


def solved_alike(make_problem, solver):
    with simulated("cuda"):
        on_device = outcome(make_problem(), solver, device="cuda")
    assert_same(on_device, outcome(make_problem(), solver))
    return on_device[0]


@pytest.mark.parametrize(
    "settings",
    [
        {"rule": PIControl(), "order": "extragradient", "max_grad_norm": 1.0},
        {"rule": AugmentedLagrangian(), "accumulate": 2, "primal_steps": 2},
    ],
)
def test_only_a_step_with_a_check_waits(settings):
    assert steps_that_wait(brief(**settings), calls_a_step=2) == [4]


def test_no_kind_of_constraint_makes_a_step_wait():
    assert steps_that_wait(brief(), of_each_kind()) == [4]


@pytest.mark.parametrize(
    "settings", [{"optimizer": torch.optim.Adam}, {"scheduler": lambda it: ExponentialLR(it, 0.9)}]
)
def test_each_step_waits_for_a_users_optimiser_or_scheduler(settings):
    assert len(steps_that_wait(brief(**settings))) == 6


def test_an_object_that_cannot_be_copied_must_be_shared_by_all_batches():
    shared = object()
    assert steps_that_wait(brief(), data=[(*batch, shared) for batch in GOOD]) == [4]
    assert len(steps_that_wait(brief(), data=[(*batch, object()) for batch in GOOD])) == 6


def test_a_step_waits_when_the_kept_batches_fill_their_memory(monkeypatch):
    monkeypatch.setattr("lagopt._descent_ascent.stretch._MOST_BYTES", 1_500)  # the weights and 2.5 batches
    assert steps_that_wait(brief()) == [4, 7]


@pytest.mark.parametrize(
    ("bad", "settings", "detail"),
    [
        ([], {}, ""),
        ([ONE_GROUP], {}, ""),
        ([NAN_ROWS], {"order": "extragradient"}, "Skipped 1 batch that was not finite in the objective."),
        ([NAN_GRADIENT] * 5, {"check_every": 9}, "Not finite at step 3: the gradient of the objective."),
    ],
)
def test_batches_are_skipped_and_named_as_on_the_cpu(bad, settings, detail):
    solution = solved_alike(lambda: problem([*GOOD[:4], *bad, *GOOD[4:]]), brief(**settings))
    assert detail in solution.detail
    assert bool(solution.skipped) == bool(detail)


def test_each_kind_of_constraint_goes_back_with_the_weights():
    """The bad batch comes after the first check, which gives the biased constraint its cuts."""
    data = [*GOOD[:6], NAN_GRADIENT, *GOOD[6:]]
    assert solved_alike(lambda: problem(data, of_each_kind()), brief()).skipped == 1


def test_a_loader_may_share_the_generator_with_dropout_and_reuse_its_memory(monkeypatch):
    class Refilled:
        def __init__(self):
            self.batch = [each.to("cuda") for each in GOOD[0]]

        def __iter__(self):
            for index in [0, *(1 + torch.randperm(4, device="cuda")).tolist()]:
                for ours, theirs in zip(self.batch, [*GOOD[:4], NAN_ROWS][index], strict=True):
                    ours.copy_(theirs)
                yield self.batch

    def solve():
        with simulated("cuda"):
            return outcome(problem(Refilled(), dropout=0.2), brief(check_every=9), device="cuda")

    ahead = solve()
    monkeypatch.setattr("lagopt._descent_ascent.stretch._MOST_BYTES", 0)
    assert_same(ahead, solve())
    assert ahead[0].skipped == 2


def test_no_weight_turns_nan_and_an_error_on_a_batch_to_skip_is_not_raised():
    class Fussy(Guesser):
        def loss(self, output):
            if not output[1].any() and not self.measures:
                raise ValueError("No row has the label.")
            return super().loss(output)

    class FussyLeak(Leak):
        def prepare(self, output):
            self.guesser = Fussy(1, 1, device=output[0].device)

        def __call__(self, output):
            self.guesser.measures = True
            found = super().__call__(output)
            self.guesser.measures = False
            return found

    are_finite = []

    def note(model):
        are_finite.append(all(each.isfinite().all() for each in model.parameters()))

    data = [*GOOD[:2], NAN_ROWS, GOOD[2], NAN_GRADIENT, *GOOD[3:]]
    assert (
        solved_alike(
            lambda: problem(data, [FussyLeak(0.01, name="leak")], note), brief(check_every=6)
        ).skipped
        == 2
    )
    assert all(are_finite)


def test_a_save_between_two_checks_resumes_as_if_unbroken_after_ctrl_c(tmp_path):
    data, calls = [*GOOD[:7], NAN_GRADIENT, *GOOD[7:]], iter(range(8, -99, -1))

    def interrupt(_):
        if next(calls) == 0:
            raise KeyboardInterrupt

    options = {"device": "cuda", "checkpoint": tmp_path / "run.pt", "checkpoint_every": 3}
    with simulated("cuda"):
        stopped = outcome(problem(data, on_step=interrupt), brief(), **options)[0]
        assert (stopped.status, stopped.steps) == (Status.INTERRUPTED, 6)
        assert_same(
            outcome(problem(data), brief(), **options), outcome(problem(data), brief(), device="cuda")
        )
