import numpy as np
import pandas as pd
import pytest

from lagopt_fair._table import read_table, write_table

IDS = [
    "007",
    "=1+1",
    "'=1+1",
    "-5",
    "@home",
    "+44 20",
    "a,b",
    'say "hi"',
    "two\nlines",
    "a\rb",
    "NA",
    "?",
    "'t",
]


@pytest.mark.parametrize("name", ["z.csv", "z.tsv", "z.csv.gz", "z.parquet"])
def test_ids_and_numbers_come_back_exactly(tmp_path, name):
    z = np.random.default_rng(0).normal(size=len(IDS))
    write_table(pd.DataFrame({"=id": IDS, "z0": z}), tmp_path / name)
    assert read_table(tmp_path / name, text_columns=["=id"]).to_dict("list") == {"=id": IDS, "z0": z.tolist()}
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_only_formulas_are_changed(tmp_path):
    frame = pd.DataFrame({"=id": ["=A1", "-A1", "-5", "007"], "z0": np.float32(-0.1)}, index=[3, 3, 1, 0])
    write_table(frame, tmp_path / "z.csv")
    assert (tmp_path / "z.csv").read_text() == "'=id,z0\n'=A1,-0.1\n'-A1,-0.1\n-5,-0.1\n007,-0.1\n"


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(frame, path, **options):
        path.write("half")
        raise OSError(28, "No space left on device")

    (tmp_path / "z.csv").write_text("old")
    monkeypatch.setattr(pd.DataFrame, "to_csv", fill_the_disk)
    with pytest.raises(ValueError, match="cannot be written: No space"):
        write_table(pd.DataFrame({"a": [1]}), tmp_path / "z.csv")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"z.csv": "old"}


@pytest.mark.parametrize(("name", "message"), [("z.xlsx", r"\.csv or \.parquet"), ("no/z.csv", "its folder")])
def test_unusable_paths(tmp_path, name, message):
    with pytest.raises(ValueError, match=message):
        write_table(pd.DataFrame({"a": [1]}), tmp_path / name)
