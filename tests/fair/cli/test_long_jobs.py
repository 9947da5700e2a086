"""The command under torchrun, and after a stop."""

import json
import os
import socket
import subprocess
import sys

import pandas as pd
import pytest

import lagopt
from lagopt_fair import FairEncoder, Table

OPTIONS = ["--sensitive", "sex", "--id", "person", "--label", "hired", "--components", "2"]
BRIEF = """
import runpy
from lagopt import DescentAscent
from lagopt_fair import FairEncoder

usual = FairEncoder.fit
FairEncoder.fit = lambda self, X: usual(self.set_params(solver=DescentAscent(steps=60, repairs=0)), X)
runpy.run_module("lagopt_fair", run_name="__main__")
"""


def test_two_processes_with_no_seed_write_one_release_that_its_encoder_repeats(run, table, tmp_path):
    (tmp_path / "brief.py").write_text(BRIEF)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        "--master-port",
        port,
    ]
    fit = ["fit", table, *OPTIONS, "--limit", "parity_gap=0.9", "--out", tmp_path / "out"]
    ended = subprocess.run(
        [sys.executable, *torchrun, tmp_path / "brief.py", *fit],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert ended.returncode == 0, ended.stderr
    assert ended.stdout.count("hand this out") == 1
    assert json.loads((tmp_path / "out/verdict.json").read_text())["met"]
    assert run("transform", tmp_path / "out", table, "--out", tmp_path / "again.csv").exit_code == 0
    assert (tmp_path / "again.csv").read_bytes() == (tmp_path / "out/release.csv").read_bytes()


def test_a_fit_that_died_resumes_and_releases_what_an_unbroken_one_does(run, table, tmp_path, monkeypatch):
    fit = ["fit", table, *OPTIONS, "--limit", "parity_gap=0.9", "--seed", "1"]
    resumable = [*fit, "--checkpoint", tmp_path / "saved", "--out", tmp_path / "resumed"]
    assert run(*fit, "--out", tmp_path / "unbroken").exit_code == 0
    steps, real_step = [], lagopt.Run.step

    def step(self):
        steps.append(self.steps)
        if len(steps) == 70:
            raise MemoryError
        return real_step(self)

    monkeypatch.setattr(lagopt.Run, "step", step)
    monkeypatch.setattr("lagopt._run._CHECKPOINT_EVERY", 50)
    died = run(*resumable)
    assert (died.exit_code, "not enough memory" in died.stderr) == (2, True)
    assert run(*resumable).exit_code == 0
    assert steps[70] == 50
    assert (tmp_path / "resumed/release.csv").read_bytes() == (tmp_path / "unbroken/release.csv").read_bytes()


def test_a_checkpoint_of_a_table_that_differs_in_one_cell_is_refused(run, people, table, tmp_path):
    options = [*OPTIONS, "--limit", "rate=99", "--seed", "1", "--checkpoint", tmp_path / "saved"]
    assert run("fit", table, *options, "--out", tmp_path / "first").exit_code == 0
    people.assign(town=people.town.mask(people.index == people.town.eq("Ayr").idxmax(), "Bath")).to_csv(
        tmp_path / "edited.csv", index=False
    )
    assert (
        "are of another table"
        in run("fit", tmp_path / "edited.csv", *options, "--out", tmp_path / "next").stderr
    )


def test_restarts_need_a_seed_and_a_stray_rank_is_no_job(run, table, tmp_path, monkeypatch):
    for name, value in {"RANK": "1", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    fit = ["fit", table, *OPTIONS, "--limit", "accuracy=0.999", "--out", tmp_path]
    assert run(*fit).exit_code == 3
    monkeypatch.setenv("TORCHELASTIC_MAX_RESTARTS", "2")
    assert "restarted only with a seed" in run(*fit).stderr


def test_a_checkpoint_needs_a_seed(run, table, tmp_path, no_training):
    result = run(
        "fit", table, *OPTIONS, "--limit", "rate=5", "--checkpoint", tmp_path, "--out", tmp_path / "out"
    )
    assert (result.exit_code, "--seed N" in result.stderr) == (2, True)


@pytest.mark.parametrize("ids", [(), ("--id", "person")])
def test_rows_that_the_fit_left_out_are_left_out_of_a_transform(run, people, table, tmp_path, ids):
    fit = [
        "fit",
        table,
        "--sensitive",
        "sex",
        "--limit",
        "rate=99",
        "--drop-rows",
        "town=ayr",
        "--out",
        tmp_path,
    ]
    result = run(*fit, *ids)
    assert (result.exit_code, "Drop the same rows" in result.stdout) == (0, not ids)
    assert run("transform", tmp_path, table, "--out", tmp_path / "z.csv").exit_code == 0
    assert len(pd.read_csv(tmp_path / "z.csv")) == (people.town != "Ayr").sum()
    encoder = FairEncoder.load(tmp_path / "encoder.safetensors")
    assert encoder.write_release(Table(table), tmp_path / "z.csv") == (people.town != "Ayr").sum()
    assert len(encoder.transform(Table(table))) == len(people)


def test_a_later_table_that_spells_a_dropped_no_as_0_is_refused(run, people, tmp_path):
    agrees, first, later = people.index % 10 > 0, tmp_path / "first.csv", tmp_path / "later.csv"
    people.assign(consent=["NY"[each] for each in agrees.tolist()]).to_csv(first, index=False)
    people.assign(consent=agrees.astype(int)).to_csv(later, index=False)
    fit = [
        "fit",
        first,
        *OPTIONS,
        "--limit",
        "rate=99",
        "--drop-rows",
        "consent=N",
        "--out",
        tmp_path / "out",
    ]
    assert run(*fit).exit_code == 0
    transform = ["transform", tmp_path / "out", later, "--out", tmp_path / "z.csv"]
    refused = run(*transform)
    assert (refused.exit_code, "--drop-rows consent=0" in refused.stderr) == (2, True)
    assert not (tmp_path / "z.csv").exists()
    assert run(*transform, "--drop-rows", "consent=0").exit_code == 0
    assert len(pd.read_csv(tmp_path / "z.csv")) == agrees.sum()


def test_a_later_table_that_codes_a_dropped_value_otherwise_is_refused(run, people, tmp_path):
    agrees = people.index % 10 > 0

    def saved(no, yes, encoding="utf-8"):
        table = people.assign(consent=[yes if each else no for each in agrees])
        table.to_csv(path := tmp_path / f"{no}.csv", index=False, encoding=encoding)
        return path

    def transform(path, *more):
        return run("transform", tmp_path / "out", path, "--out", tmp_path / "z.csv", *more)

    reading = ["--drop-rows", "consent=nie", "--encoding", "cp1250"]
    first = saved("nie", "áno", "cp1250")
    assert (
        run("fit", first, *OPTIONS, "--limit", "rate=99", *reading, "--out", tmp_path / "out").exit_code == 0
    )
    assert "--encoding" in transform(first).stderr
    refused = transform(saved("2", "1"))
    assert (refused.exit_code, "--drop-rows consent=VALUE" in refused.stderr) == (2, True)
    assert not (tmp_path / "z.csv").exists()
    assert transform(saved("2", "1"), "--drop-rows", "consent=2").exit_code == 0
    assert len(pd.read_csv(tmp_path / "z.csv")) == agrees.sum()
    assert transform(saved("áno", "áno")).exit_code == 0
