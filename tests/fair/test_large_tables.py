"""Tables past the sample's size. The sizes are turned down, so that a few thousand rows count as large."""

import gzip

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest

from lagopt import DescentAscent
from lagopt_fair import FairEncoder, LimitWarning, ParityGap, ReadOptions, Table, TableWarning, write_report
from lagopt_fair._problem.config import Config
from lagopt_fair._problem.reading import read_sample

ROWS, SAMPLE = 6000, 1500


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    monkeypatch.setattr("lagopt_fair._table.sample.MOST_ROWS", SAMPLE)
    monkeypatch.setattr("lagopt_fair._table.ranges.ROWS_A_RANGE", 1000)
    monkeypatch.setattr("lagopt_fair._table.size.CHUNK_ROWS", 700)


@pytest.fixture(scope="module")
def people(make_people):
    """Sorted by group, with a third group of 12 rows at the very end."""
    table, hired = make_people(ROWS)
    table = table.assign(hired=hired, id=[f"{number:05}" for number in range(ROWS)])
    table = table.sort_values("sex", kind="stable", ignore_index=True)
    table.loc[ROWS - 12 :, "sex"] = "X"
    return table


def brief(limits=None, **params):
    params = {"id_column": "id", "n_components": 2, "random_state": 0, **params}
    return FairEncoder("sex", limits or {"rate": 50}, solver=DescentAscent(steps=40, repairs=0), **params)


def as_parquet(people, folder):
    people.to_parquet(folder / "all.parquet")
    return folder / "all.parquet"


def as_partitions(people, folder):
    people.to_parquet(folder / "table", partition_cols=["sex"])
    (folder / "table" / "_SUCCESS").touch()
    return folder / "table"


def as_csv_files(people, folder):
    (folder / "table").mkdir()
    people[:2110].to_csv(folder / "table/a.csv", index=False)
    people[:0].to_csv(folder / "table/b.csv", index=False)
    people.iloc[2110:, ::-1].to_csv(folder / "table/c.csv.gz", index=False)
    return folder / "table"


@pytest.fixture(scope="module")
def z_in_memory(people):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lagopt_fair._table.sample.MOST_ROWS", SAMPLE)
        return brief().fit_transform(people.drop(columns="hired"), people.hired)


@pytest.mark.parametrize("write", [as_parquet, as_partitions, as_csv_files])
def test_any_layout_on_disk_gives_the_release_of_the_frame_in_memory(people, z_in_memory, tmp_path, write):
    table = Table(write(people, tmp_path))
    assert max(map(len, table)) < 900
    encoder = brief().fit(table, "hired")
    for name in ("z.parquet", "z.csv.gz"):
        with pytest.warns(LimitWarning, match="the rows were shuffled"):
            assert encoder.write_release(table, tmp_path / name) == ROWS
    release = pd.read_parquet(tmp_path / "z.parquet")
    assert abs(pd.Index(people.id).get_indexer(release.id)[:1000].mean() - ROWS / 2) < 200
    np.testing.assert_array_equal(release.set_index("id").loc[people.id], z_in_memory)
    assert gzip.decompress((tmp_path / "z.csv.gz").read_bytes()).count(b"\n") == 1 + ROWS


def test_the_sample_is_even_over_sorted_files_keeps_persons_whole_and_misses_no_group(people, tmp_path):
    twice = pd.concat([people, people[:2000]], ignore_index=True)
    read = read_sample(Config(sensitive="sex", id_column="id"), Table(as_parquet(twice, tmp_path)), "hired")
    sample = read.kept.frame
    assert SAMPLE - 1 <= len(sample) <= SAMPLE
    assert (sample.sex == "F").mean() == pytest.approx((twice.sex == "F").mean(), abs=0.05)
    assert len(sample) == twice.id.isin(sample.id).sum()
    assert (sample.sex == "X").sum() < 10 <= (read.known_sensitive().sex == "X").sum()


def test_with_no_id_a_row_keeps_its_position_across_chunks(people, tmp_path):
    X = people.drop(columns="id")
    encoder = brief(id_column=None).fit(X)
    np.testing.assert_array_equal(encoder.transform(Table(as_parquet(X, tmp_path))), encoder.transform(X))


@pytest.mark.filterwarnings("ignore:Some persons have several rows")
@pytest.mark.parametrize(("repeats", "sealed"), [(0, ROWS - 12 - 0.7 * SAMPLE), (3000, 0.3 * SAMPLE)])
def test_rows_outside_the_sample_are_sealed_unless_persons_repeat(
    people, tmp_path, monkeypatch, repeats, sealed
):
    table = pd.concat([people[:-12], people[:repeats]], ignore_index=True)
    seen, certified, audit, certificate = [], [], ParityGap.audit, ParityGap.certificate

    def persons(*parts):
        return np.concatenate([output.rows.person for part in parts for output in part])

    def watched_audit(gap, held_out, training):
        seen.append(persons(held_out, training))
        return audit(gap, held_out, training)

    def watched_certificate(gap, outputs, most_rows=None):
        certified.append(persons(outputs))
        return certificate(gap, outputs, most_rows)

    monkeypatch.setattr(ParityGap, "audit", watched_audit)
    monkeypatch.setattr(ParityGap, "certificate", watched_certificate)
    brief({"parity_gap": 0.9}).fit(Table(as_parquet(table, tmp_path)), "hired")
    assert len(certified[0]) == pytest.approx(sealed, abs=40)
    assert not np.isin(certified[0], np.concatenate(seen)).any()


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("height", "tall", "should hold numbers"),
        ("sex", None, "'sex' is missing in 1 of"),
        ("sex", "Q", r"fewer: 'sex=Q \(1\)'"),
        ("hired", None, "'hired' is missing in 1 of"),
        ("id", None, "Among rows 4,901 to 5,600: .* first in row 101"),
    ],
)
def test_one_bad_cell_anywhere_stops_the_fit_before_training(
    people, tmp_path, monkeypatch, column, value, message
):
    monkeypatch.setattr("lagopt.Run.solve", lambda run: pytest.fail("training began"))
    spoilt = people.astype({column: object})
    spoilt.loc[5000, column] = value
    spoilt.to_csv(tmp_path / "table.csv", index=False)
    with pytest.raises(ValueError, match=message):
        brief(objective="label").fit(Table(tmp_path / "table.csv"), "hired")


