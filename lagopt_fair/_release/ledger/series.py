"""The files that one recipient has been given by one encoder. docs/formats.md has the layout."""

import base64
import binascii
import dataclasses
import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.compute
import pyarrow.parquet
from numpy.typing import NDArray

from lagopt.files import add_folder

from ..._forms import aes
from ..._table.ids import id_texts
from ..record import FileRecord

GIVEN, RECORD, RECORD_PAGE, PSEUDONYMS = "given.parquet", "record.json", "record.html", "pseudonyms.csv"
_FORMAT = 1
_ROWS_A_GROUP = 16_384
_PSEUDONYM_DIGITS = 24


def fingerprint(key: bytes) -> str:
    """The name of an encoder's series, so that encoders which share a folder do not share their files."""
    return aes.subkey(key, "name").hex()[:8]


class Series:
    """One numbered entry for each file, as the folder stood when this was made. An entry never changes.

    Attributes:
        entries: Their folders, the earliest first.
    """

    def __init__(self, ledger: Path, key: bytes, recipient: str | None) -> None:
        name = (
            "" if recipient is None else " ".join(unicodedata.normalize("NFKC", recipient).casefold().split())
        )
        if recipient is not None and not name:
            raise ValueError("The recipient's name is empty. Give a name, or leave the option out.")
        self._key = aes.subkey(key, f"recipient {name}")
        readable = re.sub("[^a-z0-9]+", "-", name)[:40].strip("-")
        own = [readable, fingerprint(self._key)] if name else []
        self.folder = ledger / "-".join([fingerprint(key), *filter(None, own)])
        self.entries = entries_in(self.folder)

    def records(self) -> list[FileRecord]:
        return [read_record(entry) for entry in self.entries]

    def hashed(self, ids: NDArray[Any], purpose: str) -> NDArray[np.uint64]:
        """SipHash of each text, under a key for this series and purpose."""
        key = base64.b85encode(aes.subkey(self._key, purpose)).decode()[:16]
        return pd.util.hash_array(ids.astype(object, copy=False), hash_key=key, categorize=False)

    def pseudonyms(self, ids: NDArray[Any], purpose: str) -> "pd.Series[Any]":
        """The letter keeps a spreadsheet from taking one for a number."""
        digests = aes.digests(aes.subkey(self._key, f"pseudonym of a {purpose}"), id_texts(ids))
        digits = np.frombuffer(binascii.hexlify(digests.tobytes()), np.uint8).reshape(len(ids), -1)
        texts = np.insert(digits[:, :_PSEUDONYM_DIGITS], 0, ord("p"), axis=1).view(
            f"S{_PSEUDONYM_DIGITS + 1}"
        )
        return pd.Series(
            pyarrow.array(texts.ravel()).cast(pyarrow.string()), dtype=pd.ArrowDtype(pyarrow.string())
        )

    def hashed_contents(self, hashes: NDArray[np.uint64]) -> NDArray[np.uint64]:
        """Plain hashes of rows could be matched with guesses of their cells."""
        blocks = np.column_stack([hashes, np.zeros_like(hashes)])
        return aes.encrypted(aes.subkey(self._key, "content"), blocks)[:, 0]

    def masked(self, rows: pd.DataFrame) -> pd.DataFrame:
        """With each group and class hidden under a keyed hash of the person, or else revealed again."""
        blocks = np.zeros((len(rows), 2), np.uint64)
        blocks[:, 0] = rows["person"]
        mask = aes.encrypted(aes.subkey(self._key, "mask"), blocks)[:, 0]
        return rows.assign(
            group=rows["group"] ^ mask.astype(np.int16),
            label=rows["label"] ^ (mask >> np.uint64(16)).astype(np.int16),
        )

    def n_rows(self) -> int:
        with self._reading():
            return sum(pyarrow.parquet.read_metadata(entry / GIVEN).num_rows for entry in self.entries)

    def given(self, first: int, last: int) -> list[pd.DataFrame]:
        """For each entry, its masked rows of the persons from `first` to `last`."""
        person = pyarrow.compute.field("person")
        low, high = (pyarrow.scalar(each, pyarrow.uint64()) for each in (first, last))
        with self._reading():
            return [
                pyarrow.parquet.read_table(
                    entry / GIVEN, filters=(person >= low) & (person <= high), page_checksum_verification=True
                ).to_pandas()
                for entry in self.entries
            ]

    def contents(self, entries: list[Path], last: int) -> pd.DataFrame:
        """Of some entries with no ids, the `person` and `content` of the rows whose hash is up to `last`."""
        row = pyarrow.compute.field("row")
        wanted = (row > pyarrow.scalar(0, pyarrow.uint64())) & (row <= pyarrow.scalar(last, pyarrow.uint64()))
        with self._reading():
            tables = [
                pyarrow.parquet.read_table(entry / GIVEN, columns=["person", "row"], filters=wanted)
                for entry in entries
            ]
        frame: pd.DataFrame = pyarrow.concat_tables(tables).to_pandas()
        return frame.rename(columns={"row": "content"})

    def add(self, entry: Path) -> Path | None:
        """Move a finished entry in. None if another command has added one meanwhile."""
        self.folder.parent.mkdir(mode=0o700, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        place = self.folder / entry_name(len(self.entries) + 1)
        return place if add_folder(entry, place) else None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pyarrow.ArrowException) as error:
            raise _damaged(self.folder, error) from error


@contextmanager
def writing_given(entry: Path, series: Series, empty: pd.DataFrame) -> Iterator[Any]:
    """Gives a function that takes rows like `empty`, in the order of their persons."""
    schema = pyarrow.Schema.from_pandas(empty, preserve_index=False).remove_metadata()
    # Hashes and noise do not compress.
    compression = {
        name: "none" if name == "person" or kind == "float32" else "snappy"
        for name, kind in empty.dtypes.items()
    }
    with pyarrow.parquet.ParquetWriter(
        entry / GIVEN,
        schema,
        use_dictionary=False,
        compression=compression,
        write_statistics=["person"],
        write_page_checksum=True,
    ) as file:
        yield lambda rows: file.write_table(
            pyarrow.Table.from_pandas(series.masked(rows), schema, nthreads=1), _ROWS_A_GROUP
        )


def write_record(entry: Path, record: FileRecord) -> None:
    content = {"lagopt_record": _FORMAT, **dataclasses.asdict(record)}
    (entry / RECORD).write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def read_record(entry: Path) -> FileRecord:
    try:
        stored = json.loads((entry / RECORD).read_bytes())
        if stored.pop("lagopt_record") <= _FORMAT:
            return FileRecord.from_json(stored)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise _damaged(entry, error) from error
    raise ValueError(f"{entry} is from a newer lagopt. Upgrade lagopt.")


def entries_in(folder: Path) -> list[Path]:
    names = {entry.name for entry in folder.glob("[0-9]*") if entry.name.isdecimal()}
    entries = [folder / entry_name(number) for number in range(1, len(names) + 1)]
    if missing := [entry.name for entry in entries if entry.name not in names]:
        raise _damaged(folder, f"its entry {missing[0]} is missing")
    return entries


def entry_name(number: int) -> str:
    return f"{number:04}"


def _damaged(folder: Path, cause: object) -> ValueError:
    return ValueError(
        f"The ledger {folder} cannot be read ({cause}), so no file can be judged with the earlier ones. "
        "Restore it from a copy."
    )
