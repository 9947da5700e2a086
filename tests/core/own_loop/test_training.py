import copy
import io

import pytest
import torch
from safetensors.torch import load, save
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from lagopt import ConstraintTerm, Lagrangian, at_least, at_most, equal_to
from lagopt._own_loop.rows import ForwardPass, Origin
from tests.core.own_loop.loops import (
    Leak,
    Scorer,
    cut,
    flagged,
    gap,
    group_rates,
    of_each_kind,
    power,
    standing,
    table,
    task_loss,
    train,
)
from tests.gpu.simulated import simulated

BATCHES = cut(table(480), 40)
EXACTLY = {"rtol": 0, "atol": 0, "equal_nan": True}


def trained(batches=BATCHES, change=lambda model: model):
    model, lagrangian = Scorer(), Lagrangian(of_each_kind())
    train(change(model), lagrangian, batches)
    return model, lagrangian


def without_second_group(batch):
    return batch[0], batch[1], torch.zeros_like(batch[2])


@pytest.mark.parametrize(
    ("constraint", "error"),  # its standard error on 2,000 rows
    [(flagged(0.2), 0.009), (at_most(power, 0.5), 0.02), (at_most(gap, 0.1), 0.014)],
    ids=["count", "mean", "gap"],
)
def test_a_plain_loop_stays_inside_its_limit_on_held_out_rows_and_near_it(constraint, error):
    model, lagrangian = Scorer(), Lagrangian([constraint])
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    batches, held_out = cut(table(10_000), 100), cut(table(4_000, seed=1), 1_000)
    train(model, lagrangian, 6 * batches, optimizer)
    for start in range(0, 100, 20):
        train(model, lagrangian, batches[start : start + 20], optimizer)
        (result,) = lagrangian.judge(map(model, held_out), confidence=None).values()
        assert result.met
        assert result.value > result.limit - 4 * error


@pytest.mark.parametrize(("limit", "sign"), [(at_most, 1), (at_least, -1), (equal_to, 1)])
def test_a_problem_on_paper_settles_at_its_multiplier(limit, sign):
    x = torch.zeros(2, requires_grad=True)
    optimizer = torch.optim.SGD([x], 0.1)
    lagrangian = Lagrangian([limit(lambda x: sign * x.sum(), sign * 1.0, name="sum")])
    for _ in range(1_500):
        lagrangian((x - 2).square().sum(), x).backward()
        optimizer.step()
        optimizer.zero_grad()
        lagrangian.step()
    result = lagrangian.judge([x])["sum"]
    assert result.met
    assert (sign * result.value, result.multiplier) == pytest.approx((1, 3), rel=0.01)


def test_the_loss_is_the_objective_plus_the_multipliers_times_the_values():
    lagrangian = Lagrangian(
        [at_most(torch.sum, 1.0, name="sum"), at_least(torch.min, 5.0, name="least")],
        multipliers={"sum": 2.0, "least": 0.5},
    )
    x = torch.tensor([3.0, 4.0], requires_grad=True)
    lagrangian(x.prod(), x).backward()
    lagrangian.step()
    assert x.grad.tolist() == [4 + 2 - 0.5, 3 + 2]
    assert lagrangian.metrics() == {"sum": 7, "sum_multiplier": 2, "least": 3, "least_multiplier": 0.5}


def test_accumulated_calls_make_the_update_of_their_rows_together():
    def state_after(sizes):
        model, lagrangian = Scorer(), Lagrangian(of_each_kind())
        for batch in BATCHES:
            for part in cut(batch, sizes):
                output = model(part)
                lagrangian(task_loss(output), output).backward()
            lagrangian.step()
        return lagrangian.state_dict()

    assert_close(state_after([1, 9, 30]), state_after([40]), rtol=1e-3, atol=1e-5, equal_nan=True)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_validation_calls_change_nothing_even_if_they_come_first(mode):
    model, lagrangian = Scorer(), Lagrangian(of_each_kind())
    for batch in BATCHES:
        with mode():
            output = model(table(7))
            assert lagrangian(task_loss(output), output).isfinite()
            lagrangian.step()
        train(model, lagrangian, [batch])
    assert_close(standing(model, lagrangian), standing(*trained()), **EXACTLY)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@pytest.mark.parametrize("where", ["loss", "output"])
