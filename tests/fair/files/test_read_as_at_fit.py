"""The fit's `missing` and `drop_rows` hold for a later table, however it is held."""

import numpy as np
import pandas as pd
import pytest

from lagopt_fair import FairEncoder, ReadOptions, Table


def coded(table):
    """With a marker for some scores, people who did not consent, and some with no label."""
    return table.assign(
        score=table.score.mask(table.id % 5 == 0, -999),
        consent=np.where(table.id % 4 == 0, "no", "yes"),
        hired=table.hired.mask(table.id % 7 == 0),
    )


@pytest.fixture(scope="module")
def fitted(population, tmp_path_factory):
    coded(population(2500, 0)).to_csv(path := tmp_path_factory.mktemp("fit") / "t.csv", index=False)
    options = ReadOptions(missing=["-999"], drop_rows=[("consent", "no"), ("hired", "")])
    encoder = FairEncoder("sex", {"parity_gap": 0.3}, objective="label", id_column="id", random_state=0)
    return encoder.fit(Table(path, options), "hired")


@pytest.mark.parametrize("held", ["pandas", "apart", "dask"])
def test_a_table_in_memory_is_released_as_its_file_is(fitted, anew, population, out, tmp_path, held):
    encoder, table = anew(fitted), coded(population(300, 1)).set_axis(np.arange(300)[::-1] + 5)
    table.to_csv(tmp_path / "t.csv", index=False)
    encoder.write_release(Table(tmp_path / "t.csv"), out)
    expected, X, apart = pd.read_csv(out), table, {}
    if held == "apart":
        X, apart = table.drop(columns=["sex", "hired"]), {"sensitive_features": table.sex, "y": table.hired}
    elif held == "dask":
        X = pytest.importorskip("dask.dataframe").from_pandas(table, npartitions=3, sort=False)
    encoder.write_release(X, out, **apart)
    pd.testing.assert_frame_equal(pd.read_csv(out), expected)
    assert set(expected.id) == set(table.id[(table.consent == "yes") & table.hired.notna()])


def test_transform_knows_the_markers_and_keeps_every_row(fitted, population):
    table = coded(population(300, 1))
    z = fitted.transform(table)
    assert (len(z), table.score.min()) == (300, -999)
    np.testing.assert_array_equal(z, fitted.transform(table.replace(-999, np.nan)))


def test_consent_that_is_coded_in_another_way_is_refused(fitted, anew, population, out):
    table = coded(population(300, 1)).replace({"consent": {"no": "withdrawn"}})
    with pytest.raises(ValueError, match="'no' in 'consent' are to be left out"):
        anew(fitted).write_release(table, out)
