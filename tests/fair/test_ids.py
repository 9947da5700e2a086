"""One person is one id, whatever type a file stores it in."""

import shutil
from decimal import Decimal
from hashlib import sha256
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from lagopt_fair import FairEncoder, ReadOptions, Table

STORED = Path(__file__).parent / "stored"

NUMBERS = [0, 7, 80, 900, 12_345, 16_777_215]
LONG = [10**37 + number for number in NUMBERS]
WORDS = ["007", "7", "a", "A", "é", "7.10"]
FRACTIONS = ["0.1", "2.1", "2.01", "20", "-3.5", "100.25"]
DIGESTS = [sha256(bytes([number])).digest() for number in range(6)]
UUIDS = [UUID(bytes=digest[:16]) for digest in DIGESTS]

# The ids in a CSV file, and in Arrow.
CASES = {
    "int32": (NUMBERS, pa.array(NUMBERS, pa.int32())),
    "float32": (NUMBERS, pa.array(NUMBERS, pa.float32())),
    "float32 fractions": (FRACTIONS, pa.array(map(float, FRACTIONS), pa.float32())),
    "decimal": (NUMBERS, pa.array(map(Decimal, NUMBERS), pa.decimal128(38, 10))),
    "decimal, exported": (
        [Decimal(f"{number}.{'0' * 10}") for number in NUMBERS],
        pa.array(map(Decimal, NUMBERS), pa.decimal128(12, 2)),
    ),
    "integers, exported by R": (
        ["99999", "1e+05", "100001", "1200000", "1.2e+07", "1e+14"],
        pa.array([99_999, 100_000, 100_001, 1_200_000, 12_000_000, 10**14]),
    ),
    "long decimal": (LONG, pa.array(map(Decimal, LONG), pa.decimal256(50, 4))),
    "decimal fractions": (FRACTIONS, pa.array(map(Decimal, FRACTIONS), pa.decimal128(9, 4))),
    "large_string": (WORDS, pa.array(WORDS, pa.large_string())),
    "binary": (WORDS, pa.array(WORDS, pa.binary())),
    "padded binary": (WORDS, pa.array([word.encode().ljust(16) for word in WORDS], pa.binary(16))),
    "uuid": (UUIDS, pa.array([each.bytes for each in UUIDS], pa.binary(16))),
    "digest": ([digest.hex() for digest in DIGESTS], pa.array(DIGESTS, pa.large_binary())),
    "dictionary": (WORDS, pa.array(WORDS).dictionary_encode()),
    "dictionary of binary": (WORDS, pa.array(WORDS, pa.binary()).dictionary_encode()),
    "dictionary of floats": (FRACTIONS, pa.array(map(float, FRACTIONS), pa.float32()).dictionary_encode()),
}


@pytest.fixture
def encoder(tmp_path_factory):
    """A copy, as its ledger is written beside it."""
    return FairEncoder.load(
        shutil.copy(STORED / "format_1_groups.safetensors", tmp_path_factory.mktemp("own"))
    )


def twins(ids):
    """Equal rows, whose z differs only by the id."""
    row = pd.read_csv(STORED / "rows.csv", nrows=1)
    return row.iloc[[0] * len(ids)].reset_index(drop=True).assign(id=ids)


def as_parquet(ids, path):
    table = pa.Table.from_pandas(twins(range(len(ids))).drop(columns="id")).append_column("id", ids)
    pyarrow.parquet.write_table(table, path)
    return path


def released_ids(encoder, table, folder):
    """The ids of a Parquet release, once those of either format are seen to be the same people's."""
    for name in ("z.csv", "z.parquet"):
        encoder.write_release(table, folder / name)
        release = pd.concat(Table(folder / name, text_columns=["id"]), ignore_index=True)
        np.testing.assert_array_equal(encoder.transform(twins(release.id)), release.drop(columns="id"))
    return pyarrow.parquet.read_table(folder / "z.parquet")["id"].to_pylist()


@pytest.mark.parametrize(
    ("ids", "texts"),
    [
        *((each, ["7", "80"]) for each in ([7, 80], [7.0, 80.0], ["7", " 80"], ["7.0", "80.0"])),
        ([1e15, 2.5], ["1000000000000000", "2.5"]),
    ],
)
def test_an_id_is_the_same_in_every_type(encoder, ids, texts):
    np.testing.assert_array_equal(encoder.transform(twins(ids)), encoder.transform(twins(texts)))