def test_a_step_that_is_not_finite_changes_nothing(where, bad):
    model, lagrangian = trained()
    before = standing(model, lagrangian)
    output = model(BATCHES[0])
    lagrangian(task_loss(output), output)
    if where == "output":
        output = (output[0] + bad, *output[1:])
    lagrangian(task_loss(output) + (bad if where == "loss" else 0), output)
    lagrangian.step()
    assert_close(standing(model, lagrangian), before, **EXACTLY)


def test_one_wild_value_does_not_stall_the_multiplier():
    x = torch.ones((), requires_grad=True)
    lagrangian = Lagrangian([at_most(lambda value: value, 0.5, name="c")])
    for scale in [1.0] * 5 + [1e25] + [1.0] * 200:
        lagrangian(x, scale * x)
        lagrangian.step()
    assert lagrangian.metrics()["c_multiplier"] > 4


@pytest.mark.parametrize("measure", [group_rates, gap])
def test_a_missing_group_sits_the_step_out(measure):
    model, lagrangian = Scorer(), Lagrangian([at_most(measure, 0.1, name="c")])
    output = model(without_second_group(BATCHES[0]))
    loss = lagrangian(task_loss(output), output)
    loss.backward()
    lagrangian.step()
    assert loss.isfinite()
    assert all(each.grad.isfinite().all() for each in model.parameters())
    assert lagrangian.state_dict()["constraints.c.multipliers"].flatten()[-1] == pytest.approx(1)


def test_autocast_with_a_scaler_and_clipping_trains_through_skipped_steps():
    model, lagrangian = Scorer(), Lagrangian(of_each_kind())
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler("cpu", 2.0**22)
    for batch in 3 * BATCHES:
        with torch.autocast("cpu", torch.float16):
            output = model(batch)
            loss = lagrangian(task_loss(output), output)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        lagrangian.step()
    assert 2**10 < scaler.get_scale() < 2**22
    assert all(0 < each < 3 for name, each in lagrangian.metrics().items() if "multiplier" in name)
    assert all(each.isfinite().all() for key, each in lagrangian.state_dict().items() if "terms" in key)
    assert task_loss(model(table(1_000))) < task_loss(Scorer()(table(1_000))) - 0.03


@pytest.mark.parametrize(
    "change",
    [
        lambda model: torch.compile(model, backend="aot_eager"),
        lambda model: lambda batch: checkpoint(model, batch, use_reentrant=False),
        lambda model: (
            lambda batch: (
                checkpoint(model.network, batch[0].clone().requires_grad_(), use_reentrant=True)[:, 0],
                *batch[1:],
            )
        ),
    ],
    ids=["compiled", "checkpointed", "reentrant"],
)
def test_compiling_and_checkpointing_change_nothing(change):
    model, lagrangian = Scorer(), Lagrangian(of_each_kind())
    batches = [*BATCHES, without_second_group(BATCHES[0])]
    train(change(model), lagrangian, batches, torch.optim.SGD(model.parameters(), 0.1))
    assert_close(standing(model, lagrangian), standing(*trained(batches)), equal_nan=True)


def test_the_players_do_not_move_each_other():
    model, leak = Scorer(), Leak(0.01, name="leak")
    lagrangian = Lagrangian([leak])
    output = model(BATCHES[0])
    lagrangian(task_loss(output), output).backward()
    assert leak.guesser.weight.grad is None
    assert not list(lagrangian.parameters())
    gradient, guess = model.network[0].weight.grad.clone(), leak.guesser.weight.clone()
    lagrangian.step()
    assert model.network[0].weight.grad.equal(gradient)
    assert not leak.guesser.weight.equal(guess)


