"""One message holds all of a table's problems, and ends with a command that runs."""

import pickle
import shlex
import subprocess

import numpy as np
import pandas as pd
import pytest

from lagopt_fair import FairClassifier, FairEncoder, Table

LIMIT = ("--limit", "parity_gap=0.9", "--seed", 0)


def pasted(result):
    """The last line, as a shell splits it."""
    assert result.exit_code == 2, result.output
    line = result.stderr.splitlines()[-1]
    assert line.isprintable()
    words = subprocess.run(["bash", "-c", f"printf '%s\\0' {line}"], capture_output=True, check=True).stdout
    program, *arguments = words.decode().split("\0")[:-1]
    assert program == "lagopt-fair"
    return arguments


def saved(frame, tmp_path, name="table.csv"):
    frame.to_csv(tmp_path / name, index=False)
    return tmp_path / name


@pytest.fixture
def spoilt(people):
    frame = people.astype(object)
    frame.loc[:39, "sex"] = None
    frame.loc[40:42, "sex"] = "X"
    frame.loc[50:54, "hired"] = None
    frame.loc[60:61, "person"] = None
    frame["start"] = ["01/02/2024", "02/01/2024"] * 300
    frame["weight"] = [f"{60 + row % 40} kg" for row in range(600)]
    return frame


FOUND = (
    "'sex' is missing in 40",
    "sex=X",
    "'hired' is missing in 5",
    "'person' is empty in 2",
    "'start'",
    "'weight'",
)


@pytest.mark.parametrize("name", [["classify"], ["fit"]])
def test_one_try_names_them_all_and_the_second_runs(run, spoilt, tmp_path, name):
    table, out = saved(spoilt, tmp_path, "my table.csv"), tmp_path / "out"
    roles = ("--sensitive=sxe", "--label", "hierd", "--id", "person", "--type", "weight=number")
    first = run(*name, table, *roles, "--limit", "parity_gap:sxe=0.9", "--seed", 0, "--out", out)
    assert [
        each for each in (*FOUND, "no column 'sxe'", "no column 'hierd'") if each not in first.stderr
    ] == []
    assert "no limit protects them as members of their true groups" in first.stderr
    assert not out.exists()
    second = run(*pasted(first))
    assert second.exit_code == 0, second.output
    assert "sex=(missing) (40)" in second.stdout


def test_a_sweep_gets_its_own_command(run, spoilt, tmp_path, no_training):
    given = [
        "sweep",
        str(saved(spoilt, tmp_path)),
        "--sensitive",
        "sex",
        "--limit",
        "rate=1,2",
        "--out",
        str(tmp_path),
    ]
    added = ["--keep-missing", "--drop-rows", "sex=X", "--drop", "start", "--drop", "weight"]
    assert pasted(run(*given)) == given + added


@pytest.mark.parametrize("on_disk", [False, True])
def test_python_names_them_all_too(spoilt, tmp_path, on_disk):
    data = (
        (Table(saved(spoilt, tmp_path)), "hired")
        if on_disk
        else (spoilt.drop(columns="hired"), spoilt["hired"])
    )
    with pytest.raises(ValueError, match="There are 7 problems") as refused:
        FairClassifier("sxe", {"parity_gap": 0.9}, id_column="person").fit(*data)
    message = str(pickle.loads(pickle.dumps(refused.value)))
    assert [each for each in FOUND if each not in message] == []
    assert "--" not in message
    assert ("needs a change in the table" in message) != on_disk


def test_a_cut_says_what_it_no_longer_protects(run, table, tmp_path):
    first = run("classify", table, "--sensitive", "age", "--label", "hired", *LIMIT, "--out", tmp_path)
    assert "protect no finer difference in 'age'" in first.stderr
    assert run(*pasted(first)).exit_code == 0


@pytest.mark.parametrize(
    ("values", "remedy", "said"),
    [
        (["1,5", "2,25", "3"], ["--decimal", ","], "1,234 is a little over 1"),
        (["1,200", "950", "12,000"], ["--decimal", "."], "1,234 is over a thousand"),
        (["01/02/2024", "02/01/2024", "03/01/2024"], ["--drop", "x"], "leaves the column out"),
    ],
)
def test_a_choice_is_stated(run, people, tmp_path, values, remedy, said):
    first = run("inspect", saved(people.assign(x=values * 200), tmp_path))
    assert pasted(first)[2:] == remedy
    assert said in first.stderr
    assert run(*pasted(first)).exit_code == 0


def test_a_marker_is_not_taken_from_the_sensitive_column(run, people, tmp_path):
    frame = people.assign(sex=["1", "2", "withheld"] * 200, x=["withheld", *[*range(30)] * 20][:600])
    first = run("inspect", saved(frame, tmp_path), "--sensitive", "sex", "--keep-missing")
    assert pasted(first)[-2:] == ["--drop", "x"]