@pytest.mark.parametrize("case", CASES)
def test_every_type_gets_the_z_of_the_csv(encoder, tmp_path, monkeypatch, case):
    written, stored = CASES[case]
    twins(list(map(str, written))).to_csv(tmp_path / "table.csv", index=False)
    z = encoder.transform(Table(tmp_path / "table.csv"))
    assert len(np.unique(z, axis=0)) == len(written)
    for ids in (
        stored.to_pandas(),
        stored.to_pandas().astype("category"),
        pd.arrays.ArrowExtensionArray(stored),
    ):
        np.testing.assert_array_equal(encoder.transform(twins(ids)), z)
    monkeypatch.setattr("lagopt_fair._table.size.CHUNK_ROWS", 2)
    table = Table(as_parquet(stored, tmp_path / "table.parquet"))
    np.testing.assert_array_equal(encoder.transform(table), z)
    assert released_ids(encoder, table, tmp_path) == stored.to_pylist()


@pytest.mark.parametrize(
    ("first", "later", "expected"),
    [
        (pa.array([1], pa.int8()), pa.array([2**40]), [1, 2**40]),
        (pa.array([-1]), pa.array([2**63], pa.uint64()), ["-1", str(2**63)]),
        (pa.array([Decimal("1.25")]), pa.array([Decimal(LONG[0])]), [Decimal("1.25"), LONG[0]]),
        (pa.array([1]), pa.array([2.5]), ["1", "2.5"]),
        (pa.array(["007"]), pa.array([Decimal("7.00")]), ["007", "7"]),
        (pa.array([UUIDS[0].bytes]), pa.array(["a"]), [str(UUIDS[0]), "a"]),
        (
            pa.DictionaryArray.from_arrays(pa.array([0], pa.int8()), ["a"]),
            pa.array(map(str, range(200))).dictionary_encode(),
            ["a", *map(str, range(200))],
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*unlike the training rows")
@pytest.mark.filterwarnings("ignore:The groups have other shares")  # The rows are twins.
def test_the_ids_of_a_later_file_may_have_another_type(encoder, tmp_path, first, later, expected):
    (tmp_path / "table").mkdir()
    as_parquet(first, tmp_path / "table/1.parquet")
    as_parquet(later, tmp_path / "table/2.parquet")
    assert released_ids(encoder, Table(tmp_path / "table"), tmp_path) == expected
    assert sorted(path.name for path in tmp_path.iterdir()) == ["table", "z.csv", "z.parquet"]


@pytest.mark.parametrize(
    "ids",
    [
        [b"\xff", b"ff", b"\\xff", b"\x10", b"10", b" a", b"a ", b"a\0", b"\0a", b"  "],
        ["7.1", "7.10", "07", "7", "7e0", "70.0"],
        ["100000", "1e5", "1e05", "1E+05", "1e+5", "123456", "1.23456e+05", "1e+15", "1000000000000000"],
        [1, "a", b"b", Decimal("2.0"), 3.5],
        [10**30, 10**30 + 1],
        UUIDS,
        ["007", "7", "1e3", "NA", "a", "A", "12345678901234567891"],
    ],
)
def test_different_people_stay_different(encoder, tmp_path, ids):
    table = twins(pd.Series(ids, dtype=object))
    assert len(np.unique(encoder.transform(table), axis=0)) == len(ids)
    assert len(set(released_ids(encoder, table, tmp_path))) == len(ids)


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (pd.Series([1.0, 1e18], dtype="category"), "too long to be exact"),
        (pd.Series(["a", 1e18]), "too long to be exact"),
        (pd.Series(["1", "1.000"]), "one person or two"),
        (pd.Series([1e18]), "too long"),
        (pd.Series([2**24, 2**24 + 1], dtype="float32"), "may have merged"),
        (pd.Series(["a", None, " "]), "empty in 2 of its rows, first in row 2"),
        (pd.Series([b"a", b""]), "is empty"),
        (pd.Series([1, None], dtype="category"), "is empty"),
    ],
)
def test_ids_that_may_have_merged_are_refused(encoder, ids, message):
    with pytest.raises(ValueError, match=message):
        encoder.transform(twins(ids))


@pytest.mark.parametrize("spelling", ["7", "7.00"])
def test_a_decimal_id_can_be_dropped(tmp_path, spelling):
    path = as_parquet(pa.array([Decimal("7.00"), Decimal("8.00")]), tmp_path / "table.parquet")
    assert pd.concat(Table(path, ReadOptions(drop_rows=[("id", spelling)]), ["id"])).id.tolist() == [8]


def test_a_timestamp_keeps_its_time_at_midnight_as_in_a_csv_file_of_timestamps(encoder, tmp_path):
    table = twins(pd.to_datetime(["2020-01-01 00:00", "2020-01-01 09:30"]))
    table.to_csv(tmp_path / "table.csv", index=False)
    np.testing.assert_array_equal(encoder.transform(Table(tmp_path / "table.csv")), encoder.transform(table))