def through_torch(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("stored", [through_torch, lambda state: load(save(state))])
@pytest.mark.parametrize("has_run", [False, True])
def test_a_resumed_loop_gives_the_same_bits(stored, has_run):
    model, first = trained(BATCHES[:5])
    second = trained(BATCHES[:2])[1] if has_run else Lagrangian(of_each_kind())
    nn.ModuleDict({"limits": second}).load_state_dict(stored(nn.ModuleDict({"limits": first}).state_dict()))
    assert second.metrics() == first.metrics()
    assert_close(second.state_dict(), first.state_dict(), **EXACTLY)
    train(model, second, BATCHES[5:])
    assert_close(standing(model, second), standing(*trained()), **EXACTLY)


def test_a_resumed_loop_draws_the_same_dropout():
    def limits():
        return Lagrangian([*of_each_kind(), at_most(lambda it: nn.functional.dropout(it[0]).std(), 0.1)])

    model, first, second = Scorer(), limits(), limits()
    model.network.insert(2, nn.Dropout())
    train(model, first, BATCHES[:5])
    resumed, stream = copy.deepcopy(model), torch.get_rng_state()
    second.load_state_dict(through_torch(first.state_dict()))
    train(model, first, BATCHES[5:])
    torch.set_rng_state(stream)
    train(resumed, second, BATCHES[5:])
    assert_close(standing(resumed, second), standing(model, first), **EXACTLY)


def test_a_collated_batch_does_not_inherit_the_origin_of_a_freed_tensor():
    def collate(count):
        seeds = [torch.empty((), dtype=torch.int64).random_() for _ in range(count)]  # as a DataLoader's
        seeds.clear()
        return [torch.tensor([1.0, 2.0]) for _ in range(count)]

    forward = ForwardPass()
    assert set(map(forward.origin, forward.call(collate, 500))) == {Origin.ROWS}


def test_a_state_from_before_the_first_call_starts_a_loop_again():
    """A learning-rate finder saves one, trains, and loads it."""
    lagrangian = Lagrangian(of_each_kind())
    unstarted = through_torch(lagrangian.state_dict())
    train(Scorer(), lagrangian, BATCHES[:3])
    lagrangian.load_state_dict(unstarted)
    train(model := Scorer(), lagrangian, BATCHES)
    assert_close(standing(model, lagrangian), standing(*trained()), **EXACTLY)


def test_a_copy_goes_on_alike():
    model, lagrangian = copy.deepcopy(trained(BATCHES[:5]))
    train(model, lagrangian, BATCHES[5:])
    assert_close(standing(model, lagrangian), standing(*trained()), **EXACTLY)


def test_the_state_of_other_constraints_is_refused():
    with pytest.raises(RuntimeError, match="other"):
        Lagrangian([at_most(power, 0.5, name="other")]).load_state_dict(trained()[1].state_dict())


class Threshold(ConstraintTerm):
    """It holds the model, and a parameter of its own."""

    def __init__(self, model):
        super().__init__(1.0, name="tail")
        self.model, self.threshold = model, nn.Parameter(torch.zeros(()))

    def __call__(self, output):
        return self.threshold + 10 * (output[0] - self.threshold).relu().mean()


def test_a_terms_own_weights_are_saved_and_the_models_are_not():
    model = Scorer().eval()
    lagrangian = Lagrangian([Threshold(model)])
    train(model, lagrangian, BATCHES)
    assert [key for key in lagrangian.state_dict() if "terms" in key] == ["terms.modules.0.threshold"]
    assert not any(each.training for each in model.modules())
    with pytest.warns(UserWarning, match="Give its parameters"):
        lagrangian.judge([model(BATCHES[0])])


class NoWaiting(TorchFunctionMode):
    """Fails on whatever would read a device's tensor, or copy a number to it."""

    READS = ("item", "tolist", "cpu", "nonzero", "__bool__", "__float__", "__int__", "masked_select")

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, kwargs or {}
        if name in self.READS:
            assert args[0].device.type == "cpu", name
        if name in ("__getitem__", "__setitem__"):
            assert getattr(args[1], "dtype", None) is not torch.bool
        if name in ("tensor", "as_tensor") and not isinstance(args[0], torch.Tensor):
            assert str(kwargs.get("device") or "cpu") == "cpu"
        return func(*args, **kwargs)


def test_a_moved_loop_goes_on_and_never_waits_for_the_device():
    def constraints():
        return [*of_each_kind(), flagged(0.3), at_most(gap, 0.1)]

    batches = [*BATCHES, without_second_group(BATCHES[0])]
    model, lagrangian = Scorer(), Lagrangian(constraints())
    train(model, lagrangian, batches)
    expected = lagrangian.metrics()
    with simulated("cuda"):
        model, lagrangian = Scorer(), Lagrangian(constraints())
        train(model, lagrangian, batches[:3])
        model.to("cuda")
        lagrangian.to("cuda")
        batches = [[column.to("cuda") for column in batch] for batch in batches[3:]]
        with NoWaiting():
            train(model, lagrangian, batches)
        assert lagrangian.metrics() == pytest.approx(expected)
        assert lagrangian.state_dict()["constraints.power.multipliers"].is_cuda
        assert len(lagrangian.judge(model(batch) for batch in batches)) == 5


def test_a_constraint_with_no_gradient_is_refused():
    with pytest.raises(ValueError, match="surrogate"):
        train(Scorer(), Lagrangian([at_most(lambda output: (output[0] > 0).float().mean(), 0.2)]), BATCHES)
