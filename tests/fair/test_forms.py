"""A new form of z needs only the `Form` interface: every face and every file then works with it."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch

from lagopt_fair import FairEncoder, Verdict, information, sweep, write_report
from lagopt_fair._forms import FORMS
from lagopt_fair._forms.form import Form, Judged, Stored, Summary
from lagopt_fair._problem.split import SplitPlan


@dataclass(frozen=True)
class Threshold(Form):
    """z is whether the last number column lies above its median bin."""

    name = described = "threshold"
    is_random = False
    columns = ["z0"]  # noqa: RUF012
    needs_sensitive = False

    cut: torch.Tensor

    @classmethod
    def split_plan(cls, terms):
        return SplitPlan(terms.limits)

    @classmethod
    def fit(cls, spec):
        return cls(spec.training.bins[:, -1].median()), spec

    @classmethod
    def judge(cls, candidate, table):
        form, spec = candidate
        z, group = form.z(table.sealed), table.sealed.group.numpy()
        gap = abs(float(z[group == 0].mean() - z[group == 1].mean()))
        confidence = 1 - 0.05 * spec.risk_share
        verdict = {
            each.name: Verdict(
                gap, each.limit, gap <= each.limit, "measured", "<=", gap, (gap, gap), confidence, 0
            )
            for each in spec.terms.limits
        }
        return Judged(form, verdict, pd.DataFrame(index=pd.Index([], name="step")), 0.5)

    def z(self, rows):
        return (rows.bins[:, -1] > self.cut).numpy().astype(np.float32)

    def apply(self, chunk, rows):
        return pd.DataFrame({"z0": self.z(rows)})

    def loss(self, table):
        return float(np.concatenate([self.z(rows) for _, rows in table]).mean())

    def store(self):
        return Stored({}, {"cut": self.cut})

    @classmethod
    def load(cls, stored, task, params):
        return cls(stored.tensors["cut"])

    def summary(self):
        return Summary("0 or 1", {"Cut": f"bin {int(self.cut)}"}, {"cut": int(self.cut)})


@pytest.fixture(autouse=True)
def plugged_in(monkeypatch):
    monkeypatch.setitem(FORMS, "threshold", Threshold)
    monkeypatch.setitem(FORMS, "gaussian", Threshold)


@pytest.fixture(scope="module")
def people(make_people):
    return make_people(600)


def test_in_python(people, tmp_path, monkeypatch):
    X, y = people
    encoder = FairEncoder("sex", {"parity_gap": 0.5}, random_state=0).fit(X, y)
    z = encoder.transform(X.drop(columns="sex"))
    assert X.score[z[:, 0] == 0].max() < X.score[z[:, 0] == 1].min()
    assert encoder.score(X) == pytest.approx(-z.mean())
    assert encoder.workable_limits(X) == {}
    write_report(encoder, X, y, tmp_path / "report.html")
    assert "Each row is replaced by z: 0 or 1." in (tmp_path / "report.html").read_text(encoding="utf-8")
    with pytest.raises(ValueError, match="needs the densities of a Gaussian z"):
        information(encoder, X)

    encoder.save(tmp_path / "encoder")
    loaded = FairEncoder.load(tmp_path / "encoder")
    np.testing.assert_array_equal(loaded.transform(X), z)
    assert loaded.verdict_ == encoder.verdict_
    monkeypatch.delitem(FORMS, "threshold")
    with pytest.raises(ValueError, match="in the form 'threshold', which this lagopt lacks"):
        FairEncoder.load(tmp_path / "encoder")


def test_it_can_be_asked_for_by_name(people):
    encoder = FairEncoder("sex", {"parity_gap": 0.5}, objective="label", form="threshold", random_state=0)
    assert encoder.fit(*people).form_ == "threshold"
    with pytest.raises(ValueError, match=r"levels because of the argument levels, but threshold because"):
        encoder.set_params(levels=3).fit(*people)


def test_a_sweep_fits_each_setting_with_its_share_of_the_risk(people):
    found = sweep(FairEncoder("sex", random_state=0), {"parity_gap": [0.5, 1e-6]}, people[0])
    assert found.table.met.tolist() == [True, False]
    assert [each.verdict_["parity_gap"].confidence for each in found.encoders] == [0.975] * 2


def test_on_the_command_line(command, people, tmp_path):
    table, out = tmp_path / "table.csv", tmp_path / "out"
    people[0].to_csv(table, index=False)
    fitted = command("fit", table, "--sensitive", "sex", "--limit", "parity_gap=0.5", "--out", out)
    again = command("transform", out, table, "--out", tmp_path / "z.csv")
    assert (fitted.exit_code, again.exit_code) == (0, 0)
    assert "noise" not in fitted.output + again.output
    assert "cut" in json.loads((out / "verdict.json").read_text())
    assert (tmp_path / "z.csv").read_text() == (out / "release.csv").read_text()
