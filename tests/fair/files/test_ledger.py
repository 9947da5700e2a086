"""What a recipient can read from all their files together."""

import copy
import errno
import io
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lagopt_fair import FairEncoder, FileRefusedError, LimitWarning


def people_in(record):
    return record.new, record.unchanged, record.changed


def z_by_id(path):
    return pd.read_csv(path).set_index("id")


@pytest.fixture(params=[250_000, 700])
def in_ranges(request, monkeypatch):
    monkeypatch.setattr("lagopt_fair._table.ranges.ROWS_A_RANGE", request.param)


@pytest.mark.usefixtures("in_ranges")
def test_people_are_counted_as_new_unchanged_and_changed(encoder, population, out):
    first = population(1500, 1)
    encoder.write_release(first, out)
    some = first[:1000].assign(score=first.score.mask(first.index < 60, -first.score)[:1000])
    changed = (encoder.transform(some) != encoder.transform(first[:1000])).any(1).sum()
    encoder.write_release(pd.concat([some, population(300, 2)]).sample(frac=1, random_state=0), out)
    assert changed > 20
    assert list(map(people_in, encoder.records())) == [(1500, 0, 0), (300, 1000 - changed, changed)]


@pytest.mark.usefixtures("in_ranges")
def test_files_that_leak_only_together_are_refused_unless_people_keep_their_z(
    encoder, population, a_year_on, out
):
    first = population(8000, 1)
    second = pd.concat([a_year_on(first), population(200, 2)]).sample(frac=1, random_state=0)
    encoder.write_release(first, out)
    had = z_by_id(out)
    with pytest.raises(FileRefusedError, match="keep_earlier=True") as raised:
        encoder.write_release(second, out)
    assert raised.value.leaking == ["the earlier files"]

    encoder.write_release(second, out, keep_earlier=True)
    file, is_new = z_by_id(out), ~second.id.isin(first.id)
    assert file.index.tolist() == second.id.tolist()
    pd.testing.assert_frame_equal(file.loc[had.index], had)
    np.testing.assert_allclose(file[is_new.to_numpy()], encoder.transform(second[is_new]), atol=1e-9)

    encoder.write_release(second, out, recipient="Another  Firm")
    assert list(map(people_in, encoder.records("another firm"))) == [(8200, 0, 0)]


def test_with_no_id_files_are_joined_by_position(fit, population, a_year_on, out):
    encoder, first = fit(id_column=None), population(4000, 1)
    encoder.write_release(first, out)
    with pytest.raises(FileRefusedError, match="same positions"):
        encoder.write_release(a_year_on(first), out)
    assert encoder.write_release(population(4000, 2), out) == 4000
    with pytest.raises(ValueError, match="keep_earlier=True needs an id"):
        encoder.write_release(first, out, keep_earlier=True)


