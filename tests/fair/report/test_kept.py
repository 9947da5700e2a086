"""How much of each column z keeps."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from lagopt import DescentAscent
from lagopt_fair import FairEncoder, write_report
from lagopt_fair._release.report.kept import Kept, kept_by_z
from lagopt_fair._table.chunks import Chunks


@pytest.fixture(scope="module")
def table():
    generator, rows = np.random.default_rng(0), 3_000
    return pd.DataFrame(
        {
            "sex": generator.choice(["F", "M"], rows),
            "town": generator.choice([f"Secretville {letter}" for letter in "abcdefgh"], rows),
            "pay": generator.uniform(size=rows),
            "owner": generator.random(rows) < 0.3,
            "text": list(generator.normal(size=(rows, 4))),
        }
    )


@pytest.fixture(scope="module")
def encoder(table):
    return FairEncoder("sex", {"rate": 50}, solver=DescentAscent(steps=50, repairs=0), random_state=0).fit(
        table
    )


def shares_with(encoder, table, z):
    form = SimpleNamespace(has_own_columns=False, apply=lambda chunk, _: pd.DataFrame(z[chunk.positions]))
    (chunk,) = Chunks(table, sensitive="sex").read("reading")
    return kept_by_z(replace(encoder.fitted_, form=form), chunk).shares


def test_the_shares_of_a_known_z(encoder, table):
    z = np.c_[pd.factorize(table.town)[0], np.stack(table.text)[:, 0], table.owner]
    expected = {"town": 1, "pay": 0, "owner": 1, "text": 1 / 4}
    assert shares_with(encoder, table, z) == pytest.approx(expected, abs=0.07)


def test_what_z_keeps_of_the_training_rows_alone_does_not_count(encoder, table):
    trained = np.isin(np.arange(len(table)), encoder.fitted_.training_rows)
    z = np.where(trained, table.pay, table.pay[::-1])[:, None]
    assert shares_with(encoder, table, z)["pay"] == 0
    assert shares_with(encoder, table, table[["pay"]].to_numpy())["pay"] > 0.98


@pytest.mark.parametrize(
    ("share", "words"),
    [
        (0.899, "nearly all (90%)"),
        (0.3, "some (30%)"),
        (0, "next to nothing (0%)"),
        (np.nan, "too few rows differ"),
    ],
)
def test_a_share_in_words(share, words):
    assert Kept({"pay": share}, 100).in_words("pay") == words


def test_the_report_has_a_line_for_each_column_and_no_cell(encoder, table, text_of, tmp_path):
    write_report(encoder, table, None, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    section = text_of(page).partition("How much of each column z keeps")[2].partition("How each column")[0]
    assert "600 rows" in section
    assert [word for word in section.split() if word in table.columns] == ["town", "pay", "owner", "text"]
    assert section.count("%)") == 4
    assert "secretville" not in page.casefold()
