"""A Dask DataFrame gets the z and the checks of the same rows in memory."""

import pickle
import warnings
from dataclasses import replace

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

from lagopt_fair import (
    FairClassifier,
    FairEncoder,
    FileRefusedError,
    LimitNotMetError,
    LimitWarning,
    TableWarning,
    audit,
)


@pytest.fixture(scope="module")
def forms(fits, population):
    table = population(600, 0).drop(columns="hired")[["id", "sex", "height", "job"]].astype({"job": object})
    moved = FairEncoder("sex", {"leakage": 0.2}, form="table", id_column="id", random_state=0).fit(table)
    return {**fits, "table": moved}


def split(table, *edges):
    """As from several files: each partition's index starts at 0."""
    parts = [table[a:b].reset_index(drop=True) for a, b in zip((0, *edges), (*edges, None), strict=True)]
    return dd.from_map(lambda number: parts[number], range(len(parts)), meta=table[:0])


def assert_as_in_memory(encoder, table, anew, folder):
    frame = split(table, 1, 100, 100)
    z = encoder.transform(frame)
    assert (type(z), z.npartitions) == (dd.DataFrame, 4)
    expected = pd.DataFrame(encoder.transform(table), columns=encoder.get_feature_names_out())
    expected = expected.astype({name: frame.dtypes[name] for name in ["job"] if name in expected})
    z.assign(id=frame["id"]).to_parquet(folder / encoder.form_)
    with pd.option_context("mode.string_storage", "pyarrow"):  # As in Dask. pandas 2 has another default.
        computed = pd.read_parquet(folder / encoder.form_)
    pd.testing.assert_frame_equal(
        computed.reset_index(drop=True), expected.assign(id=table["id"]), check_exact=True
    )
    assert z.dtypes.equals(expected.dtypes)

    records = []
    for name, rows in (("memory", table), ("dask", frame)):
        own = anew(encoder, f"{encoder.form_}-{name}")
        with pytest.warns(LimitWarning, match="shuffled"):
            assert own.write_release(rows, folder / "z.csv", pseudonyms=True) == len(table)
        records.append(replace(own.records()[0], date="", table="", table_sha256=""))
    assert records[0] == records[1]  # With the hash of the file, and every check's figure.
    assert records[0].checks


@pytest.fixture(scope="module")
def by_sex(population):
    """No partition's own order tells of the groups, but that of the whole does."""
    table = population(400, 1).groupby("sex").head(100)
    return table.sort_values("sex", kind="stable", ignore_index=True)


def test_two_worker_processes_give_the_z_and_the_file_of_every_form(forms, by_sex, anew, tmp_path):
    with (
        dask.config.set({"temporary-directory": str(tmp_path)}),
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster),
        pytest.MonkeyPatch.context() as patch,
    ):
        for encoder in forms.values():
            assert_as_in_memory(encoder, by_sex, anew, tmp_path)

        levels, frame = anew(forms["levels"]), split(by_sex.sample(frac=1, random_state=0), 80)
        patch.setattr(type(levels.fitted_.form), "apply", lambda *_: pytest.fail("The client encoded."))
        assert levels.write_release(frame, tmp_path / "z.parquet") == 200
        with pytest.raises(ValueError, match=r"In partition 1: .* not fitted on"):
            levels.write_release(split(by_sex.replace("M", "X"), 100), tmp_path / "bad.csv")
        assert not (tmp_path / "bad.csv").exists()


def test_the_local_scheduler_gives_the_same(forms, by_sex, anew, tmp_path):
    assert_as_in_memory(forms["gaussian"], by_sex, anew, tmp_path)
    assert not list(tmp_path.rglob("*.pickle"))


def test_transform_computes_nothing_and_keeps_the_index(levels, population):
    table = population(100, 1).set_axis(range(500, 600))
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("It was computed.")):
        z = levels.transform(dd.from_pandas(table, npartitions=3))
    assert z.loc[550:560].compute()["z0"].tolist() == levels.transform(table.loc[550:560])[:, 0].tolist()


