"""Rows that are plainly not of the fitted population are released with a warning."""

import numpy as np
import pandas as pd
import pytest

from lagopt import DescentAscent
from lagopt_fair import FairEncoder, Table, TableWarning


@pytest.fixture(scope="module")
def table(make_people):
    people = make_people(600)[0]
    return people.assign(
        joined=pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(600) % 300, "D"),
        bonus=people.score.where(people.graduate),
    )


@pytest.fixture(scope="module")
def encoder(table):
    solver = DescentAscent(steps=50, repairs=0)
    return FairEncoder("sex", {"rate": 50}, solver=solver, random_state=0).fit(table)


@pytest.mark.parametrize(
    ("column", "change", "message"),
    [
        ("height", lambda cm: cm / 100, "'height' is much lower"),
        ("score", lambda score: score + 3, "'score' is much higher"),
        ("joined", lambda day: day + pd.Timedelta(days=365), "'joined' is much later"),
        ("height", lambda cm: cm.where(cm > 180), "'height' is mostly missing"),
        ("bonus", lambda bonus: bonus * np.nan, "'bonus' is empty"),
    ],
)
def test_a_changed_column_is_named(encoder, table, tmp_path, column, change, message):
    later = table.assign(**{column: change(table[column])})
    with pytest.warns(TableWarning, match=message):
        assert len(encoder.transform(later)) == len(later)
    with pytest.warns(TableWarning, match=message):
        encoder.write_release(later, tmp_path / "z.csv")


def test_small_batches_and_sorted_parts_raise_no_alarm(encoder, table, tmp_path):
    for start in range(0, 600, 20):
        assert len(encoder.transform(table.sample(frac=1, random_state=0)[start : start + 20])) == 20
    for part, rows in table.groupby(pd.qcut(table.score, 6, labels=False)):
        rows.to_parquet(tmp_path / f"{part}.parquet", index=False)
    assert len(encoder.transform(Table(tmp_path))) == 600
