import json

import pandas as pd
import pytest

from lagopt_fair import TableWarning
from lagopt_fair._cli.join import matched
from lagopt_fair._fit.parts import Parts
from lagopt_fair._fit.survey import Survey


def joined(ours, theirs, id_column):
    z = Survey.of(Parts(pd.DataFrame({"id": list(ours)}), id_column=id_column))
    return matched(z, z.sample, Parts(theirs, sensitive="sex", id_column=id_column))[1]


def test_a_shuffled_file_is_joined_by_id_and_caught(run, people, table, tmp_path):
    people[["person", "height", "town"]].sample(frac=1, random_state=0).to_csv(
        tmp_path / "z.csv", index=False
    )
    options = ["--sensitive", "sex", "--id", "person", "--drop", "town", "--limit", "parity_gap=0.2"]
    result = run("audit", tmp_path / "z.csv", table, *options, "--out", tmp_path / "audit.json")
    assert result.exit_code == 3
    assert "parity_gap (exceeded)" in result.stderr
    gap = json.loads((tmp_path / "audit.json").read_text())["findings"]["parity_gap"]
    assert gap["value"] == pytest.approx(0.68, abs=0.12)  # Two normal laws, two deviations apart.


def test_a_gap_that_holds_is_never_called_met(run, people, table, tmp_path):
    people[["age"]].to_csv(tmp_path / "z.csv", index=False)
    result = run("audit", tmp_path / "z.csv", table, "--sensitive", "sex", "--limit", "parity_gap=0.3")
    assert (result.exit_code, result.stderr) == (0, "")
    assert "no excess found" in result.stdout
    assert "Nothing here is certified" in result.stdout
    assert "met" not in result.stdout.lower().split()


def test_a_column_of_text_is_named(run, table):
    result = run("audit", table, table, "--sensitive", "sex", "--id", "person")
    assert result.exit_code == 2
    assert "column 'sex'" in result.stderr


@pytest.mark.parametrize(
    ("ours", "theirs", "id_column", "message"),
    [
        ("abc", "ab", None, "3 rows and the table has 2"),
        ("abc", "cba", None, "another order"),
        ("abx", "abc", "id", "lacks 1 of the representation's ids, such as 'x'"),
        ("aab", "aba", "id", "'a' is in several rows"),
        ("abc", "abc", "key", "has no column 'key'"),
    ],
)
def test_a_mismatch_is_named(ours, theirs, id_column, message):
    with pytest.raises(ValueError, match=message):
        joined(ours, pd.DataFrame({"id": list(theirs), "sex": "f"}), id_column)


def test_rows_that_the_representation_lacks_are_reported():
    table = pd.DataFrame({"id": ["007", "7", "8"], "sex": ["f", "m", "m"]})
    with pytest.warns(TableWarning, match="lacks 1 of the table's 3 rows"):
        rows = joined(["7", "007", "7"], table, "id")
    assert rows.sensitive["sex"].tolist() == ["m", "f", "m"]