def test_a_leak_of_the_whole_is_refused_though_each_partition_has_one_group(levels, population, skewed, out):
    table = skewed(population(3000, 1)).sort_values("sex")
    with pytest.raises(FileRefusedError, match="From z"):
        levels.write_release(split(table, (table.sex == "F").sum()), out)
    assert not out.exists()
    assert levels.records() == []


def test_the_ledger_knows_people_from_a_file_that_was_written_from_memory(levels, population, a_year_on, out):
    table = population(3000, 1)
    levels.write_release(table, out)
    later = split(a_year_on(table), 1000)
    with pytest.raises(FileRefusedError, match="the earlier files"):
        levels.write_release(later, out)
    levels.write_release(later, out, keep_earlier=True)
    assert [each.new for each in levels.records()] == [3000, 0]


def test_a_row_id_that_repeats_in_another_partition_is_found(levels, population, out):
    table = population(50, 1).assign(visit=1)
    with pytest.raises(ValueError, match="does not tell rows apart"):
        levels.write_release(split(pd.concat([table, table]), 50), out, row_id="visit")


def test_the_label_is_a_column_by_its_name(fit, population, out):
    encoder, table = fit({"odds_gap": 0.3}), population(600, 1).rename(columns={"hired": "taken"})
    encoder.write_release(split(table, 200), out, y="taken")
    encoder.write_release(table, out, y=table["taken"], recipient="another")
    assert encoder.records()[0].checks[0].value == encoder.records("another")[0].checks[0].value


def test_drift_is_that_of_the_whole_table(levels, population, out):
    table = population(300, 1).sort_values("score")
    with warnings.catch_warnings(action="ignore", category=LimitWarning):
        levels.write_release(split(table, 50), out)
        with pytest.warns(TableWarning, match="'height' is much lower"):
            levels.write_release(split(table.assign(height=1.7), 10, 290), out, recipient="another")


def test_a_classifier_decides_lazily_with_no_id(population):
    table = population(3000, 0).drop(columns="id")
    classifier = FairClassifier("sex", {"parity_gap": 0.3}, random_state=0).fit(table, table.pop("hired"))
    frame = split(table.drop(columns="sex"), 0, 1000)
    assert classifier.predict(frame).compute().tolist() == classifier.predict(table).tolist()
    shares = classifier.predict_proba(frame).compute()
    assert list(shares) == ["no", "yes"]
    np.testing.assert_array_equal(shares, classifier.predict_proba(table))


def test_what_cannot_be_done_is_refused(levels, fit, population, out):
    table = population(100, 1)
    frame, no_id = split(table, 50), fit(id_column=None)
    missed = pickle.loads(pickle.dumps(levels))
    missed.verdict_ = {name: replace(each, met=False) for name, each in levels.verdict_.items()}
    for call in (lambda: missed.transform(frame), lambda: missed.write_release(frame, out)):
        with pytest.raises(LimitNotMetError):
            call()
    refusals = [
        ("has no id", lambda: no_id.transform(frame)),
        ("has no id", lambda: no_id.write_release(frame, out, row_id="id")),
        ("no column 'id'", lambda: levels.transform(frame.drop(columns="id"))),
        ("its own columns", lambda: levels.transform(frame, sensitive_features=table["sex"])),
        ("its own columns", lambda: levels.write_release(frame, out, y=frame["hired"])),
        ("has no rows", lambda: levels.write_release(frame[frame["id"] < 0], out)),
        (
            "is a folder",
            lambda: (out.with_stem("d").mkdir(), levels.write_release(frame, out.with_stem("d"))),
        ),
        (
            "cannot be computed",
            lambda: levels.write_release(dd.from_map(pd.read_csv, [out], meta=table), out),
        ),
        ("X is a Dask", lambda: FairEncoder("sex").fit(frame)),
        ("X is a Dask", lambda: levels.score(frame)),
        ("X is a Dask", lambda: levels.transform(frame.to_dask_array())),
        ("y is a Dask", lambda: FairClassifier("sex").fit(table, frame["hired"])),
        ("z is a Dask", lambda: levels.inverse_transform(levels.transform(frame))),
        ("z is a Dask", lambda: audit(levels.transform(frame), table["sex"])),
    ]
    for message, call in refusals:
        with pytest.raises(ValueError, match=message):
            call()
    assert not out.exists()
    assert levels.records() == []