def test_each_of_a_persons_rows_keeps_its_own_earlier_z(encoder, population, out):
    visits = population(300, 1).assign(visit=np.arange(300), id=np.arange(300) // 2)
    visits["sex"] = visits.groupby("id").sex.transform("first")
    encoder.write_release(visits, out, row_id="visit")
    had = out.read_text()
    encoder.write_release(visits.assign(score=-visits.score), out, row_id="visit", keep_earlier=True)
    assert out.read_text() == had
    one_changed = visits.assign(score=visits.score.mask(visits.visit % 2 == 1, 3.0))
    encoder.write_release(one_changed, out, keep_earlier=True)
    if encoder.form_ == "gaussian":
        assert z_by_id(out).z0.tolist() == pd.read_csv(io.StringIO(had)).z0.tolist()


@pytest.mark.parametrize("id_column", ["id", None])
def test_small_files_add_up(fit, population, skewed, out, id_column):
    levels = fit(id_column=id_column)
    levels.write_release(population(4000, 1), out)
    others = skewed(population(3000, 2))

    def one_after_another():
        for start in range(0, len(others), 16):
            levels.write_release(others[start : start + 16], out)

    with pytest.raises(FileRefusedError, match="later files leak when taken together"):
        one_after_another()


def test_the_ledger_holds_no_id_and_no_group(levels, population, out, tmp_path):
    table = population(500, 1)
    levels.write_release(table.assign(id="person" + table.id.astype(str)), out)
    ledger = tmp_path / "own" / "lagopt-ledger"
    assert ledger.stat().st_mode & 0o077 == 0
    assert not any(b"person1" in path.read_bytes() for path in ledger.rglob("*.*"))
    (given,) = map(pd.read_parquet, ledger.rglob("*.parquet"))
    assert given.group.nunique() > 450


def test_an_unsaved_encoders_ledger_follows_its_copies_and_its_file(fit, population, out, tmp_path):
    encoder, table = fit(), population(100, 1)
    copy.deepcopy(encoder).write_release(table, out)
    unpickled = pickle.loads(pickle.dumps(encoder))
    with pytest.raises(ValueError, match="came out of a pickle"):
        unpickled.write_release(table, out)
    unpickled.write_release(table, out, ledger=tmp_path / "lasting")
    assert list(map(people_in, unpickled.records())) == [(100, 0, 0), (0, 100, 0)]

    for _ in range(2):
        encoder.save(tmp_path / "encoder")
        encoder.write_release(table, out)
    assert len(FairEncoder.load(tmp_path / "encoder").records()) == 3


def test_two_encoders_in_one_folder_have_their_own_files(fits, population, out, tmp_path):
    for name, each in fits.items():
        pickle.loads(pickle.dumps(each)).save(tmp_path / name)
        FairEncoder.load(tmp_path / name).write_release(population(50, 1), out)
    assert [len(FairEncoder.load(tmp_path / name).records()) for name in fits] == [1, 1]


def test_a_file_that_is_overtaken_is_judged_again(levels, population, a_year_on, tmp_path, monkeypatch):
    first, usual = population(4000, 1), Path.rename

    def overtaken(*paths):
        monkeypatch.setattr(Path, "rename", usual)
        levels.write_release(first, tmp_path / "first.csv")
        return usual(*paths)

    monkeypatch.setattr(Path, "rename", overtaken)
    with pytest.raises(FileRefusedError, match="the earlier files"):
        levels.write_release(a_year_on(first), tmp_path / "second.csv")
    assert [each.file for each in levels.records()] == ["first.csv"]
    assert not (tmp_path / "second.csv").exists()


@pytest.mark.parametrize("step", ["write_text", "rename", "replace"])
def test_a_full_disk_never_leaves_a_file_that_the_ledger_lacks(levels, population, out, monkeypatch, step):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, step, full)
        with pytest.raises(ValueError, match="No space left"):
            levels.write_release(population(50, 1), out)
    assert not out.exists()
    assert levels.write_release(population(50, 1), out) == 50


@pytest.mark.parametrize("damaged", ["given.parquet", "record.json", "."])
def test_a_damaged_ledger_stops_the_release(levels, population, out, tmp_path, damaged):
    for seed in (1, 2):
        levels.write_release(population(50, seed), out)
    (entry,) = tmp_path.rglob("0001")
    shutil.rmtree(entry) if damaged == "." else (entry / damaged).write_bytes(b"cut")
    with pytest.raises(ValueError, match="cannot be read"):
        levels.write_release(population(50, 3), tmp_path / "next.csv")
    assert not (tmp_path / "next.csv").exists()


def test_which_of_the_known_people_are_in_a_file_is_judged(encoder, population, out):
    table = population(3000, 1)
    encoder.write_release(table, out)
    with pytest.raises(FileRefusedError) as raised:
        encoder.write_release(table[table.job == "builder"], out)
    assert raised.value.leaking == ["who is in the file"]
    assert encoder.write_release(table[table.region == "north"], out)


def test_rows_with_keys_cannot_be_joined_to_earlier_ones_with_none(fit, population, out):
    encoder, table = fit(id_column=None), population(100, 1)
    encoder.write_release(table, out)
    with pytest.warns(LimitWarning, match="shuffled"):
        encoder.write_release(table, out, row_id="id")
    with pytest.raises(ValueError, match="earlier files have row ids"):
        encoder.write_release(table, out)
