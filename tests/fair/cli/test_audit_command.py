import json

import pandas as pd
import pytest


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
def test_a_mismatch_is_named(run, tmp_path, ours, theirs, id_column, message):
    pd.DataFrame({"id": list(ours)}).to_parquet(tmp_path / "z.parquet")
    pd.DataFrame({"id": list(theirs), "sex": "f"}).to_parquet(tmp_path / "table.parquet")
    options = ["--sensitive", "sex", *(["--id", id_column] if id_column else [])]
    result = run("audit", tmp_path / "z.parquet", tmp_path / "table.parquet", *options)
    assert result.exit_code == 2
    assert message in result.stderr


def test_rows_that_the_representation_lacks_are_reported(run, tmp_path):
    """The id 007 is a woman's, and 7, which z has twice, is a man's."""
    ids = [each for number in range(20) for each in (f"00{number}", str(number))]
    pd.DataFrame({"id": [*ids, "x"], "sex": [*"fm" * 20, "m"]}).to_parquet(tmp_path / "table.parquet")
    pd.DataFrame({"id": ["7", *ids[::-1]], "z0": [1, *[1, 0] * 20]}).to_parquet(tmp_path / "z.parquet")
    options = ["--sensitive", "sex", "--id", "id", "--out", tmp_path / "audit.json"]
    result = run("audit", tmp_path / "z.parquet", tmp_path / "table.parquet", *options)
    assert "lacks 1 of the table's 41 rows" in result.stderr
    found = json.loads((tmp_path / "audit.json").read_text())
    assert found["groups"] == {"sex=f": 20, "sex=m": 21}
    assert found["findings"]["parity_gap"]["value"] == 1


def test_a_ratio_under_its_floor_ends_with_status_3(command, make_people, tmp_path):
    table, _ = make_people(1000)
    table.to_csv(tmp_path / "table.csv", index=False)
    table[["height"]].to_csv(tmp_path / "z.csv", index=False)
    files = tmp_path / "z.csv", tmp_path / "table.csv"
    result = command("audit", *files, "--sensitive", "sex", "--limit", "parity_ratio=0.8")
    assert result.exit_code == 3
    assert "parity_ratio (exceeded)" in result.output
