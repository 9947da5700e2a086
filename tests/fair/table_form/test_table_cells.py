"""The same rows, columns and types: in Python, in a stored encoder, and in files."""

import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow
import pytest

from lagopt_fair import FairEncoder, FileRefusedError, TableWarning
from lagopt_fair._features.schema import Schema
from lagopt_fair._forms.table.cells import OwnType

ROWS = 4_000


def staff(rows, seed=0):
    generator = np.random.default_rng(seed)
    male = generator.random(rows) < 0.5

    def leaning(low, high):
        return generator.random(rows) < np.where(male, high, low)

    def days():
        return pd.Timestamp("2001-01-01") + pd.to_timedelta(
            generator.integers(3_000, size=rows) + 500 * male, "D"
        )

    return pd.DataFrame(
        {
            "person": [f"p{each}" for each in generator.permutation(rows) + seed * rows],
            "sex": np.where(male, "M", "F"),
            "age": generator.integers(20, 60, rows) + 4 * male,
            "group": pd.Categorical(np.where(leaning(0.3, 0.6), "low", "high"), ["low", "mid", "high"], True),
            "label": np.where(leaning(0.1, 0.3), " ?", generator.choice([" Sales", "=1+1", " Art"], rows)),
            "weight": generator.normal(70 + 8 * male, 9).round(1).astype(np.float32),
            "children": pd.array(
                np.where(leaning(0.1, 0.3), None, generator.integers(4, size=rows)), "Int64"
            ),
            "is_member": leaning(0.3, 0.5),
            "hired": days(),
            "born": days().strftime("%d/%m/%Y"),
            "fee": [
                Decimal(int(each)).scaleb(-2) for each in generator.integers(900, size=rows) + 200 * male
            ],
            "country": "NZ",
            "notes": [f"spoke to them about case {each}" for each in range(rows)],
        },
        index=generator.permutation(rows),
    )


@pytest.fixture(scope="module")
def table():
    return staff(ROWS)


@pytest.fixture(scope="module")
def encoder(fit, table):
    with pytest.warns(TableWarning, match="'notes'"):
        return fit(table, {"leakage": 0.05}, id_column="person")


@pytest.fixture
def loaded(encoder, tmp_path):
    encoder.save(tmp_path / "encoder.safetensors")
    return FairEncoder.load(tmp_path / "encoder.safetensors")


def test_the_rows_columns_and_types_are_the_tables_own(encoder, table, unchanged):
    release, expected = encoder.transform(table), table.drop(columns=["person", "sex", "notes"])
    assert release.index.equals(table.index)
    assert release.dtypes.to_dict() == expected.dtypes.to_dict()
    assert list(release.columns) == list(expected.columns) == list(encoder.get_feature_names_out())
    shares = unchanged(release, table).drop("country")
    assert shares.max() < 1
    assert shares.mean() > 0.6
    for name in ("group", "label", "children", "is_member", "country", "age"):
        assert set(release[name].dropna()) <= set(table[name].dropna())
    assert release.hired.between(table.hired.min(), table.hired.max()).all()
    assert (release.hired.dt.normalize() == release.hired).all()
    assert release.born.str.fullmatch(r"\d\d/\d\d/\d{4}").all()
    assert release.weight.astype(str).str.fullmatch(r"\d+\.\d").all()
    assert {each.as_tuple().exponent for each in release.fee} == {-2}


def test_a_row_is_moved_alike_alone_in_any_order_and_after_loading(encoder, loaded, table):
    release = encoder.transform(table)
    pd.testing.assert_frame_equal(loaded.transform(table), release)
    pd.testing.assert_frame_equal(encoder.transform(table[::-1]), release[::-1])
    pd.testing.assert_frame_equal(encoder.transform(table[7:8]), release[7:8])


@pytest.mark.parametrize(
    "cells",
    [
        pd.Series([1, 2, 3, 2], dtype="category"),
        pd.Series(
            ["a", "b", None, "c"], dtype=pd.ArrowDtype(pyarrow.dictionary(pyarrow.int8(), pyarrow.string()))
        ),
        pd.Series(["a", "b", None, "c"], dtype=pd.ArrowDtype(pyarrow.string())),
        pd.Series(
            map(Decimal, ["1.50", "2.25", "3.00", "9.10"]), dtype=pd.ArrowDtype(pyarrow.decimal128(6, 2))
        ),
        pd.Series(pd.date_range("2020-03-01", periods=4, freq="13h", tz="Asia/Tokyo")),
        pd.Series([f"2022-03-0{day}T00:59:13+02:00" for day in range(1, 5)]),
        pd.Series([True, False, None, True], dtype="boolean"),
    ],
    ids=lambda cells: str(cells.dtype),
)
def test_a_stored_type_writes_back_the_cells_that_it_read(cells):
    column = Schema.learn(pd.DataFrame({"x": (cells := pd.concat([cells] * 9, ignore_index=True))})).columns[
        0
    ]
    own_type = OwnType.load(column, *OwnType.learn(column, cells).store())
    pd.testing.assert_series_equal(
        own_type.write(*own_type.read(cells), as_text=False), cells, check_names=False
    )


