import numpy as np
import pandas as pd
import pytest

from lagopt import DescentAscent
from lagopt_fair import FairEncoder, Table
from lagopt_fair._table.write import write_table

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


def people(ids):
    rows = np.arange(len(ids))
    return pd.DataFrame({"=id": ids, "sex": rows % 2, "height": rows % 7})


@pytest.fixture(scope="module")
def encoder():
    solver = DescentAscent(steps=30, repairs=0)
    encoder = FairEncoder(
        "sex", {"rate": np.inf}, id_column="=id", n_components=1, solver=solver, random_state=0
    )
    return encoder.fit(people(range(100)))


@pytest.mark.parametrize("name", ["z.csv", "z.tsv", "z.csv.gz", "z.parquet"])
def test_ids_and_numbers_come_back_exactly(encoder, tmp_path, name):
    z = encoder.transform(people(IDS))[:, 0]
    encoder.write_release(people(IDS), tmp_path / name)
    release = pd.concat(Table(tmp_path / name, text_columns=["=id"]))
    assert release.to_dict("list") == {"=id": IDS, "z0": z.tolist()}
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_only_formulas_are_changed(encoder, tmp_path):
    table = people(["=A1", "-A1", "-5", "007", *"abcdefgh"]).set_axis([3, 3, 1, 0] * 3)
    z = encoder.transform(table)[:, 0].tolist()
    assert min(z) < 0
    encoder.write_release(table, tmp_path / "z.csv")
    lines = [
        f"{name},{value}\n" for name, value in zip(["'=A1", "'-A1", "-5", "007", *"abcdefgh"], z, strict=True)
    ]
    assert (tmp_path / "z.csv").read_text() == "'=id,z0\n" + "".join(lines)


@pytest.mark.parametrize("columns", [slice(None), slice(0, 1)])
def test_cells_are_spelled_as_pandas_spells_them(tmp_path, columns):
    random = np.random.default_rng(0)
    floats = [0.0, -0.0, np.nan, np.inf, 3.0, *random.normal(size=195) * 10.0 ** random.integers(-9, 20, 195)]
    frame = pd.DataFrame(
        {
            "double": floats,
            "single": np.array(floats, np.float32),
            "whole": random.integers(-(2**62), 2**62, 200),
            "gaps": pd.array([1, None] * 100, "Int64"),
            "flag": [True, False] * 100,
            "day": pd.to_datetime(["2020-01-31", None] * 100),
            "a,text": ["a,b", 'say "hi"', None, "two\nlines", "é"] * 40,
        }
    ).iloc[:, columns]
    write_table([frame[:50], frame[50:]], tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_bytes() == frame.to_csv(index=False, lineterminator="\n").encode()


def test_a_failed_write_leaves_the_old_file(encoder, tmp_path, monkeypatch):
    def fill_the_disk(frame, separator):
        raise OSError(28, "No space left on device")

    (tmp_path / "z.csv").write_text("old")
    monkeypatch.setattr("lagopt_fair._table.write.lines_of", fill_the_disk)
    with pytest.raises(ValueError, match="cannot be written: No space"):
        encoder.write_release(people(IDS), tmp_path / "z.csv")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"z.csv": "old"}


@pytest.mark.parametrize(("name", "message"), [("z.xlsx", r"\.csv or \.parquet"), ("no/z.csv", "its folder")])
def test_unusable_paths(encoder, tmp_path, name, message):
    with pytest.raises(ValueError, match=message):
        encoder.write_release(people(IDS), tmp_path / name)
