"""Models and settings as people have them in PyTorch."""

from collections import UserDict

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pack_sequence
from torch.optim.lr_scheduler import ChainedScheduler, ConstantLR, OneCycleLR, SequentialLR
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

from lagopt import ConstraintTerm, DescentAscent, Problem, RandomStream, Status, at_least, at_most, sweep

ROWS = torch.randn(50, 3, generator=torch.Generator().manual_seed(0))
BRIEF = DescentAscent(lr=0.03, steps=150, check_every=25)


@pytest.fixture(autouse=True)
def seeded():
    with RandomStream(0, torch.device("cpu")):
        yield


def network():
    return nn.Sequential(nn.Linear(3, 8), nn.LayerNorm(8), nn.Tanh(), nn.Linear(8, 1))


def towards_one(output):
    return (output.float() - 1).square().mean()


def mean(output):
    return output.float().mean()


def capped(model, data=None, more=()):
    """The objective pulls the mean output to 1, and the limit holds it at 0.5."""
    limits = [at_most(mean, 0.5, name="mean"), *more]
    return Problem(towards_one, limits, model=model, data=ROWS.split(16) if data is None else data)


def assert_at_the_limit(solution, output):
    assert solution.feasible
    assert 0.4 < mean(output) <= 0.5


class InsideAutocast(nn.Sequential):
    @torch.autocast("cpu", torch.bfloat16)
    def forward(self, batch):
        return super().forward(batch)


@pytest.mark.parametrize("kind", [nn.Sequential, InsideAutocast])
def test_a_verdict_under_autocast_is_true_with_and_without_it(kind):
    model = kind(*network())
    with torch.autocast("cpu", torch.bfloat16):
        with torch.no_grad():
            model(ROWS)  # This fills the cache of casts.
        solution = capped(model).solve(BRIEF)
        assert_at_the_limit(solution, model(ROWS))
    assert_at_the_limit(solution, model(ROWS))


def test_a_model_that_runs_only_under_autocast_is_judged_there():
    model = network()
    with torch.autocast("cpu", torch.bfloat16):
        solution = capped(model, ROWS.bfloat16().split(16)).solve(BRIEF)
        assert_at_the_limit(solution, model(ROWS.bfloat16()))


def test_autocast_leaves_the_deterministic_solver_exact():
    budget = at_most(lambda x: (torch.ones(1, 2) @ x[:, None]).sum(), 1.001)
    with torch.autocast("cpu", torch.bfloat16):
        solution = Problem(lambda x: (x - 1).square().sum(), [budget], variables=torch.zeros(2)).solve()
    assert solution.variables.sum() == pytest.approx(1.001, abs=2e-5)


class Checkpointed(nn.Sequential):
    def forward(self, batch):
        first, *rest = self
        run = nn.Sequential(*rest)
        return checkpoint(run, first(batch), use_reentrant=True) if self.training else run(first(batch))


class Watcher(nn.Linear):
    steps = 2

    def loss(self, output):
        return (self(output) - 2 * output).square().mean()


class Watched(ConstraintTerm):
    def __init__(self):
        super().__init__(100.0, name="watched")
        self.watcher = Watcher(1, 1)

    def adversaries(self):
        return [self.watcher]

    def __call__(self, output):
        return self.watcher(output).mean()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The .grad attribute")
@pytest.mark.parametrize(
    "wrap",
    [lambda model: torch.compile(model, backend="aot_eager"), lambda model: Checkpointed(*model)],
    ids=["compiled", "reentrant"],
)
def test_a_graph_with_rules_of_its_own_trains_every_layer_beside_an_adversary(wrap):
    model, watched = network(), Watched()
    before = [parameter.clone() for parameter in (*model.parameters(), *watched.parameters())]
    assert_at_the_limit(capped(wrap(model), more=[watched]).solve(BRIEF), model(ROWS))
    assert not any(map(torch.equal, before, (*model.parameters(), *watched.parameters())))


class WithInputs(nn.Sequential):
    def forward(self, batch):
        x = batch.clone().requires_grad_()
        return super().forward(x), x


