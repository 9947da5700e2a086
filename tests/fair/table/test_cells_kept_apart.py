"""Cells that differ are not merged, rounded or replaced without a word."""

import numpy as np
import pandas as pd
import polars
import pyarrow
import pyarrow.parquet
import pytest

from lagopt import DescentAscent
from lagopt_fair import FairEncoder, ReadOptions, Table

LONG = [2**60 + 1, 2**60 + 2, 2**60 + 3, None]


def fitted(table, **params):
    solver = DescentAscent(steps=5, repairs=0)
    return FairEncoder("sex", {"rate": np.inf}, solver=solver, random_state=0, **params).fit(table)


def treatment(encoder, column):
    return " ".join(encoder.columns_.set_index("column").loc[column])


@pytest.fixture(scope="module")
def people(make_people):
    return make_people(200)[0]


@pytest.mark.parametrize("held", ["parquet", "arrow", "polars"])
def test_long_codes_beside_missing_ones_stay_apart(people, tmp_path, held):
    arrow = pyarrow.table({"sex": people.sex.tolist(), "shop_code": pyarrow.array(LONG * 50)})
    pyarrow.parquet.write_table(arrow, path := tmp_path / "t.parquet")
    table = {"parquet": Table(path), "arrow": arrow, "polars": polars.from_arrow(arrow)}[held]
    assert "3 categories" in treatment(fitted(table), "shop_code")


def test_a_table_does_not_release_long_numbers_rounded(people):
    table = people.assign(account=np.random.default_rng(0).choice(LONG[:3], 200) + 2**20 * people.index)
    with pytest.raises(ValueError, match=r"'account'.*too long to be released exactly"):
        FairEncoder("sex", form="table").fit(table)


def test_a_stated_category_keeps_its_commas_under_a_stated_decimal_comma(people, tmp_path):
    table = people.assign(ticks=np.resize(["1,1", "1,10", "2"], 200))
    table.to_csv(tmp_path / "t.csv", index=False, sep=";", decimal=",")
    file = Table(tmp_path / "t.csv", ReadOptions(decimal=","))
    encoder = fitted(file, types={"ticks": "category"})
    assert "3 categories" in treatment(encoder, "ticks")
    np.testing.assert_array_equal(encoder.transform(file), encoder.transform(table))


def test_a_yes_or_no_in_other_words_is_refused(people):
    with pytest.raises(ValueError, match=r"'graduate' was a yes or a no.*'ja'"):
        fitted(people).transform(people.assign(graduate=np.where(people.graduate, "ja", "nein")))


def test_a_constant_that_has_moved_on_is_not_released_as_it_was(make_people):
    table = make_people(400)[0][["sex", "region"]].assign(year=2025)
    encoder = FairEncoder("sex", {"leakage": np.inf}, form="table", random_state=0).fit(table)
    with pytest.raises(ValueError, match="'year' had one value"):
        encoder.transform(table.assign(year=2026))


@pytest.mark.parametrize("town", ["Łódź", "Żory", "Gdańsk", "Śląskie", "Jihočeský", "Kroměříž"])
def test_central_european_words_do_not_pass_for_cp1252(tmp_path, town):
    (tmp_path / "t.csv").write_text(f"n,town\n1,{town}\n2,Brno\n", encoding="cp1250")
    with pytest.raises(ValueError, match="encoding"):
        list(Table(tmp_path / "t.csv"))


def test_western_words_still_do(tmp_path):
    words = ["£bn", "Income¹", "m³", "¿Qué?", "sœur", "Tromsø", "España", "Città", "Mýrdalur", "Škoda"]
    pd.DataFrame({"n": range(10), "word": words}).to_csv(tmp_path / "t.csv", index=False, encoding="cp1252")
    assert next(iter(Table(tmp_path / "t.csv"))).word.tolist() == words
