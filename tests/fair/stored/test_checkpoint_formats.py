"""Folders of checkpoints that commit 6f84e50 wrote. Never write them, or their expected z, again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from lagopt import DescentAscent, Multiplier
from lagopt_fair import FairEncoder, Reconstruction
from lagopt_fair._forms.gaussian import gaps, migration
from lagopt_fair._forms.gaussian.form import GaussianForm

HERE = Path(__file__).parent / "checkpoints_1"
PEOPLE, RELEASED = pd.read_csv(HERE / "people.csv"), pd.read_csv(HERE / "z.csv")
X = PEOPLE.drop(columns="hired")
SMALL = {"objective": Reconstruction(nn.Linear), "network": nn.Linear}
WEAK = SMALL | {
    "limits": {"parity_gap": 0.3},
    "n_components": 1,
    "solver": DescentAscent(steps=80, check_every=20, repairs=0, lr=0.1),
    "multipliers": {"parity_gap": Multiplier(start=0.01, cap=0.05)},
}
SETTINGS = {
    "leakage": SMALL | {"limits": {"leakage": 0.1, "rate": 2}, "n_components": 2},
    "second_run": WEAK,  # Interrupted there, after a failed look at the sealed rows.
    "three_runs": WEAK,  # Finished, with noise added.
}


@pytest.fixture(autouse=True)
def small_adversary(monkeypatch):
    """It keeps the files small. As an argument, it would rule out levels."""
    monkeypatch.setattr("lagopt_fair._terms.adversary.Detector", nn.Linear)


@pytest.fixture
def folder(tmp_path):
    return lambda name: shutil.copytree(HERE / name, tmp_path / name)


@pytest.fixture
def risks(monkeypatch):
    """That of each certificate. A forecast, which names its effort, is none."""
    spent, certify = [], gaps.certify

    def noted(rows, shape, risk, **effort):
        spent.extend([] if effort else [risk])
        return certify(rows, shape, risk, **effort)

    monkeypatch.setattr(gaps, "certify", noted)
    return spent


def resumed(path, table=X, **changed):
    settings = {"id_column": "id", "random_state": 0, **SETTINGS[path.name], **changed}
    return FairEncoder("sex", checkpoint=path, **settings).fit(table, PEOPLE.hired)


def test_a_fit_of_a_label_stays_gaussian_and_is_certified_again(command, folder, tmp_path, risks):
    options = "--sensitive sex --id id --label hired --objective label --seed 0"
    limits = "--limit parity_gap=0.4 --limit odds_gap=0.6"
    saved = ["--checkpoint", folder("label"), "--out", tmp_path / "out"]
    result = command("fit", HERE / "people.csv", *options.split(), *limits.split(), *saved)
    assert result.exit_code == 0, result.output
    assert json.loads((tmp_path / "out/verdict.json").read_text())["form"] == "gaussian"
    assert risks == pytest.approx([0.4 * 0.05] * len(risks))
    assert risks


def test_a_finished_fit_is_audited_again_and_releases_the_same_z(folder):
    path = folder("leakage")
    saved = torch.load(path / "run-1.pt", weights_only=True)
    best = saved["state"]["search"]["referee"]["best"]
    saved["state"]["search"]["referee"]["best"] = (*best[:2], 0 * best[2], *best[3:5], {})
    torch.save(saved, path / "run-1.pt")
    encoder = resumed(path)
    assert encoder.history_.index[-1] == saved["state"]["steps"]
    assert 0.03 < encoder.verdict_["leakage"].value <= 0.1
    np.testing.assert_allclose(encoder.transform(X)[:12, 0], RELEASED.leakage, atol=1e-4)
    assert 1.5 < encoder.verdict_["rate"].value <= 2


def test_an_interrupted_fit_goes_on_with_the_risk_that_is_left(folder, risks):
    path = folder("second_run")
    first = resumed(path)
    assert first.verdict_["parity_gap"].met
    assert first.history_.index.is_monotonic_increasing
    runs = [torch.load(each, weights_only=True)["state"] for each in path.glob("run-*.pt")]
    assert all(run["ending"] for run in runs)
    assert first.history_.index[-1] == sum(run["steps"] for run in runs)
    np.testing.assert_array_equal(resumed(path).transform(X), first.transform(X))
    assert risks == pytest.approx([0.4 * 0.05] * len(risks))


def test_new_noise_is_added_to_the_z_that_a_finished_fit_released(folder, tmp_path, monkeypatch):
    path = folder("leakage")
    before = resumed(path).transform(X)
    judge = GaussianForm.judge
    monkeypatch.setattr(GaussianForm, "judge", lambda it, table: it.add_noise(0.3) or judge(it, table))
    resumed(path).save(tmp_path / "encoder.safetensors")
    after = FairEncoder.load(tmp_path / "encoder.safetensors", network=nn.Linear).transform(X)
    added = (after - 0.7**0.5 * before) / 0.3**0.5
    assert np.corrcoef(added.ravel(), before.ravel())[0, 1] == pytest.approx(0, abs=0.06)
    assert added.std() == pytest.approx(1, abs=0.05)


def test_a_finished_fit_that_added_noise_gets_new_draws(folder, risks):
    with pytest.warns(UserWarning, match="Its z is new"):
        encoder = resumed(folder("three_runs"))
    assert (encoder.verdict_["parity_gap"].met, encoder.fitted_.form.generator) == (True, "aes-256")
    assert risks == pytest.approx([0.1 * 0.05] * len(risks))


def test_a_fit_that_took_its_last_look_opens_with_the_risk_of_that_look(folder, risks, monkeypatch):
    monkeypatch.setattr(migration, "_RISK_OF_LOOK", (0.6, 0.2, 0.1))
    path = folder("three_runs")
    with pytest.warns(UserWarning, match="second fit") as caught:
        resumed(path)
    assert "one more try" in str(caught[-1].message)
    assert risks == pytest.approx([0.1 * 0.05] * len(risks))


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"limits": {"parity_gap": 0.35}}, "their limits"),
        ({"random_state": 1}, "another seed"),
        ({"table": X.assign(grade=X.grade[::-1].to_numpy())}, "another table"),
    ],
)
def test_another_fit_is_refused_and_leaves_the_runs_alone(folder, changed, cause):
    path = folder("second_run")
    with pytest.raises(ValueError, match=cause):
        resumed(path, **changed)
    assert (path / "run-2.pt").read_bytes() == (HERE / "second_run/run-2.pt").read_bytes()


@pytest.mark.parametrize("name", ["run-1.pt", "run-2.pt"])
def test_a_cut_run_is_refused(folder, name):
    path = folder("second_run") / name
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match=f"{name} is cut short"):
        resumed(path.parent)


def test_a_folder_whose_runs_were_deleted_starts_afresh(folder, risks):
    path = folder("second_run")
    resumed(path)
    for run in path.glob("run-*.pt"):
        run.unlink()
    for _ in range(2):
        resumed(path)
        assert risks[-1] == pytest.approx(0.05)
