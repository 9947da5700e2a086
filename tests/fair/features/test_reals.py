"""Lists of numbers, and hundreds of float columns, are standardised and not binned."""

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest
import torch
from scipy.stats import norm

from lagopt_fair import Encoder, Table, Task
from lagopt_fair._features.likelihood import Columns
from lagopt_fair._features.reals import MISSING, MOST_STEPS, STEPS_A_DEVIATION
from lagopt_fair._features.schema import Schema
from lagopt_fair._table import sample, size
from lagopt_fair._table.chunks import Chunks
from lagopt_fair._table.source import source_of

VECTORS = np.random.default_rng(0).normal(5, 3, size=(300, 100)).astype(np.float32)
WIDE = pd.DataFrame(VECTORS).add_prefix("e")


def lists(cells):
    return pd.DataFrame({"e": pd.Series(list(cells), dtype=object)})


def reals_of(frame):
    return Schema.learn(frame).encode(frame).reals


def test_the_codes_are_the_standardised_values():
    scores = (VECTORS - VECTORS.mean(0)) / VECTORS.std(0)
    np.testing.assert_allclose(reals_of(lists(VECTORS)) / STEPS_A_DEVIATION, scores, rtol=0.03, atol=0.03)


def test_every_way_to_hold_them_gives_the_same_codes(tmp_path):
    expected = reals_of(lists(VECTORS))
    frames = [lists(VECTORS.tolist()), WIDE, WIDE.astype(float), WIDE.astype(str)]
    for kind in (pyarrow.list_(pyarrow.float64()), pyarrow.list_(pyarrow.float32(), 100)):
        table = pyarrow.table({"e": pyarrow.array(VECTORS.tolist(), kind)})
        pyarrow.parquet.write_table(table, tmp_path / "e.parquet")
        frames += [table.to_pandas(types_mapper=pd.ArrowDtype), *Table(tmp_path / "e.parquet")]
    WIDE.to_csv(tmp_path / "e.csv", index=False)
    for frame in [*frames, *Table(tmp_path / "e.csv")]:
        np.testing.assert_array_equal(reals_of(frame), expected)


def test_fewer_floats_whole_numbers_and_stated_numbers_are_binned():
    assert Schema.learn(WIDE.iloc[:, 1:].assign(town=["a", "b", "c"] * 100)).n_reals == 0
    assert Schema.learn(WIDE.round()).n_reals == 0
    schema = Schema.learn(WIDE.assign(age=np.arange(300) % 50, pay=WIDE.e0), {"pay": "number"})
    assert (schema.n_reals, len(schema.bin_shares)) == (100, 2)


def test_without_embeddings_floats_are_binned_and_lists_refused():
    assert len(Schema.learn(WIDE, embeddings=False).bin_shares) == 100
    with pytest.raises(ValueError, match="'e' holds lists"):
        Schema.learn(lists(VECTORS), embeddings=False)


def test_missing_and_infinite_entries():
    frame = lists([None, [], [np.nan, None], [np.inf, -np.inf], [np.nan, 5.0], *VECTORS[:, :2]])
    codes = Schema.learn(frame).encode(frame)
    assert codes.flags[:6, 0].tolist() == [1, 1, 1, 0, 0, 0]
    assert codes.reals[:4].tolist() == [[MISSING, MISSING]] * 3 + [[MOST_STEPS, -MOST_STEPS]]
    assert codes.reals[4, 0] == MISSING != codes.reals[4, 1]


def test_one_wild_value_does_not_flatten_the_others():
    codes = reals_of(lists([[1e30], *VECTORS[:, :1]]))
    assert codes[1:].std() == pytest.approx(STEPS_A_DEVIATION, rel=0.05)


def test_a_place_that_never_varied_is_ignored():
    schema = Schema.learn(lists([[0.0, 1.0], [0.0, 3.0]]))
    assert schema.encode(lists([[np.inf, 3.0]])).reals.tolist() == [[0, STEPS_A_DEVIATION]]


@pytest.mark.parametrize(
    ("cell", "found"),
    [
        ([1.0], "a list of 1"),
        ([1.0, 2.0, 3.0], "a list of 3"),
        ("[1.0, 2.0]", "a cell of type str"),
        (["a", "b"], "a list of something else"),
        ([[1.0], [2.0]], "a list of something else"),
    ],
)
def test_a_cell_that_is_no_such_list_is_refused(cell, found):
    with pytest.raises(ValueError, match=f"'e' should hold lists of 2 numbers, but has {found}"):
        Schema.learn(lists([[0.5, 1.5], cell]))


def test_too_long_a_list_is_refused():
    with pytest.raises(ValueError, match=r"8,193 numbers a row.*8,192"):
        Schema.learn(lists(np.eye(2, 8_193)))


def test_the_likelihood_is_gaussian_and_skips_missing_entries():
    frame = lists([[0.0, np.nan], [2.0, 2.0], [0.0, 6.0], [2.0, np.nan]]).assign(u="a")
    frame = pd.concat([frame, frame.assign(u="b")] * 3)
    task = Task.learn(frame, ["u"])
    losses = Columns(task.schema).losses(torch.tensor([[1.0, 0.0]] * 24), task.rows(frame))
    assert losses.tolist() == pytest.approx([-norm.logpdf([2, 0]).mean(), -norm.logpdf(1) / 2])


def test_the_encoder_is_the_same_with_and_without_gradients():
    frame = lists(VECTORS).assign(age=np.arange(300) % 50, u=["a", "b"] * 150)
    task = Task.learn(frame, ["u"])
    encoder, rows = Encoder(task), task.rows(frame)
    trained = encoder.law(rows)
    with torch.no_grad():
        torch.testing.assert_close(encoder.law(rows), trained)


def test_a_list_counts_by_its_length_in_chunks_and_in_the_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(size, "_CHUNK_CELLS", 10_000)
    monkeypatch.setattr(sample, "MOST_CELLS", 15_000)
    monkeypatch.setattr(sample, "FEWEST_ROWS", 10)
    lists(VECTORS).to_parquet(tmp_path / "e.parquet")
    assert [len(chunk) for chunk in Table(tmp_path / "e.parquet")] == [100] * 3
    assert len(sample.TableSample.of(Chunks(Table(tmp_path / "e.parquet"))).kept) == 150


def test_the_hash_of_a_table_covers_every_entry_of_a_long_array():
    one, other = np.zeros((2, 1, 2_000))
    other[0, 1_000] = 1
    assert source_of(Chunks(lists(one))) != source_of(Chunks(lists(other)))
