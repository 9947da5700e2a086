"""The caller's default dtype, autocast, gradient mode and other threads change no result."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

from lagopt import RandomStream
from lagopt_fair import Encoder, FairEncoder, Leakage, Task, information, write_report
from lagopt_imitate import Policy, clone, record
from tests.gpu import tasks
from tests.imitate.toys import Aim, Cues

pytestmark = tasks.barely_trained


@contextmanager
def float64_without_gradients():
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            yield
    finally:
        torch.set_default_dtype(torch.float32)


@contextmanager
def autocast_in_inference():
    with torch.autocast("cpu", torch.bfloat16), torch.inference_mode():
        yield


in_each_state = pytest.mark.parametrize("state", [float64_without_gradients, autocast_in_inference])


@cache
def usual(task):
    return task()


@in_each_state
@pytest.mark.parametrize(
    "task",
    [
        tasks.audited_fit,
        tasks.certified_sweep,
        tasks.stand_alone_audit,
        tasks.earlier_methods,
        tasks.imitation,
    ],
)
def test_a_run_gives_its_usual_result(task, state):
    with state():
        found = task()
    assert found == usual(task)


@in_each_state
def test_a_stored_encoder_and_a_report_are_as_usual(state, tmp_path):
    X, y = tasks.people()
    fitted = tasks.encoder({"rate": 5}).fit(X, y)
    fitted.save(tmp_path / "encoder")

    def used():
        loaded = FairEncoder.load(tmp_path / "encoder")
        write_report(fitted, X, y, tmp_path / "report.html")
        page = (tmp_path / "report.html").read_text(encoding="utf-8")
        return loaded.transform(X).tolist(), information(loaded, X), page

    with state():
        found = used()
    assert found == used()


@in_each_state
def test_a_stored_policy_acts_as_usual(state, tmp_path):
    clone(Aim, record(Aim, None, 4), steps=1).save(tmp_path / "policy")

    def actions():
        with RandomStream(0, torch.device("cpu")):
            return Policy.load(tmp_path / "policy").act(np.linspace(-1, 1, 9)[:, None]).tolist()

    with state():
        found = actions()
    assert found == actions()


def test_a_limit_in_your_own_problem_is_audited_in_full_precision():
    X, _ = tasks.people()
    task = Task.learn(X, ["sex"])
    rows = task.rows(X)

    def audited():
        with RandomStream(0, torch.device("cpu")), torch.no_grad():
            encoder, limit = Encoder(task, 2), Leakage(1.0)
            held_out, training = encoder(rows[:100]), encoder(rows[100:])
            limit.prepare(training)
            found = limit.audit([held_out], [training]).notes
        return found["trees"], found["network"]

    with torch.autocast("cpu", torch.bfloat16):
        found = audited()
    assert found == audited()


def test_your_own_networks_are_converted_to_float32():
    class Energy(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(2, 1)

        def forward(self, encoded):
            return self.layer(encoded.z).square().mean()

    X, _ = tasks.people()
    with float64_without_gradients():
        z = tasks.encoder({"rate": 5}, network=nn.Linear, objective=Energy()).fit_transform(X)
    assert z.dtype == np.float32


@pytest.mark.parametrize("training", [True, False])
def test_the_submodules_of_your_own_network_keep_their_modes(training):
    def network(n_inputs, n_outputs):
        made = nn.Sequential(nn.Dropout(), nn.Linear(n_inputs, n_outputs)).train(training)
        made[0].train(not training)
        return made

    X, _ = tasks.people()
    built = Encoder(Task.learn(X, ["sex"]), 2, network).network
    assert [each.training for each in built.modules()] == [training, not training, training]


def test_runs_in_threads_equal_those_in_turn_and_leave_the_global_generator_alone():
    runs = [tasks.audited_fit, tasks.certified_sweep, tasks.earlier_methods, tasks.imitation]
    before = torch.get_rng_state()
    with ThreadPoolExecutor(len(runs)) as pool:
        found = list(pool.map(lambda run: run(), runs))
    assert found == [usual(run) for run in runs]
    assert torch.equal(torch.get_rng_state(), before)


def test_making_an_environment_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    record(lambda: Cues(steps=int(torch.randint(1, 5, ()))), None, 2)
    assert torch.equal(torch.get_rng_state(), before)
