import json
import shutil

import pandas as pd
import pytest

from lagopt_fair import FairEncoder
from tests.core.processes.launching import run_together

FIT = (
    "--sensitive",
    "sex",
    "--label",
    "hired",
    "--objective",
    "label",
    "--limit",
    "parity_gap=0.15",
    "--seed",
    0,
)


@pytest.fixture
def saved(tmp_path):
    def path_of(table, name="table.csv"):
        table.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return path_of


@pytest.fixture(scope="module")
def first_fit(command, population, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    population(6000, 0).to_csv(folder / "table.csv", index=False)
    assert command("fit", folder / "table.csv", *FIT, "--id", "id", "--out", folder / "out").exit_code == 0
    return folder / "out"


@pytest.fixture
def folder(first_fit, tmp_path):
    return shutil.copytree(first_fit, tmp_path / "fit")


def as_before_ledgers(folder):
    shutil.rmtree(folder / "lagopt-ledger")
    encoder = FairEncoder.load(folder / "encoder.safetensors")
    encoder.ledger_.expected = ()
    encoder.save(folder / "encoder.safetensors")


@pytest.mark.parametrize("has_ledger", [True, False])
def test_a_refresh_is_judged_with_the_fits_release(
    command, folder, population, a_year_on, saved, out, has_ledger
):
    if not has_ledger:
        as_before_ledgers(folder)
    same = command("transform", folder, saved(population(6000, 0)[:5000]), "--out", out)
    assert "0 new, 5,000 unchanged, 0 changed" in same.stdout
    out.unlink()

    later = saved(pd.concat([a_year_on(population(6000, 0)), population(100, 1)]))
    refused = command("transform", folder, later, "--out", out)
    assert (refused.exit_code, out.exists()) == (3, False)
    assert all(
        words in refused.stderr for words in ("the earlier files", "--keep-earlier", "--recipient NAME")
    )

    kept = command("transform", folder, later, "--keep-earlier", "--out", out)
    assert "People: 100 new" in kept.stdout
    assert out.read_text().startswith((folder / "release.csv").read_text())
    assert "z.csv" in max(folder.rglob("record.html")).read_text()


def test_a_folder_with_neither_ledger_nor_release_is_refused(command, folder, population, saved, out):
    as_before_ledgers(folder)
    (folder / "release.csv").rename(folder / "away")
    result = command("transform", folder, saved(population(50, 1)), "--out", out)
    assert (result.exit_code, "has no ledger" in result.stderr) == (2, True)
    (folder / "away").rename(folder / "release.csv")
    assert "6,000 unchanged" in command("transform", folder, saved(population(6000, 0)), "--out", out).stdout


def test_the_fits_file_is_judged_and_its_choices_last(command, population, saved, out, tmp_path):
    table = population(6000, 0).sort_values("sex").assign(id=range(6000), key=lambda rows: rows.id + 7)
    fit = ["fit", saved(table), *FIT, "--id", "id", "--row-id", "KEY", "--out", tmp_path / "fit"]
    refused = command(*fit)
    assert (refused.exit_code, "--pseudonyms" in refused.stderr) == (3, True)
    assert not list((tmp_path / "fit").iterdir())

    assert "shuffled" in command(*fit, "--pseudonyms").stdout
    (pairs,) = map(pd.read_csv, (tmp_path / "fit").rglob("pseudonyms.csv"))
    release = pd.read_csv(tmp_path / "fit" / "release.csv")
    assert set(release.id) == set(pairs["id pseudonym"])
    assert set(release.KEY) == set(pairs["KEY pseudonym"])
    record = json.loads((tmp_path / "fit" / "verdict.json").read_text())["release"]
    assert record["sha256"] in (tmp_path / "fit" / "report.html").read_text()

    assert (
        command("transform", tmp_path / "fit", saved(table), "--recipient", "b", "--out", out).exit_code == 0
    )
    assert pd.read_csv(out).KEY.str.startswith("p").all()


def test_rows_are_joined_by_their_key_for_an_audit(command, folder, population, saved, out):
    people = population(300, 1)
    visits = saved(pd.concat([people, people]).assign(visit=range(600)).sample(frac=1, random_state=0))
    assert "Give --row-id" in command("transform", folder, visits, "--out", out).stdout
    assert "--row-id" not in command("transform", folder, visits, "--row-id", "visit", "--out", out).stdout
    pd.read_csv(out)[::-1].to_csv(out, index=False)
    result = command("audit", out, visits, "--sensitive", "sex", "--id", "id", "--row-id", "visit")
    assert (result.exit_code, "600 rows in 2 groups" in result.stdout) == (0, True)


def test_commands_at_once_all_reach_the_ledger(folder, population, saved, tmp_path):
    commands = [
        [
            "transform",
            folder,
            saved(population(3000, seed), f"{seed}.csv"),
            "--out",
            tmp_path / f"z{seed}.csv",
        ]
        for seed in (1, 2)
    ]
    assert run_together(*(["lagopt_fair", *each] for each in commands)) == [0, 0]
    files = {json.loads(path.read_text())["file"] for path in folder.rglob("record.json")}
    assert files == {"release.csv", "z1.csv", "z2.csv"}


def test_the_ledger_is_no_place_for_a_release(command, folder, population, saved):
    result = command(
        "transform", folder, saved(population(9, 1)), "--out", folder / "lagopt-ledger" / "z.csv"
    )
    assert (result.exit_code, "private ledger" in result.stderr) == (2, True)
