import re
import subprocess
import sys

import pytest

pytestmark = pytest.mark.usefixtures("no_training")


def rows_of(result):
    cells = (re.split(r"  +", line) for line in result.stdout.splitlines())
    return {first: rest for first, *rest in cells}


def test_with_no_option_it_shows_the_columns_and_writes_nothing(
    command, people, table, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    result = command("inspect", table, "--missing", -999)
    rows, counts = rows_of(result), people["sex"].value_counts()
    assert result.exit_code == 0
    assert rows["sex"] == [
        "boolean",
        "one flag",
        "0",
        f"female ({counts['female']}); male ({counts['male']})",
    ]
    assert rows["person"] == ["id", "left out", "0", "600 different"]
    assert rows["score"][::2] == ["number", f"{(people['score'] == -999).mean():.1%}"]
    assert [*tmp_path.iterdir(), *table.parent.iterdir()] == [table]


def test_that_needs_no_torch(table):
    script = (
        "import sys; from lagopt_fair._cli import main; "
        "main(['inspect', sys.argv[1]], standalone_mode=False); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, table], capture_output=True).returncode == 0


@pytest.fixture(scope="module")
def shown(command, table):
    return rows_of(command("inspect", table, "--sensitive", "town", "--label", "hired", "--id", "person"))


def test_groups_and_classes_have_their_counts(shown, people):
    assert shown["town=Ayr"][0] == str((people["town"] == "Ayr").sum())
    assert shown["yes (positive)"][0] == str((people["hired"] == "yes").sum())


def refusal(command, table, tmp_path, *options):
    roles = ("--sensitive", "town", "--label", "hired", "--id", "person", "--seed", 0)
    result = command("fit", table, *roles, *options, "--out", tmp_path)
    assert result.exit_code == 2
    return result.stderr


@pytest.mark.parametrize(
    "limit", ["parity_gap=0.001", "odds_gap=0.001", "parity_ratio=0.999", "leakage=1e-6", "odds_leakage=1e-6"]
)
def test_the_limits_for_levels_are_those_that_fit_names(command, table, tmp_path, shown, limit):
    message = refusal(command, table, tmp_path, "--objective", "label", "--limit", limit)
    assert f"would work is about {shown[limit.partition('=')[0]][0]}." in message


@pytest.mark.parametrize("name", ["parity_gap", "opportunity_gap"])
def test_so_are_those_for_a_gaussian_z(command, table, tmp_path, shown, name):
    floor = re.search(r"refused up to ([\d.]+)", shown[name][1])[1]
    message = refusal(command, table, tmp_path, "--limit", f"{name}={float(floor) - 0.001}")
    assert f"even pure noise would get {floor}." in message


def test_problems_do_not_stop_it(command, people, tmp_path):
    frame = people.assign(hired=["Y", "N", "yes", "no"] * 150, start=["01/02/2024", "02/01/2024"] * 300)
    frame.to_csv(tmp_path / "table.csv", index=False)
    result = command(
        "inspect", tmp_path / "table.csv", "--sensitive", "sex", "--label", "hired", "--id", "nobody"
    )
    rows = rows_of(result)
    assert result.exit_code == 2
    assert "There are 3 problems" in result.stderr
    assert rows["start"][0] == "unreadable"
    assert rows["hired"][-1] == "N (150); no (150); Y (150); yes (150)"
    assert "sex=male" in rows


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--sensitive age --continuous age", "kept whole"),
        ("--sensitive age --cut age=30,50", "age=over 30 to 50"),
        ("--sensitive sex --label score", "The label is a number"),
        ("--sensitive town --small-groups pool", "parity_ratio"),
    ],
)
def test_other_roles(command, table, options, expected):
    result = command("inspect", table, *options.split())
    assert result.exit_code == 0, result.output
    assert expected in result.stdout
    assert "odds_gap" not in result.stdout