@pytest.mark.parametrize(
    ("name", "cell"), [("label", "Midwife"), ("age", None), ("is_member", None), ("country", "AU")]
)
def test_a_later_tables_new_values_do_not_tell_the_group(loaded, table, name, cell):
    later = staff(1_000, seed=1)
    is_new = (later.sex == "F") & (np.arange(len(later)) < 800)
    released = loaded.transform(later.assign(**{name: later[name].astype(object).mask(is_new, cell)}))[name]
    assert set(released) <= set(table[name])
    commonest = released == released.mode()[0]
    assert commonest[is_new].mean() == pytest.approx(commonest[~is_new].mean(), abs=0.12)


def test_a_constant_that_has_changed_is_reported(encoder):
    with pytest.warns(TableWarning, match="'country' had one value or none in the fit"):
        assert set(encoder.transform(staff(10, seed=1).assign(country="AU")).country) == {"NZ"}


def test_new_values_stay_only_in_fixed_and_open_ended_columns(fit):
    draw = np.random.default_rng(0).integers
    codes, parts = draw(5, size=1_500), draw(100, size=(2, 1_500))
    table = pd.DataFrame({"sex": draw(2, size=1_500), "code": [f"c{it}" for it in codes], "year": 2023})
    table = table.assign(title=[f"t{it // 2}" for it in codes], a=parts[0], b=parts[1], total=parts.sum(0))
    table["town"] = [f"t{it % 300 if it % 3 else it % 4}" for it in draw(10_000, size=1_500) ** 2 // 7]
    table.loc[:60, "town"] = [f"hamlet {it}" for it in range(61)]
    encoder = fit(table, {"leakage": 0.3}, fixed=["year"])
    release = encoder.transform(table[:19].assign(year=2024, town="new", title="midwife", total=np.nan))
    assert (set(release.year), release.town.mode()[0]) == ({2024}, "new")
    assert set(release.title) <= set(table.title)
    assert (release.total == release.a + release.b).all()


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_file_has_what_transform_gives(loaded, table, tmp_path, suffix):
    loaded.write_release(table, path := tmp_path / f"out.{suffix}")
    expected = loaded.transform(table).reset_index(drop=True)
    if suffix == "parquet":
        written = pd.read_parquet(path)
        pd.testing.assert_frame_equal(
            written.drop(columns="person"), expected, check_dtype=False, check_categorical=False
        )
    else:
        written = pd.read_csv(path, dtype=str, keep_default_na=False)
        assert set(written.children) == {"", "0", "1", "2", "3"}
        assert set(written.label) == {" ?", " Sales", "'=1+1", " Art"}
        assert written.weight.tolist() == expected.weight.astype(str).tolist()
    assert list(written.columns) == [name for name in table.columns if name not in ("sex", "notes")]
    assert written.person.tolist() == table.person.tolist()


def test_a_later_file_is_judged_and_can_keep_the_earlier_cells(loaded, table, tmp_path):
    loaded.write_release(table, tmp_path / "first.csv")
    older = table.assign(age=table.age + (np.arange(ROWS) < 50))
    loaded.write_release(older, tmp_path / "second.csv", keep_earlier=True)
    assert (tmp_path / "second.csv").read_text() == (tmp_path / "first.csv").read_text()
    assert 30 < loaded.records()[-1].changed <= 50

    others = staff(ROWS, seed=1)
    with pytest.raises(FileRefusedError, match="z itself"):
        loaded.write_release(others.assign(is_member=others.sex == "M"), tmp_path / "third.csv")
    assert not (tmp_path / "third.csv").exists()


def test_the_command_releases_a_table_and_reports_what_moved(command, make_people, tmp_path):
    people = make_people(3_000)[0].rename_axis("person").reset_index()
    people.to_csv(path := tmp_path / "people.csv", index=False)
    options = "--sensitive sex --id person --form table --limit parity_gap=0.3 --fix score --weight job=2"
    result = command("fit", path, *options.split(), "--seed", 0, "--out", out := tmp_path / "out")
    assert result.exit_code == 0, result.output
    assert "not anonymisation" in result.output

    release, verdict = pd.read_csv(out / "release.csv"), json.loads((out / "verdict.json").read_text())
    assert release.dtypes.equals(people.drop(columns="sex").dtypes)
    assert release.score.equals(people.score)
    assert verdict["limits"]["parity_gap"]["kind"] == "audited"
    assert verdict["changed"]["job"] == pytest.approx((release.job != people.job).mean(), abs=0.03)
    report = (out / "report.html").read_text(encoding="utf-8")
    assert "not anonymisation: most cells are real" in report
    assert f"{verdict['changed']['job']:.1%}" in report
    assert "audited and not certified" in report

    assert command("transform", out, path, "--out", tmp_path / "again.csv").exit_code == 0
    assert (tmp_path / "again.csv").read_text() == (out / "release.csv").read_text()