def test_a_bad_row_late_in_the_table_leaves_the_earlier_release_whole(people, tmp_path):
    encoder, out = brief().fit(people), tmp_path / "z.csv"
    out.write_text("earlier")
    late = people.assign(sex=people.sex.mask(people.index == 5500, "Q"))
    with pytest.raises(ValueError, match=r"Among rows 4,901 to 5,600: .* holds 'Q'"):
        encoder.write_release(Table(as_parquet(late, tmp_path)), out)
    assert out.read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["all.parquet", "z.csv"]


def test_the_report_says_that_a_sample_was_used_and_long_stages_show_a_bar(people, tmp_path, capsys):
    table = Table(as_parquet(people.sample(frac=1, random_state=0), tmp_path))
    encoder = brief(progress=True).fit(table, "hired")
    write_report(encoder, table, "hired", tmp_path / "report.html")
    encoder.write_release(table, tmp_path / "z.csv")
    assert "1,500 of the table's 6,000 rows" in (tmp_path / "report.html").read_text()
    shown = capsys.readouterr().err
    assert all(stage in shown for stage in ("reading", "checking", "solving", "encoding"))


@pytest.mark.parametrize("joined", [True, False])
def test_an_audit_matches_the_sampled_rows_of_both_files(command, people, tmp_path, joined):
    people = people[:-12]
    z = people[["id", "height"]].rename(columns={"height": "z0"})
    (z.sample(frac=1, random_state=0) if joined else z[["z0"]]).to_csv(tmp_path / "z.csv", index=False)
    options = ["--sensitive", "sex", "--limit", "parity_gap=0.5", *(["--id", "id"] * joined)]
    arguments = ["audit", str(tmp_path / "z.csv"), str(as_partitions(people, tmp_path)), *options]
    result = command(*arguments)
    assert "of the 5,988 rows were drawn" in result.stdout
    assert "parity_gap (exceeded)" in result.stderr


def test_a_group_outside_the_audits_sample_is_audited_too(command, people, tmp_path):
    z = np.random.default_rng(0).normal(size=ROWS) + 50 * (people.sex == "X")
    people[["id"]].assign(z0=z).to_csv(tmp_path / "z.csv", index=False)
    options = ["--sensitive", "sex", "--id", "id", "--limit", "parity_gap=0.3"]
    arguments = ["audit", str(tmp_path / "z.csv"), str(as_parquet(people, tmp_path)), *options]
    assert "parity_gap (exceeded)" in command(*arguments).stderr
    assert command(*arguments, "--drop-rows", "sex=X").exit_code == 0


def test_files_are_read_in_the_order_of_their_numbers_and_no_id_is_made_up(tmp_path):
    whole = pyarrow.Table.from_pandas(
        pd.DataFrame({"a": range(12)}, index=pd.RangeIndex(100, 112, name="id"))
    )
    for number in range(12):
        pyarrow.parquet.write_table(whole.slice(number, 1), tmp_path / f"part-{number}.parquet")
    assert pd.concat(Table(tmp_path)).to_dict("list") == {"a": list(range(12))}
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(ValueError, match="keeps old and deleted rows"):
        list(Table(tmp_path))


def test_rows_are_dropped_by_truth_in_any_spelling_and_by_an_id_as_written(tmp_path):
    (tmp_path / "a.csv").write_text("id,consent\n007,true\n7,true\n8,false\n")
    (tmp_path / "b.csv").write_text("id,consent\nx9,0\nx10,1\n")
    options = ReadOptions(drop_rows=[("consent", "false"), ("id", "007")])
    assert pd.concat(Table(tmp_path, options, ["id"])).id.tolist() == ["7", "x10"]


def test_a_folder_with_a_stranger_or_other_columns_is_refused(people, tmp_path):
    folder = as_csv_files(people, tmp_path)
    people.drop(columns="job").to_csv(folder / "d.csv", index=False)
    with pytest.raises(ValueError, match=r"d\.csv differs from the folder's first file in the column 'job'"):
        list(Table(folder))
    (folder / "notes.docx").touch()
    with pytest.raises(ValueError, match=r"notes\.docx is neither Parquet nor CSV"):
        list(Table(folder))


def test_rows_are_dropped_by_any_spelling_of_a_value_and_a_value_that_no_row_has_is_named(people, tmp_path):
    table = Table(as_parquet(people, tmp_path), ReadOptions(drop_rows=[("SEX", " x"), ("job", "pilot")]))
    with pytest.warns(TableWarning, match="No row of .* has 'pilot' in 'job'"):
        assert sum(map(len, table)) == ROWS - 12


def test_a_file_of_too_many_columns_is_refused_from_its_first_lines(tmp_path):
    line = ",".join(["1"] * 2001)
    header = ",".join(f"c{index}" for index in range(2001))
    (tmp_path / "wide.csv").write_text("\n".join([header, *[line] * 300, '"never read']))
    with pytest.raises(ValueError, match="2,001 columns, and the limit is 2,000"):
        list(Table(tmp_path / "wide.csv"))
