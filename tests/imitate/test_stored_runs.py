"""Checkpoints that commit 6f84e50 wrote, of `run` with a start of width 4. One stopped at step 32 of 80."""

import lzma
import zipfile
from pathlib import Path

import pytest
import torch

from lagopt_imitate import Policy, evaluate, imitate, record

from .toys import Cues, right

STORED = Path(__file__).parent / "stored"


def run(checkpoint, demonstrations=STORED / "format_1_run.npz", **settings):
    settings = {"limits": {"return": 3.0}, "rounds": 10, "episodes": 32, "audit_episodes": 500} | settings
    return imitate(Cues(["agent"]), demonstrations, checkpoint=checkpoint, **settings)


def unpacked(name, folder):
    path = folder / "run.pt"
    path.write_bytes(lzma.decompress((STORED / f"format_1_{name}.pt.xz").read_bytes()))
    return path


def test_a_finished_run_of_format_1_gives_its_policy_and_its_multiplier(tmp_path):
    result, stored = (
        run(unpacked("finished", tmp_path)),
        Policy.load(STORED / "format_1_finished.safetensors"),
    )
    torch.testing.assert_close(result.policy.state_dict(), stored.state_dict(), rtol=0, atol=0)
    assert (result.solution.feasible, result.solution.steps) == (True, 80)
    assert result.solution.constraints["return"].multiplier == pytest.approx(0.09244, abs=1e-5)


def test_a_stopped_run_of_format_1_plays_its_other_rounds_and_is_left_as_it_was(tmp_path):
    path = unpacked("stopped", tmp_path)
    before, result = path.read_bytes(), run(path)
    assert result.solution.steps == result.solution.history.index[-1] == 80
    assert result.solution.history.index.is_monotonic_increasing
    assert result.trained.networks[0].network[0].out_features == 4
    assert evaluate(Cues(["agent"]), result.policy, 2_000)["return"].mean() >= 3
    assert path.read_bytes() == before
    steps = []
    again = run(path, callbacks=[steps.append])
    assert not steps
    torch.testing.assert_close(again.policy.state_dict(), result.policy.state_dict())


def test_a_file_of_format_2_is_read_through_once(tmp_path, monkeypatch):
    run(path := tmp_path / "run.pt", limits={}, rounds=1)
    reads = []
    monkeypatch.setattr(zipfile.ZipFile, "testzip", lambda archive: reads.append(archive.filename))
    run(path, limits={}, rounds=1)
    assert reads == [str(path)]


def test_a_run_of_format_1_refuses_other_demonstrations(tmp_path):
    with pytest.raises(ValueError, match="other demonstrations"):
        run(unpacked("stopped", tmp_path), record(Cues(["agent"]), right(0), 50))


@pytest.mark.parametrize(
    "changed", [{"seed": 1}, {"rounds": 20}, {"limits": {"cost:ones": 3}}, {"limits": {"return": 3.5}}]
)
def test_a_run_of_format_1_refuses_other_settings(tmp_path, changed):
    with pytest.raises(ValueError, match=next(iter(changed))):
        run(unpacked("finished", tmp_path), **changed)
