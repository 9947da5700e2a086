import math

import numpy as np
import pytest
import torch

from lagopt import Processes, RandomStream
from lagopt_fair import Encoded, FairEncoder, ParityGap, Task, information, sweep, write_report
from lagopt_fair.methods import MMD, AdversaryGap
from lagopt_imitate import clone, record
from tests.gpu import tasks
from tests.gpu.simulated import simulated
from tests.imitate.toys import Aim, Cues

pytestmark = tasks.barely_trained


def test_a_fit_is_audited_on_the_device(simulated_device):
    verdict, z, _ = tasks.audited_fit(device=simulated_device)
    # So few steps teach z nothing, which is said only of a z that keeps every limit.
    assert verdict.count("carries_nothing=True") == 3
    assert np.isfinite(z).all()


def test_a_sweep_is_certified_on_the_device(simulated_device):
    for verdict, _, _ in tasks.certified_sweep(device=simulated_device):
        assert "kind='certified'" in verdict
        assert verdict.count("met=False") == verdict.count("carries_nothing=True")


def test_an_encoder_on_the_device_is_reported_measured_and_stored(simulated_device, tmp_path):
    X, y = tasks.people()
    limits = [MMD(2.0), AdversaryGap(1.0)]
    fitted = tasks.encoder(limits, device=simulated_device).fit(X, y)
    assert all(each.value <= each.limit for each in fitted.verdict_.values())

    write_report(fitted, X, y, tmp_path / "report.html")
    fitted.save(tmp_path / "encoder")
    here, there = (FairEncoder.load(tmp_path / "encoder", device=each) for each in ("cpu", simulated_device))
    assert np.array_equal(there.transform(X), here.transform(X))
    assert there.score(X) == here.score(X)
    assert information(there, X) == information(here, X)


def test_a_certificate_keeps_its_precision_on_the_device(simulated_device):
    """Far from 0, float32 could not tell these two groups' densities apart."""
    X, _ = tasks.people(400)
    rows = Task.learn(X, ["sex"]).rows(X).to(simulated_device)
    mean = 3_000 + 0.1 * rows.group[:, None].float()
    output = Encoded(mean, mean, torch.full_like(mean, math.log(0.05)), rows)
    gap = ParityGap(0.9)
    with RandomStream(0, mean.device):
        gap.prepare(output)
        distance = gap.to(simulated_device).certificate([output]).distance
    assert distance == pytest.approx(math.erf(0.5**0.5), abs=0.01)


@pytest.mark.parametrize(("asked", "used"), [("cuda", "cuda:1"), ("cuda:0", "cuda:0")])
def test_under_torchrun_a_seeded_fit_keeps_to_one_gpu(monkeypatch, asked, used):
    alone = Processes.__init__

    def join_as_rank_1(self):
        torch.cuda.set_device(1)
        alone(self)

    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setattr(Processes, "__init__", join_as_rank_1)
    X, _ = tasks.people()
    with simulated("cuda", count=2) as backend:
        # Training misses this limit, so that noise is tried and a workable limit is estimated.
        tasks.encoder({"rate": 1e-4}, device=asked).fit(X)
        tasks.encoder({"rate": 5}, device=asked).workable_limits(X)
        sweep(tasks.encoder({}, device=asked), {"rate": [5]}, X)
    assert backend.used == {torch.device(used)}


@pytest.mark.parametrize(("environment", "agent", "seen"), [(Aim, "agent", [[0.5]]), (Cues, "left", [1, 0])])
def test_a_policy_answers_where_the_observation_is(simulated_device, environment, agent, seen):
    policy = clone(environment, record(environment, None, 4), steps=1)
    expected = policy.act({agent: seen}, greedy=True)[agent].tolist()
    for weights_on in ("cpu", simulated_device):
        policy.to(weights_on)
        assert policy.act({agent: np.array(seen)}, greedy=True)[agent].tolist() == expected
        for seen_on in ("cpu", simulated_device):
            action = policy.act({agent: torch.tensor(seen, device=seen_on)}, greedy=True)[agent]
            assert (action.device.type, action.tolist()) == (seen_on, expected)


def test_a_policy_on_the_device_plays_and_imitates_as_on_the_cpu():
    with simulated("mps"):
        found = tasks.imitation("mps")
    assert found == tasks.imitation()


def test_an_expert_may_answer_on_the_device(simulated_device):
    shown = record(Cues(), lambda seen: {agent: cue.to(simulated_device) for agent, cue in seen.items()}, 4)
    assert np.array_equal(shown.actions["left"], shown.observations["left"])