class WithGraph(WithInputs):
    @torch.enable_grad()
    def forward(self, batch):
        return super().forward(batch)


@pytest.mark.parametrize("kind", [WithInputs, WithGraph])
def test_a_term_may_take_derivatives(kind):
    def steepness(output):
        u, x = output
        (slope,) = torch.autograd.grad(u, x, torch.ones_like(u), create_graph=True, materialize_grads=True)
        return slope.square().mean()

    model, limit = kind(nn.Linear(3, 1)), at_most(steepness, 0.1, name="steepness")
    fit = Problem(
        lambda out: (out[0] - out[1][:, :1]).square().mean(), [limit], model=model, data=ROWS.split(16)
    )
    solution = fit.solve(BRIEF)
    assert solution.feasible
    assert solution.constraints["steepness"].value == pytest.approx(steepness(model(ROWS)).item())
    assert solution.constraints["steepness"].value > 0.05


@pytest.mark.parametrize("optimizer", [None, lambda parameters: torch.optim.SparseAdam(parameters, 0.03)])
def test_sparse_embeddings_train(optimizer):
    model, words = nn.Embedding(10, 1, sparse=True), torch.arange(10)
    nn.init.zeros_(model.weight)
    solver = BRIEF if optimizer is None else DescentAscent(steps=150, check_every=25, optimizer=optimizer)
    assert_at_the_limit(capped(model, [words]).solve(solver), model(words))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda optimizer, cycle: ChainedScheduler([cycle]),
        lambda optimizer, cycle: SequentialLR(optimizer, [ConstantLR(optimizer), cycle], [2]),
    ],
)
def test_a_scheduler_of_a_set_length_may_be_inside_another(wrap):
    solver = DescentAscent(steps=20, repairs=1, scheduler=lambda each: wrap(each, OneCycleLR(each, 1e-4, 20)))
    problem = Problem(towards_one, [at_least(mean, 50.0)], model=network(), data=[ROWS])
    assert problem.solve(solver).steps > 25


def test_the_default_type_may_be_float64():
    model = network()
    torch.set_default_dtype(torch.float64)
    try:
        solution = capped(model).solve(BRIEF)
    finally:
        torch.set_default_dtype(torch.float32)
    assert_at_the_limit(solution, model(ROWS))


def strided():
    store, model = torch.zeros(4, 6), nn.Linear(3, 4)
    model.weight = nn.Parameter(store[:, :3])
    return store, model


def test_a_strided_parameter_trains_as_a_contiguous_one_and_leaves_its_neighbours_alone():
    (store, model), (_, twin) = strided(), strided()
    twin.weight, twin.bias = nn.Parameter(torch.zeros(4, 3)), nn.Parameter(model.bias.detach().clone())
    found, expected = (capped(each).solve(BRIEF, max_steps=10).variables for each in (model, twin))
    torch.testing.assert_close(found, expected)
    assert not store[:, 3:].any()


def test_a_fused_optimiser_of_the_users_is_refused_on_a_strided_parameter():
    with pytest.raises(ValueError, match="fused"):
        capped(strided()[1]).solve(DescentAscent(optimizer=lambda each: torch.optim.Adam(each, fused=True)))


class Student(nn.Module):
    def __init__(self):
        super().__init__()
        self.own, self.noise, self.quiet = network(), nn.Dropout(0.01), nn.Dropout().eval()
        self.reference = nn.Sequential(nn.Dropout(), nn.Linear(3, 1)).requires_grad_(False).eval()
        self.noisy_reference = nn.Sequential(nn.Dropout(), nn.Linear(3, 1)).requires_grad_(False)
        self.modes = set()

    def forward(self, batch):
        parts = (self, self.noise, self.noisy_reference[0], self.quiet, self.reference[0])
        self.modes.add(tuple(part.training for part in parts))
        return self.own(batch)


