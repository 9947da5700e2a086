"""Only a sample leaves the encoder, and no two releases can be averaged or subtracted."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from lagopt import DescentAscent
from lagopt_fair import FairEncoder, TableWarning


def fit(table, **params):
    solver = DescentAscent(steps=100, repairs=0)
    return FairEncoder(
        "sex", {"rate": 50}, n_components=4, solver=solver, **{"random_state": 0, **params}
    ).fit(table)


def noise_of(encoder, table):
    fitted = encoder.fitted_
    with torch.no_grad():
        mean, log_std = fitted.form.model.law(fitted.task.rows(table))
    return (encoder.transform(table) - mean.numpy()) / log_std.exp().numpy()


@pytest.fixture(scope="module")
def table(make_people):
    return make_people(1200)[0].assign(id=[f"{number:04}" for number in range(1200)])


@pytest.fixture(scope="module")
def by_id(table):
    return fit(table, id_column="id")


def test_a_row_keeps_its_z_wherever_it_stands_and_whatever_is_beside_it(by_id, table):
    z, order = by_id.transform(table), np.random.default_rng(0).permutation(len(table))
    np.testing.assert_array_equal(by_id.transform(table.iloc[order]), z[order])
    np.testing.assert_array_equal(by_id.transform(table.iloc[[700], ::-1]), z[[700]])


def test_equal_rows_of_different_people_get_independent_standard_noise(by_id, table):
    twins = pd.concat([table.iloc[[0]]] * 3000).assign(id=range(3000))
    by_position = fit(table.drop(columns="id"))
    with pytest.warns(TableWarning, match="unlike the training rows"):
        noises = noise_of(by_id, twins), noise_of(by_position, twins)
    for noise in noises:
        assert stats.kstest(noise.ravel(), "norm").pvalue > 0.001
        assert np.abs(np.corrcoef(np.c_[noise[1:], noise[:-1]].T) - np.eye(8)).max() < 0.07


@pytest.mark.parametrize("column", ["graduate", "sex"])
def test_a_row_that_changed_gets_new_noise(by_id, table, column):
    changed = table.assign(**{column: table[column].map({True: False, False: True, "F": "M", "M": "F"})})
    assert abs(np.corrcoef(noise_of(by_id, table).ravel(), noise_of(by_id, changed).ravel())[0, 1]) < 0.05


def test_the_seed_alone_does_not_give_the_noise(by_id, table):
    one_cell_apart = table.assign(graduate=table.graduate ^ (table.index == 5))
    other = fit(one_cell_apart, id_column="id")
    assert abs(np.corrcoef(noise_of(by_id, table).ravel(), noise_of(other, table).ravel())[0, 1]) < 0.05


@pytest.mark.parametrize("gain", [1.0, 1e5])
def test_z_lies_on_the_grid_in_memory_and_in_every_file(by_id, table, tmp_path, gain):
    encoder = copy.deepcopy(by_id)
    encoder.fitted_.form.model.encoder.gain *= gain
    z = encoder.transform(table)
    assert z.dtype == np.float32
    np.testing.assert_array_equal(z.astype(float) * 2**14 % 1, 0)
    assert gain == 1 or np.abs(z).max() > 2**14
    for name in ("z.csv", "z.parquet"):
        encoder.write_release(table, tmp_path / name)
    for file in (
        pd.read_csv(tmp_path / "z.csv", dtype=object),
        pd.read_parquet(tmp_path / "z.parquet"),
    ):
        np.testing.assert_array_equal(file.drop(columns="id").astype(float), z.astype(float))


def test_a_zero_has_no_sign(by_id, table):
    encoder = copy.deepcopy(by_id)
    last = encoder.fitted_.form.model.encoder.network[-1]
    with torch.no_grad():
        last.weight.zero_()
        last.bias.copy_(torch.tensor([0.0, -100.0]).repeat_interleave(4))
    z = encoder.transform(table)
    assert (z == 0).sum() > 50
    assert not np.signbit(z[z == 0]).any()


def test_autocast_changes_neither_z_nor_the_score(by_id, table):
    z, score = by_id.transform(table), by_id.score(table)
    with torch.autocast("cpu"):
        np.testing.assert_array_equal(by_id.transform(table), z)
        assert by_id.score(table) == score


def test_the_default_dtype_does_not_change_z(by_id, table, tmp_path):
    z = by_id.transform(table)
    by_id.save(tmp_path / "encoder.safetensors")
    torch.set_default_dtype(torch.float64)
    try:
        found = [
            each.transform(table) for each in (by_id, FairEncoder.load(tmp_path / "encoder.safetensors"))
        ]
    finally:
        torch.set_default_dtype(torch.float32)
    for each in found:
        np.testing.assert_array_equal(each, z, strict=True)


def test_a_stored_encoder_gives_the_same_bits_and_verdict(by_id, table, tmp_path):
    by_id.save(tmp_path / "encoder.safetensors")
    loaded = FairEncoder.load(tmp_path / "encoder.safetensors")
    np.testing.assert_array_equal(loaded.transform(table), by_id.transform(table))
    assert loaded.score(table) == by_id.score(table)
    assert loaded.verdict_ == by_id.verdict_
    pd.testing.assert_frame_equal(loaded.history_, by_id.history_)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-100], "cut short"),
        (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "altered or damaged"),
        (lambda data: data.replace(b'limit\\": 50.0', b'limit\\": 10.0'), "altered or damaged"),
        (lambda data: data.replace(b'"lagopt_encoder":"2"', b'"lagopt_encoder":"9"'), "has format 9"),
        (lambda data: b"id,z0\n", "not a stored encoder"),
    ],
)
def test_a_cut_altered_or_newer_file_is_refused(by_id, tmp_path, damage, message):
    path = tmp_path / "encoder.safetensors"
    by_id.save(path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        FairEncoder.load(path)


def test_a_stored_network_of_ones_own_is_asked_for(table, tmp_path):
    encoder, path = fit(table, id_column="id", network=torch.nn.Linear), tmp_path / "own.safetensors"
    encoder.save(path)
    with pytest.raises(ValueError, match="network of your own"):
        FairEncoder.load(path)
    np.testing.assert_array_equal(
        FairEncoder.load(path, network=torch.nn.Linear).transform(table), encoder.transform(table)
    )
