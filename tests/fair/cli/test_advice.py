"""Advice names an option in the words of whoever is reading: as an argument in Python, or as a flag."""

import pickle

import pandas as pd
import pytest

from lagopt_fair import FairEncoder, Table, TableWarning

pytestmark = pytest.mark.usefixtures("no_training")

NUMBERS = [str(number) for number in range(60)]


def written(path, **columns):
    pd.DataFrame({"sex": ["F", "M"] * 30, "tall": [0, 0, 1] * 20, **columns}).to_parquet(path)
    return path


@pytest.mark.parametrize(
    ("columns", "arguments", "flags"),
    [
        ({"sex": ["F", "M", "?"] * 20}, ["keep_missing=True"], ["--keep-missing"]),
        (
            {"sex": range(60)},
            ['cuts={"sex": [29]}', 'continuous="sex"'],
            ["--cut sex=29", "--continuous sex"],
        ),
        (
            {"sex": ["X", *"FM" * 29, "F"]},
            ["the argument cuts", "ReadOptions(drop_rows=[('COL', 'VALUE')])"],
            ["--cut COL=EDGE", "--drop-rows COL=VALUE"],
        ),
        ({"x": ["1,5", "2,25", "3"] * 20}, ["ReadOptions(decimal=',')"], ["--decimal ','"]),
        ({"x": ["1,200", "950", "12,000"] * 20}, ["ReadOptions(decimal='.')"], ["--decimal '.'"]),
        (
            {"pay day": [*NUMBERS[:59], "ask Bob"]},
            ["ReadOptions(missing=['ask Bob'])", 'types={"pay day": "category"}'],
            ["--missing 'ask Bob'", "--type 'pay day=category'"],
        ),
        ({"x": ["01/02/2024", "02/01/2024"] * 30}, ['types={"x": "date-dmy"}'], ["--type x=date-dmy"]),
        ({"x": [["a"], ["b"]] * 30}, ['types={"x": "drop"}'], ["--drop x"]),
    ],
)
def test_each_face_words_the_option(run, tmp_path, columns, arguments, flags):
    table = written(tmp_path / "table.parquet", **columns)
    with pytest.raises(ValueError, match=r"\w") as refused:
        FairEncoder("sex", {"rate": 1}, random_state=0).fit(Table(table))
    message = str(pickle.loads(pickle.dumps(refused.value)))
    assert [each for each in arguments if each not in message] == []
    assert "--" not in message

    shown = run(
        "fit", table, "--sensitive", "sex", "--limit", "rate=1", "--seed", 0, "--out", tmp_path
    ).stderr
    assert [each for each in flags if each not in shown] == []
    assert [each for each in arguments if each in shown] == []


def test_so_does_a_warning(run, tmp_path):
    table = written(tmp_path / "table.parquet", who=[f"p{number}" for number in NUMBERS])
    with (
        pytest.raises(ValueError, match="Pass y"),
        pytest.warns(TableWarning, match="argument id_column.*argument types"),
    ):
        FairEncoder("sex", {"accuracy": 0.5}).fit(Table(table))
    shown = run("fit", table, "--sensitive", "sex", "--limit", "accuracy=0.5", "--out", tmp_path).stderr
    assert all(flag in shown for flag in ("--id COL", "--type COL=TYPE", "--label COL"))


def test_an_option_survives_being_told_where_the_error_is(run, tmp_path):
    (tmp_path / "z.csv").write_text("z0,z1\n" + "1,2\n" * 5 + "3\n")
    result = run("audit", tmp_path / "z.csv", written(tmp_path / "table.parquet"), "--sensitive", "sex")
    assert "In the representation: Line 7" in result.stderr
    assert "--separator" in result.stderr
