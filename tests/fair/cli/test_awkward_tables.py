import json

import numpy as np
import pandas as pd
import pytest

from lagopt_fair import Table


def with_sex(*values):
    return lambda people: people.assign(sex=[*values, *people["sex"][len(values) :]])


@pytest.mark.usefixtures("no_training")
@pytest.mark.parametrize(
    ("change", "options", "parts"),
    [
        (with_sex("", "?"), "", ["'sex' is missing in 2 of 600", "--keep-missing"]),
        (lambda people: people.assign(sex="male"), "", ["only one group", "sex=male"]),
        (with_sex("other"), "", ["sex=other (1)", "Merge", "drop"]),
        (with_sex(*["other"] * 3), "", ["sex=other (3)", "Merge", "drop"]),
        (with_sex(*(f"g{n}" for n in range(199))), "", ["201 groups", "limit is 200"]),
        (lambda people: people.assign(y=people.index % 101), "--label y", ["101 different", "limit is 100"]),
        (lambda people: people.assign(hired="yes"), "--label hired", ["only one class"]),
        (
            lambda people: people.assign(score=["ask", *people["score"][1:]]),
            "",
            ["'score'", "--missing 'ask'"],
        ),
        (lambda people: people.assign(age=[f"{n},5" for n in people["age"]]), "", ["'age'", "--decimal"]),
        (lambda people: people.replace("P9", ""), "", ["'person' is empty in 1"]),
        (lambda people: people[:0], "", ["no rows"]),
    ],
)
def test_an_unusable_table_gets_one_message_and_no_output(run, people, tmp_path, change, options, parts):
    change(people).to_csv(tmp_path / "t.csv", index=False)
    options = f"--sensitive sex --id person --limit rate=5 {options}".split()
    result = run("fit", tmp_path / "t.csv", *options, "--out", tmp_path / "out")
    assert (result.exit_code, result.stdout) == (2, "")
    message = result.stderr
    assert message.startswith("Error: ")
    assert message.count("Error") == 1
    assert [part for part in parts if part not in message] == []
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_odd_groups_three_classes_and_an_id_named_like_a_formula(run, people, tmp_path):
    odd = people.rename(columns={"person": "=id"}).assign(
        a=["x_y", "x", None] * 200, b=["z", "y_z", "z"] * 200, hired=np.digitize(people.age, [44, 57]) + 1
    )
    odd.to_parquet(tmp_path / "t.parquet")
    options = (
        "--sensitive a --sensitive b --keep-missing --id =id --label hired --positive 1 --objective label "
        "--limit rate=50 --seed 0"
    )
    result = run("fit", tmp_path / "t.parquet", *options.split(), "--out", tmp_path)
    assert result.exit_code == 0, result.output
    assert "The positive class is '1'" in result.stdout
    verdict = json.loads((tmp_path / "verdict.json").read_text())
    assert list(verdict["groups"]) == ["a=x, b=y_z", "a=x_y, b=z", "a=(missing), b=z"]
    assert verdict["positive"] == "1"
    lines = (tmp_path / "release.csv").read_text().splitlines()
    assert {"'=id", "'=1+1", "007"} < {line.split(",")[0] for line in lines}
    release = pd.concat(Table(tmp_path / "release.csv", text_columns=["=id"]))
    assert "shuffled" in result.stdout  # The groups take turns.
    assert sorted(release["=id"]) == sorted(odd["=id"])


def test_noise_is_not_released(run, table, tmp_path):
    options = "--sensitive sex --id person --limit rate=0 --seed 0"
    result = run("fit", table, *options.split(), "--out", tmp_path)
    assert result.exit_code == 3
    assert "carries nothing" in result.stderr
    assert not (tmp_path / "release.csv").exists()
    assert json.loads((tmp_path / "verdict.json").read_text())["met"] is False
