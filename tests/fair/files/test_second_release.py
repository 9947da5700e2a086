"""A recipient's earlier files are never forgotten, and with no id their rows get no second z."""

import pickle
import shutil

import numpy as np
import pandas as pd
import pytest

from lagopt import DescentAscent
from lagopt_fair import FairEncoder


def brief(table):
    solver = DescentAscent(lr=2e-2, steps=60, repairs=0)
    return FairEncoder("sex", {"rate": 20}, n_components=2, solver=solver, random_state=0).fit(table)


@pytest.fixture(scope="module")
def rows(make_people):
    return lambda count, seed: make_people(count, seed)[0]


@pytest.fixture(scope="module")
def fitted(rows):
    return brief(rows(2000, 0))


@pytest.fixture
def no_id(fitted, anew):
    return anew(fitted)


@pytest.mark.parametrize(
    "again",
    [
        lambda first, _: first.sample(frac=1, random_state=0),
        lambda first, _: first[1:],
        lambda first, _: first[500:530],
        lambda first, others: pd.concat([others, first[:700]]),
    ],
    ids=["shuffled", "a row deleted", "a few", "among others"],
)
def test_rows_in_other_places_are_refused(no_id, rows, out, again):
    no_id.write_release(first := rows(1500, 1), out)
    had, later = out.read_bytes(), again(first, rows(1500, 2))
    with pytest.raises(ValueError, match="rows of an earlier file"):
        no_id.write_release(later, out)
    assert (out.read_bytes(), len(no_id.records())) == (had, 1)
    assert no_id.write_release(later, out, recipient="another") == len(later)


def test_other_people_and_a_table_that_has_grown_pass(no_id, rows, out):
    first, others = rows(1500, 1), rows(6000, 2)
    for table in (first, first, pd.concat([first, rows(300, 3)]), others[others.graduate], rows(10, 4)):
        assert no_id.write_release(table, out) == len(table)


def test_equal_rows_of_other_people_pass(rows, out):
    columns = ["sex", "region", "job", "graduate"]
    encoder = brief(rows(500, 0)[columns])
    assert [encoder.write_release(rows(200, seed)[columns], out) for seed in range(3)] == [200] * 3


def test_a_short_table_is_not_released_twice(no_id, rows, out):
    no_id.write_release(rows(5, 1), out)
    with pytest.raises(ValueError, match="equals an earlier one"):
        no_id.write_release(rows(5, 1), out)


def test_noise_follows_the_row_id(no_id, rows, out):
    table, files = rows(300, 1).assign(key=np.random.default_rng(0).permutation(300)), []
    for each in (table, table.sample(frac=1, random_state=0)):
        no_id.write_release(each, out, row_id="key")
        files.append(pd.read_csv(out).set_index("key").sort_index())
    pd.testing.assert_frame_equal(*files)


def test_a_row_id_does_not_give_earlier_rows_a_second_z(no_id, rows, out):
    no_id.write_release(table := rows(300, 1), out)
    with pytest.raises(ValueError, match="rows of an earlier file"):
        no_id.write_release(table.assign(key=np.arange(300) + 1000), out, row_id="key")


def test_an_encoder_that_was_moved_without_its_ledger_releases_nothing(no_id, rows, out, tmp_path):
    no_id.write_release(rows(50, 1), out, recipient="firm")
    (saved := tmp_path / "saved").mkdir()
    (moved := tmp_path / "moved").mkdir()
    no_id.save(saved / "encoder")
    FairEncoder.load(shutil.copy(saved / "encoder", moved)).save(moved / "again")
    encoder = pickle.loads(pickle.dumps(FairEncoder.load(moved / "again")))
    with pytest.raises(ValueError, match="Put the ledger back"):
        encoder.write_release(rows(50, 2), out, recipient="Firm")
    encoder.write_release(rows(50, 2), out, recipient="Firm", ledger=saved / "lagopt-ledger")
    assert len(encoder.records("firm")) == 2


def test_a_fits_folder_needs_its_ledger(command, rows, out, tmp_path):
    table, folder = tmp_path / "t.csv", tmp_path / "fit"
    rows(300, 1).to_csv(table, index=False)
    rows(1500, 0).assign(hired=lambda it: it.score > 0).to_csv(tmp_path / "fit.csv", index=False)
    options = "--sensitive sex --label hired --objective label --limit parity_gap=0.3 --seed 0"
    assert command("fit", tmp_path / "fit.csv", *options.split(), "--out", folder).exit_code == 0
    shutil.rmtree(folder / "lagopt-ledger")
    refused = command("transform", folder, table, "--out", out)
    assert (refused.exit_code, "Put the ledger back" in refused.stderr, out.exists()) == (2, True, False)
    assert command("transform", folder, table, "--recipient", "new", "--out", out).exit_code == 0
