import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from lagopt_fair import FairEncoder, Table

FILES = {
    "release.csv",
    "verdict.json",
    "report.html",
    "encoder.safetensors",
    "datasheet.html",
    "lagopt-ledger",
}
EASY = ["--sensitive", "sex", "--limit", "rate=50"]
IMPOSSIBLE = ["--sensitive", "sex", "--label", "hired", "--id", "person", "--limit", "accuracy=0.999"]


def strict_json(path):
    return json.loads(path.read_text(), parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def test_help_imports_nothing_heavy():
    program = """
import sys
from importlib.metadata import entry_points
main = entry_points(group="console_scripts")["lagopt-fair"].load()
for command in [[], *([name] for name in main.commands)]:
    main([*command, "--help"], standalone_mode=False)
sys.exit(" ".join({"torch", "pandas", "sklearn", "numpy", "matplotlib"} & set(sys.modules)) or None)
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert "--skip-rows" in ended.stdout


def test_the_release_is_the_id_and_exactly_the_encoders_z(first_fit, people):
    out, result = first_fit
    assert {path.name for path in out.iterdir()} == FILES
    assert result.stderr == ""
    assert "private" in result.stdout
    assert "Column types: 3 number, 1 drop." in result.stdout
    assert re.search(r"Groups: sex=\w+ \([\d,]+\); sex=\w+ \([\d,]+\)\.", result.stdout)
    assert "The positive class is 'yes'" in result.stdout
    release = pd.concat(Table(out / "release.csv", text_columns=["person"]))
    assert list(release) == ["person", "z0", "z1", "z2"]
    assert release.pop("person").tolist() == people["person"].tolist()
    assert (out / "release.csv").read_text().splitlines()[1].startswith("'=1+1,")
    z = FairEncoder.load(out / "encoder.safetensors").transform(people.replace(-999, np.nan))
    np.testing.assert_array_equal(release.to_numpy(np.float32), z)


def test_only_the_features_reach_the_encoder(first_fit):
    encoder = FairEncoder.load(first_fit[0] / "encoder.safetensors")
    types = dict(zip(encoder.columns_["column"], encoder.columns_["type"], strict=True))
    assert types == {"age": "number", "score": "number", "height": "number", "town": "drop"}
    assert encoder.objective == {"reconstruction": 1, "label": 2}
    assert encoder.on_unmet == "raise"


def test_the_verdict_is_strict_json(first_fit):
    verdict = strict_json(first_fit[0] / "verdict.json")
    leakage = verdict["limits"]["leakage:sex"]
    assert (verdict["met"], leakage["met"], leakage["kind"]) == (True, True, "audited")
    assert leakage["value"] <= leakage["limit"] == 0.3
    assert verdict["limits"]["rate"]["limit"] is None
    assert sum(sum(parts.values()) for parts in verdict["groups"].values()) == 600


def test_an_unmet_limit_leaves_no_release_and_does_not_block_the_next_try(run, table, released, contents):
    (released / "notes.txt").write_text("mine")
    result = run("fit", table, *IMPOSSIBLE, "--seed", 0, "--out", released, "--overwrite")
    assert result.exit_code == 3
    assert "NOT MET" in result.stdout
    assert set(contents(released)) == {"verdict.json", "report.html", "lagopt-ledger", "notes.txt"}
    assert strict_json(released / "verdict.json")["met"] is False
    assert "Do not release" in (released / "report.html").read_text(encoding="utf-8")
    assert run("transform", released, table, "--out", released / "z.csv").exit_code == 3

    result = run("fit", table, *EASY, "--no-needs-sensitive", "--seed", 0, "--out", released)
    assert result.exit_code == 0
    assert set(contents(released)) == FILES | {"notes.txt"}
    assert (released / "notes.txt").read_text() == "mine"
    assert list(pd.read_csv(released / "release.csv")) == [f"z{index}" for index in range(10)]
    assert FairEncoder.load(released / "encoder.safetensors").needs_sensitive is False
    (warning,) = result.stderr.splitlines()
    assert warning.startswith("Warning: Left out")
    assert "'person'" in warning


@pytest.mark.usefixtures("no_training")
def test_an_earlier_release_is_not_overwritten_unasked(run, table, released, contents):
    before = contents(released)
    result = run("fit", table, *EASY, "--out", released)
    assert result.exit_code == 2
    assert "--overwrite" in result.stderr
    assert contents(released) == before


@pytest.mark.usefixtures("no_training")
def test_the_table_is_never_overwritten(run, table, tmp_path):
    own = tmp_path / "release.csv"
    own.write_bytes(table.read_bytes())
    result = run("fit", own, *EASY, "--out", tmp_path, "--overwrite")
    assert result.exit_code == 2
    assert own.read_bytes() == table.read_bytes()


@pytest.mark.usefixtures("no_training")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "Missing option '--limit'"),
        ("--limit leakage", "NAME=VALUE"),
        ("--limit leakage=10%", "Write 10% as 0.1"),
        ("--limit demographic_parity=0.1", "Demographic parity is 'parity_gap'"),
        ("--limit rate=5 --objective hired", "make it the label"),
        ("--limit leakage=nan", "0 or more"),
        ("--limit leakage=-1", "0 or more"),
        ("--limit leekage=0.1", "Did you mean 'leakage'"),
        ("--limit leakage=0.1 --limit leakage=0.2", "twice"),
        ("--limit leakage=0.1 --limit C2=0.2", "same limit"),
        ("--limit leakage=0.1 --limit leakage:Sex=0.2", "same limit"),
        ("--limit leakage:town=0.1", "Only a sensitive column"),
        ("--limit odds_leakage=0.1", "--label"),
        ("--limit parity_gap=0.01", "cannot be certified"),
        ("--limit rate=5 --objective label", "--label"),
        ("--limit rate=5 --label hird", "'hired'"),
        ("--limit rate=5 --sensitive twon", "nearest names are 'town'"),
        ("--limit rate=5 --id persn", "nearest names are 'person'"),
        ("--limit rate=5 --drop hieght", "nearest names are 'height'"),
        ("--limit rate=5 --type hieght=number", "nearest names are 'height'"),
        ("--limit rate=5 --label score", "cut it into classes"),
        ("--limit rate=5 --label hired --positive maybe", "'maybe'"),
        ("--limit rate=5 --positive yes", "--label"),
        ("--limit rate=5 --id sex", "both --sensitive COL and --id"),
        ("--limit rate=5 --id hired --label hired", "both --label COL and --id"),
        ("--limit rate=5 --drop sex", "both --sensitive COL and --drop"),
        ("--limit rate=5 --sensitive age", "--cut age="),
        ("--limit rate=5 --cut age=old", "not a number"),
        ("--limit rate=5 --type town=place", "'place'"),
        ("--limit rate=5 --confidence 95", "confidence"),
        ("--limit rate=5 --components 0", "whole number"),
        ("--limit rate=5 --seed -1", "--seed"),
        ("--limit rate=5 --device abacus", "abacus"),
        ("--limit rate=5 --decimal ;", "--decimal"),
        ("--limit rate=5 --names a,b", "--names gives 2 names"),
    ],
)
def test_bad_input_gets_one_message_and_no_output(run, table, tmp_path, options, message):
    result = run("fit", table, "--sensitive", "sex", *options.split(), "--out", tmp_path / "out")
    assert result.exit_code == 2
    assert message in result.stderr
    assert result.stderr.count("Error:") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("no_training")
def test_a_folder_that_cannot_be_made_is_refused_before_training(run, table):
    result = run("fit", table, *EASY, "--out", table / "out")
    assert result.exit_code == 2
    assert "is not a folder" in result.stderr
