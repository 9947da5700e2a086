"""The rows of a Parquet file, a chunk at a time."""

import base64
import binascii
import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet

from .frame import DECLARED_CATEGORIES, with_exact_integers, without_views
from .opening import File, seekable
from .size import CHUNK_BYTES, chunk_rows, rechunked

PARQUET_SUFFIXES = (".parquet", ".pq")
_BATCH_ROWS = 2_048  # A repeated long text is stored once, so only the rows themselves show their size.


def is_parquet(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in PARQUET_SUFFIXES


def parquet_chunks(path: File) -> Iterator[pd.DataFrame]:
    try:
        # With a buffer, even a file of one huge row group is read piece by piece.
        with seekable(path) as source:
            file = pyarrow.parquet.ParquetFile(
                source, buffer_size=2**18, pre_buffer=False, page_checksum_verification=True
            )
            schema, start = file.schema_arrow, 0
            if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
                raise ValueError(f"{path} has more than one column named {repeated[0]!r}. Rename one.")
            size = chunk_rows(len(schema), path, _values_a_row(file.metadata))
            declared = _dictionaries(file.metadata.metadata or {})
            batches = file.iter_batches(min(size, _batch_rows(file.metadata)), use_threads=False)
            for table in rechunked((pyarrow.Table.from_batches([batch]) for batch in batches), size):
                chunk = without_views(with_exact_integers(table.to_pandas(use_threads=False), table))
                chunk = _with_named_index(chunk, schema, start, file.metadata.num_rows)
                chunk.attrs[DECLARED_CATEGORIES] = declared
                yield chunk
                start += len(chunk)
    except (pyarrow.ArrowException, UnicodeError, json.JSONDecodeError, binascii.Error) as error:
        raise ValueError(f"{path} is not a readable Parquet file ({error}). Export it again.") from error


def _batch_rows(metadata: pyarrow.parquet.FileMetaData) -> int:
    stored = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
    return int(min(_BATCH_ROWS, 1 + CHUNK_BYTES * metadata.num_rows // max(stored, 1)))


def _values_a_row(metadata: pyarrow.parquet.FileMetaData) -> int:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    values = sum(group.column(index).num_values for group in groups for index in range(group.num_columns))
    return int(values // max(metadata.num_rows, 1))


def _dictionaries(metadata: Mapping[bytes, bytes]) -> list[str]:
    """The unordered ones. pyarrow reads one of numbers as plain numbers, so only this schema tells."""
    if (written := metadata.get(b"ARROW:schema")) is None:
        return []
    fields = pyarrow.ipc.read_schema(pyarrow.py_buffer(base64.b64decode(written)))
    return [it.name for it in fields if pyarrow.types.is_dictionary(it.type) and not it.type.ordered]


def _with_named_index(chunk: pd.DataFrame, schema: pyarrow.Schema, start: int, rows: int) -> pd.DataFrame:
    """A named index, often the id, is a column to anyone who does not use pandas."""
    for stored in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(stored, dict):  # A range, which is kept as its ends alone.
            # A partition or slice of a table repeats the whole one's range, which is not its own.
            is_own = len(range(stored["start"], stored["stop"], stored["step"])) == rows
            places = stored["start"] + stored["step"] * np.arange(start, start + len(chunk))
            chunk.index = pd.Index(places, name=stored["name"] if is_own else None)
    named = [name for name in chunk.index.names if name is not None and name not in chunk.columns]
    return (chunk.reset_index(named) if named else chunk).reset_index(drop=True)
