import dataclasses
import json

import pandas as pd
import pytest

from lagopt_fair import FairEncoder


def test_rows_keep_their_z_in_any_order_and_format(run, people, released, tmp_path):
    some = people.iloc[::-3].drop(columns=["hired", "town"])
    some[some.columns[::-1]].to_csv(tmp_path / "some.csv", index=False, sep=";", decimal=",")
    # --missing is left out: the fit's markers still apply.
    result = run("transform", released, tmp_path / "some.csv", "--decimal", ",", "--out", tmp_path / "z.csv")
    assert (result.exit_code, result.stderr) == (0, "")
    header, *rows = (released / "release.csv").read_text().splitlines()
    assert (tmp_path / "z.csv").read_text().splitlines() == [header, *rows[::-3]]


def test_parquet_out(run, table, people, released, tmp_path):
    assert run("transform", released, table, "--out", tmp_path / "z.parquet").exit_code == 0
    z = pd.read_parquet(tmp_path / "z.parquet")
    assert z["person"].tolist() == people["person"].tolist()
    assert z["z0"].dtype == "float32"


def test_an_encoder_that_missed_its_limits_is_refused(run, table, released, tmp_path):
    encoder = FairEncoder.load(released / "encoder.safetensors")
    encoder.verdict_["leakage:sex"] = dataclasses.replace(encoder.verdict_["leakage:sex"], met=False)
    encoder.save(released / "encoder.safetensors")
    result = run("transform", released, table, "--out", tmp_path / "z.csv")
    assert result.exit_code == 3
    assert not (tmp_path / "z.csv").exists()


@pytest.mark.parametrize("name", ["input.csv", "release.csv", "../released/input.csv"])
def test_neither_the_input_nor_the_release_is_overwritten(run, table, released, contents, name):
    (released / "input.csv").write_bytes(table.read_bytes())
    before = contents(released)
    assert run("transform", released, released / "input.csv", "--out", released / name).exit_code == 2
    assert contents(released) == before


def test_a_new_group_is_named(run, people, released, tmp_path):
    people.replace("female", "other").to_csv(tmp_path / "new.csv", index=False)
    result = run("transform", released, tmp_path / "new.csv", "--out", tmp_path / "z.csv")
    assert result.exit_code == 2
    assert "'other'" in result.stderr
    assert not (tmp_path / "z.csv").exists()


def test_a_cut_encoder_is_named(run, table, released, tmp_path):
    stored = released / "encoder.safetensors"
    stored.write_bytes(stored.read_bytes()[:500])
    result = run("transform", released, table, "--out", tmp_path / "z.csv")
    assert result.exit_code == 2
    assert "cut short" in result.stderr


def test_after_a_fit_with_decimal_commas_the_mark_must_be_stated(run, people, released, tmp_path):
    verdict = json.loads((released / "verdict.json").read_text())
    assert verdict["decimal"] is None
    (released / "verdict.json").write_text(json.dumps(verdict | {"decimal": ","}))
    people.to_csv(tmp_path / "later.csv", index=False, sep=";", decimal=",")
    result = run("transform", released, tmp_path / "later.csv", "--out", tmp_path / "z.csv")
    assert result.exit_code == 2
    assert "had decimal commas" in result.stderr
    run("transform", released, tmp_path / "later.csv", "--decimal", ",", "--out", tmp_path / "z.csv")
    assert (tmp_path / "z.csv").read_text() == (released / "release.csv").read_text()


@pytest.mark.parametrize(
    ("text", "cause"), [('{"lagopt_verdict": 1, "m', "damaged"), ('{"lagopt_verdict": 2}', "newer")]
)
def test_a_verdict_that_cannot_say_which_rows_to_leave_out_is_refused(
    run, table, released, tmp_path, text, cause
):
    (released / "verdict.json").write_text(text)
    result = run("transform", released, table, "--out", tmp_path / "z.csv")
    assert result.exit_code == 2
    assert cause in result.stderr
    assert not (tmp_path / "z.csv").exists()


def test_an_encoder_without_its_verdict_still_reads_as_the_fit_did(run, table, released, tmp_path):
    (released / "verdict.json").unlink()
    assert run("transform", released, table, "--out", tmp_path / "z.csv").exit_code == 0
    assert (tmp_path / "z.csv").read_text() == (released / "release.csv").read_text()


def test_an_older_encoder_without_its_verdict_warns_of_what_is_not_known(run, table, released, tmp_path):
    (released / "verdict.json").unlink()
    encoder = FairEncoder.load(released / "encoder.safetensors")
    encoder.fitted_ = dataclasses.replace(encoder.fitted_, reading=None)
    encoder.save(released / "encoder.safetensors")
    result = run("transform", released, table, "--missing", -999, "--out", tmp_path / "z.csv")
    assert (result.exit_code, "--drop-rows are not known" in result.stderr) == (0, True)


def test_loading_the_folder_asks_for_the_file(released):
    with pytest.raises(ValueError, match="is a folder"):
        FairEncoder.load(released)
