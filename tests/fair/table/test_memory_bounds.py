import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest

from lagopt import DescentAscent
from lagopt_fair import FairEncoder, Table, TableWarning

RANDOM = np.random.default_rng(0)
PEOPLE = pd.DataFrame({"sex": RANDOM.choice(["f", "m"], 600), "pay": RANDOM.normal(size=600).round(3)})


def fitted(table, **settings):
    solver = DescentAscent(steps=5, repairs=0)
    return FairEncoder("sex", {"rate": np.inf}, solver=solver, random_state=0, **settings).fit(table)


def test_a_stray_cell_in_the_last_corner_of_a_sheet(tmp_path):
    book = openpyxl.Workbook()
    for row in (["a", "b"], [1, 2]):
        book.active.append(row)
    book.active["XFD1048576"] = "x"
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(ValueError, match=r"XFD1048576 of .*t\.xlsx.*2,000 columns"):
        list(Table(tmp_path / "t.xlsx"))


@pytest.mark.parametrize("above", [b"", b"a,b\n1,2\n"])
@pytest.mark.parametrize("cell", [b"xx", b"1,"])
def test_an_endless_line_is_refused_from_its_start(tmp_path, above, cell):
    # Reading on would meet the cut, and blame that.
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(above + cell * 15_000_000, 1)[:-100])
    with pytest.raises(ValueError, match=r"Line \d of .*t\.csv\.gz is longer than the limit"):
        list(Table(tmp_path / "t.csv.gz"))


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_long_rows_make_short_chunks(tmp_path, monkeypatch, name):
    monkeypatch.setattr("lagopt_fair._table.size.CHUNK_BYTES", 100_000)
    table = PEOPLE.assign(notes="x" * 1000)
    (table.to_csv if name == "t.csv" else table.to_parquet)(tmp_path / name, index=False)
    sizes = [len(chunk) for chunk in Table(tmp_path / name)]
    assert sum(sizes) == 600
    assert max(sizes) < 300


def test_notes_that_fill_the_sample_change_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("lagopt_fair._table.size.CHUNK_ROWS", 100)
    monkeypatch.setattr("lagopt_fair._table.long_text._MOST_CHARACTERS", 200_000)
    terms = RANDOM.choice(["a" * 1000, "b" * 1000, "c" * 1000], 600)
    table = PEOPLE.assign(terms=terms, notes=[f"{row} " + "word " * 200 for row in range(600)])
    table.to_csv(tmp_path / "t.csv", index=False)
    with pytest.warns(TableWarning, match=r"'notes' \(free text\)"):
        encoder = fitted(Table(tmp_path / "t.csv"))
    clean = table.drop(columns="notes")
    np.testing.assert_array_equal(
        encoder.transform(Table(tmp_path / "t.csv")), fitted(clean).transform(clean)
    )
    with pytest.raises(ValueError, match="'notes' holds too much different text"):
        fitted(Table(tmp_path / "t.csv"), types={"notes": "category"})