def test_frozen_submodules_keep_their_modes_in_training_and_along_a_sweep():
    model = Student()
    sweep(capped(model), DescentAscent(steps=20, check_every=10, repairs=0), limits={"mean": [0.5, 0.6]})
    assert model.modes == {(True, True, True, False, False), (False,) * 5}


def test_an_eval_between_steps_is_undone_for_the_trained_parts_alone():
    model = Student()
    run = capped(model).start()
    model.eval(), model.modes.clear()
    run.step()
    assert [(modes[:2], modes[3:]) for modes in model.modes] == [((True, True), (False, False))]


def test_a_teacher_under_no_grad_stays_in_evaluation_mode_and_a_trained_backbone_does_not():
    class Distilled(nn.Module):
        def __init__(self):
            super().__init__()
            self.backbone, self.teacher = network().eval(), nn.BatchNorm1d(3).eval()
            self.modes = set()

        def forward(self, batch):
            self.modes.add(self.backbone.training)
            with torch.no_grad():
                target = self.teacher(batch)[:, :1]
            return self.backbone(batch) - target

    model = Distilled()
    for _ in range(2):
        capped(model).solve(max_steps=3)
    assert model.teacher.num_batches_tracked == 0
    assert model.modes == {False, True}


class Wrapped:
    def __init__(self, begin):
        self.begin = begin

    def __iter__(self):
        return self.begin()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("is_own_loop", [False, True])
@pytest.mark.parametrize(
    "wrap", [lambda loader: loader, lambda loader: Wrapped(lambda: (batch for batch in loader))]
)
def test_checks_do_not_reset_a_loader_with_persistent_workers(wrap, is_own_loop):
    seen = torch.zeros(48)

    class Counting(nn.Linear):
        def forward(self, batch):
            seen[batch[1]] += self.training
            return super().forward(batch[0])

    rows = TensorDataset(ROWS[:48], torch.arange(48))
    data = wrap(DataLoader(rows, 4, num_workers=1, persistent_workers=True))
    run = capped(Counting(3, 1), data).start(DescentAscent(check_every=5))
    for batch in data if is_own_loop else [None] * 11:
        run.step(batch)
    assert seen[4:].eq(1).all()


class Encoding(UserDict):
    @property
    def words(self):
        return self["words"]


class Reader(nn.GRU):
    def forward(self, batch):
        last = super().forward(batch.words)[1][0]
        return last, last.max() - last.min()


def test_a_model_may_need_its_sequences_sorted_by_length():
    class Sorted(nn.GRU):
        def forward(self, batch):
            return super().forward(pack_padded_sequence(*batch, batch_first=True))[1][0]

    model = Sorted(3, 2)
    data = [(ROWS[: 2 * length].view(2, length, 3), torch.tensor([length, 2])) for length in (3, 5)]
    problem = Problem(towards_one, [at_most(torch.max, 5.0, name="peak")], model=model, data=data)
    expected = max(model(batch).max().item() for batch in data)
    assert problem.start().finish().constraints["peak"].value == pytest.approx(expected)


def test_packed_sequences_in_a_user_dict_are_judged_on_all_rows():
    model, sequences = Reader(3, 2), ROWS.split([5, 9, 7, 12, 6, 11])

    def batch(some):
        return Encoding(words=pack_sequence(some, enforce_sorted=False))

    limit = at_most(lambda output: output[1], 5.0, name="spread")
    problem = Problem(
        lambda out: out[0].mean(), [limit], model=model, data=[batch(sequences[:2]), batch(sequences[2:])]
    )
    solution, (last, spread) = problem.start().finish(), model(batch(sequences))
    assert solution.status is Status.INTERRUPTED
    assert (solution.objective, solution.constraints["spread"].value) == pytest.approx(
        (last.mean().item(), spread.item())
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The .grad attribute")
def test_a_term_may_be_compiled_whole():
    model, limit = network(), at_most(torch.compile(mean, backend="eager", fullgraph=True), 0.5)
    solution = Problem(towards_one, [limit], model=model, data=ROWS[:48].split(16)).solve(BRIEF)
    assert_at_the_limit(solution, model(ROWS[:48]))