@pytest.mark.parametrize("text", ['it\'s $(touch hacked) `x` ; "y"', "--overwrite", "a\x1b[2Jb'\\!"])
def test_the_tables_text_stays_text(run, people, tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    frame = people.assign(**{text: ["01/02/2024", "02/01/2024"] * 300})
    frame.loc[:2, "town"] = text
    first = run("inspect", "--sensitive", "town", "--", saved(frame, tmp_path).name)
    arguments = pasted(first)
    assert arguments[3:] == ["--drop-rows", f"town={text}", "--drop", text, "--", "table.csv"]
    assert "\x1b" not in first.output
    assert run(*arguments).exit_code == 0
    assert [path.name for path in tmp_path.iterdir()] == ["table.csv"]


def test_two_spellings_need_the_file_changed_and_hide_nothing_else(run, people, tmp_path):
    frame = people.copy()
    frame.loc[:6, "sex"] = ["M", "F", "M", "F", "other", "other", "other"]
    result = run("fit", saved(frame, tmp_path), "--sensitive", "sex", *LIMIT, "--out", tmp_path)
    assert "There are 2 problems" in result.stderr
    assert "it needs a change in the file" in result.stderr
    assert "Put right what has no remedy first" in result.stderr
    assert pasted(result)[-2:] == ["--drop-rows", "sex=other"]


def test_a_limit_that_the_mended_table_cannot_support_is_named_and_kept(run, spoilt, tmp_path):
    roles = ("--sensitive", "sex", "--label", "hired", "--limit", "parity_gap=0.01")
    for name in ("fit", "classify"):
        result = run(name, saved(spoilt, tmp_path), *roles, "--out", tmp_path)
        assert "'parity_gap' cannot be certified at 0.01" in result.stderr
        assert [each for each in pasted(result) if "parity" in each] == ["parity_gap=0.01"]


def test_no_name_is_guessed_that_is_far_or_has_a_role(table):
    for name in ("religion", "persons"):
        with pytest.raises(ValueError, match="No remedy is suggested"):
            FairEncoder(name, id_column="person").fit(Table(table))


def test_a_small_intersection_is_pooled_with_a_warning(run, people, tmp_path):
    frame = people.drop(people.query("sex == 'female' and town == 'Ayr'").index[3:])
    roles = ("--sensitive", "sex", "--sensitive", "town", "--label", "hired")
    first = run("classify", saved(frame, tmp_path), *roles, *LIMIT, "--out", tmp_path)
    assert "This weakens the limits" in first.stderr
    assert run(*pasted(first)).exit_code == 0


def test_faults_outside_the_sample_are_found(run, people, tmp_path, monkeypatch):
    monkeypatch.setattr("lagopt_fair._table.sample.MOST_ROWS", 200)
    frame = people.astype(object)
    frame.loc[599, "sex"], frame.loc[598, "person"], frame.loc[597, "hired"] = "X", None, None
    frame.loc[596, "height"] = "tall"
    first = run("inspect", saved(frame, tmp_path), "--sensitive", "sex", "--id", "person", "--label", "hired")
    assert "There are 4 problems" in first.stderr
    assert run(*pasted(first)).exit_code == 0


def test_a_later_table_gets_the_same(run, released, people, tmp_path):
    frame = people.astype(object)
    frame.loc[5, "sex"], frame.loc[6, "sex"], frame.loc[7, "person"] = "X", None, None
    frame.loc[8, "height"] = "not taken"
    first = run(
        "transform", released, saved(frame, tmp_path), "--recipient", "B", "--out", tmp_path / "z.csv"
    )
    assert "There are 3 problems" in first.stderr
    assert run(*pasted(first)).exit_code == 0
    assert len(pd.read_csv(tmp_path / "z.csv")) == 597


def test_newcomers_need_no_label_after_unlabelled_rows_were_dropped(run, people, tmp_path):
    frame = people.assign(hired=np.where(people.index < 5, None, people["hired"]))
    roles = ("--sensitive", "sex", "--label", "hired")
    first = run("classify", saved(frame, tmp_path), *roles, *LIMIT, "--out", tmp_path / "fit")
    assert shlex.join(pasted(first)).endswith("--drop-rows hired=")
    assert run(*pasted(first)).exit_code == 0
    later = saved(people.drop(columns="hired"), tmp_path, "later.csv")
    assert "Wrote 600 rows" in run("predict", tmp_path / "fit", later, "--out", tmp_path / "p.csv").stdout

    lacking = saved(people.drop(columns=["score", "height"]), tmp_path, "lacking.csv")
    refused = run("predict", tmp_path / "fit", lacking, "--out", tmp_path / "p.csv").stderr
    assert "no column 'score'" in refused
    assert "no column 'height'" in refused


def test_no_remedy_drops_more_rows_than_it_says(run, people, tmp_path):
    result = run("inspect", saved(people.assign(sex=["N", *[0, 2] * 299, 2]), tmp_path), "--sensitive", "sex")
    assert "'sex=N (1)'" in result.stderr
    assert "has 599 rows" in run(*pasted(result)).stdout


def test_only_the_empty_ids_are_dropped(run, people, tmp_path):
    table = saved(people.assign(person=["", "Null", *range(598)]), tmp_path)
    assert "has 599 rows" in run(*pasted(run("inspect", table, "--id", "person"))).stdout


def test_inspect_keeps_codes_with_commas_apart_as_a_fit_does(run, people, tmp_path):
    people.assign(ticks=["1,1", "1,10", "2"] * 200).to_csv(tmp_path / "t.csv", sep=";", index=False)
    assert "1,1 (200); 1,10 (200)" in run("inspect", tmp_path / "t.csv", "--type", "ticks=category").stdout


@pytest.mark.parametrize("values", [["M", "F", "Male"], ["Y", "N", "yes", "no", "maybe"]])
def test_two_spellings_are_found_beside_other_values(run, people, tmp_path, values):
    result = run("inspect", saved(people.assign(sex=np.resize(values, 600)), tmp_path), "--sensitive", "sex")
    assert "in two spellings" in result.stderr


@pytest.mark.parametrize("names", ["sex,agegroup", "sex+agegroup", "sex agegroup"])
def test_two_names_in_one_flag_are_not_corrected_to_one(run, people, tmp_path, names):
    table = saved(people.assign(agegroup=people["sex"]), tmp_path)
    result = run("fit", table, "--sensitive", names, *LIMIT, "--out", tmp_path / "o")
    assert result.exit_code == 2
    assert "assumes that you meant" not in result.stderr
