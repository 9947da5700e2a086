"""With no id, other people never get the same noise, and the same large table always does."""

import multiprocessing
import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch

from lagopt import DescentAscent
from lagopt_fair import Encoder, FairEncoder, Table, methods

COLUMNS = ["sex", "job", "graduate"]  # Eight different rows in all.
BRIEFLY = DescentAscent(lr=2e-2, steps=60, repairs=0)


@pytest.fixture(scope="module")
def people(make_people):
    return make_people(20_000)[0][COLUMNS]


@pytest.fixture(scope="module")
def encoder(people):
    return FairEncoder("sex", {"rate": 50}, n_components=4, solver=BRIEFLY, random_state=0).fit(people[:600])


def repeats(*samples):
    """How many rows have the z of an earlier one."""
    z = np.concatenate(samples)
    return len(z) - len(Counter(map(bytes, z)))


def changed(before, after):
    return np.flatnonzero((before != after[: len(before)]).any(1))


@pytest.mark.parametrize("size", [1, 2, 10, 100, 1000])
@pytest.mark.parametrize("order", ["as they come", "sorted", "constant"])
def test_batches_of_other_people_share_no_noise(encoder, people, size, order):
    if order == "constant":
        people = people.iloc[np.zeros(len(people), dtype=int)]
    batches = [people[start : start + size] for start in range(0, 20 * size, size)]
    if order == "sorted":
        batches = [batch.sort_values(COLUMNS) for batch in batches]
    assert repeats(*map(encoder.transform, batches)) == 0


def test_copies_of_an_encoder_share_no_noise(encoder, people, tmp_path):
    path = tmp_path / "encoder.safetensors"
    encoder.save(path)
    copies = [FairEncoder.load(path) for _ in "ab"] + [pickle.loads(pickle.dumps(encoder)) for _ in "ab"]
    assert repeats(*(each.transform(people[:3]) for each in copies)) == 0
    for each in copies:
        np.testing.assert_array_equal(each.transform(people[:500]), encoder.transform(people[:500]))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_workers_share_no_noise(encoder, people):
    with multiprocessing.get_context("fork").Pool(2, torch.set_num_threads, (1,), maxtasksperchild=1) as pool:
        assert repeats(*pool.map_async(encoder.transform, [people[:3]] * 3, chunksize=1).get(60)) == 0


@pytest.mark.parametrize(("rows", "repeated"), [(3, 0), (500, 500)])
def test_the_command_repeats_only_a_large_table(command, encoder, people, tmp_path, rows, repeated):
    (tmp_path / "fit").mkdir()
    encoder.save(tmp_path / "fit/encoder.safetensors")
    people[:rows].to_csv(tmp_path / "rows.csv", index=False)
    for name in "ab":
        paths = [tmp_path / "fit", tmp_path / "rows.csv", "--out", tmp_path / f"{name}.csv"]
        assert command("transform", *paths, "--recipient", name).exit_code == 0
    assert repeats(*(pd.read_csv(tmp_path / f"{name}.csv").to_numpy() for name in "ab")) == repeated


@pytest.mark.parametrize("shared", [5, 40, 500])
def test_a_shared_head_does_not_carry_over_to_different_tails(encoder, people, shared):
    tails = [people[start : start + 300].copy() for start in range(1000, 9000, 1000)]
    for tail, first in zip(tails, people.drop_duplicates().to_numpy(), strict=True):
        tail.iloc[0] = first  # Where even this row is equal, the table may have grown by the same person.
    z = [encoder.transform(pd.concat([people[:shared], tail]))[shared:] for tail in tails]
    assert repeats(*z) == 0


def test_the_same_rows_further_down_get_other_noise(encoder, people):
    assert repeats(encoder.transform(people[:500]), encoder.transform(people[1:500])) == 0


def test_a_table_that_grew_keeps_its_z(encoder, people):
    for rows in (100, 101, 5000):
        assert not len(changed(encoder.transform(people[:rows]), encoder.transform(people[:6000])))


@pytest.mark.parametrize("row", [0, 3000])
def test_a_corrected_cell_changes_only_the_rows_near_it(encoder, people, row):
    table = people[:6000]
    corrected = table.assign(graduate=table.graduate ^ (table.index == row))
    rows = changed(encoder.transform(table), encoder.transform(corrected))
    assert rows[0] == row
    assert rows[-1] < row + 100


@pytest.mark.parametrize("by", [[], ["sex"], COLUMNS])
def test_a_large_table_gets_the_same_z_in_any_chunks(encoder, people, tmp_path, monkeypatch, by):
    table = people[:3000].sort_values(by)
    table.to_parquet(tmp_path / "table.parquet", index=False)
    z = encoder.transform(table)
    assert repeats(z) == 0
    monkeypatch.setattr("lagopt_fair._table.size.CHUNK_ROWS", 47)
    np.testing.assert_array_equal(encoder.transform(Table(tmp_path / "table.parquet")), z)
    monkeypatch.setattr("lagopt_fair._table.chunks._ROWS_IN_MEMORY_A_CHUNK", 700)
    np.testing.assert_array_equal(encoder.transform(table), z)


def test_a_score_of_a_few_rows_is_repeatable(encoder, people):
    assert encoder.score(people[:2]) == encoder.score(people[:2])


def test_an_earlier_method_shares_no_noise_either(people):
    method = methods.Method(Encoder, "reconstruction", [])
    fitted = method.fit(people[:300], sensitive="sex", n_components=4, solver=BRIEFLY, random_state=0)
    assert repeats(*(fitted.transform(people[:2]) for _ in range(5))) == 0
    steps = fitted.transform(people[:300]).astype(float) * 2**14
    np.testing.assert_array_equal(steps, steps.round())
