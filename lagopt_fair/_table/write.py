"""Writing a table file whole or not at all."""

import gzip
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow
import pyarrow.parquet

from lagopt.files import replacing

from .ids import normalise_ids
from .lines import header_of, lines_of
from .parquet import is_parquet

_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def write_table(
    table: pd.DataFrame | Iterable[pd.DataFrame],
    path: str | os.PathLike[str],
    *,
    values: Collection[str] = (),
) -> None:
    """Write a frame or its chunks, without the index, as CSV, TSV (either may end in .gz) or Parquet.

    Args:
        values: The columns that are no ids, and so may be widened from integers to floats.
    """
    path = Path(path)
    separator = separator_for(path)
    chunks = iter([table] if isinstance(table, pd.DataFrame) else table)
    with replacing(path) as partial:
        if separator is None:
            _write_parquet(chunks, partial, values)
        else:
            _write_text(chunks, partial, separator)


def separator_for(path: Path) -> str | None:
    """None for Parquet."""
    separator = _SEPARATORS.get(Path(path.name.lower().removesuffix(".gz")).suffix)
    if separator is None and not is_parquet(path):
        raise ValueError(
            f"The format to write is not clear from the name {path}. End it in .csv or .parquet."
        )
    return separator


def _write_parquet(chunks: Iterator[pd.DataFrame], path: Path, values: Collection[str]) -> None:
    """A file has one schema, but the ids of a later chunk may have a wider type, or another.

    So each stretch of chunks with one schema is written beside `path`, and several are joined afterwards.
    """
    pieces: list[tuple[Path, pyarrow.Schema]] = []
    for schema, tables in groupby(map(as_arrow, chunks), lambda table: table.schema):
        piece = path.with_suffix(f".{len(pieces)}")
        _write_tables(tables, schema, piece)
        pieces.append((piece, schema))
    if len(pieces) == 1:
        piece.replace(path)
        return
    common = common_schema((schema for _, schema in pieces), values)
    _write_tables((table for piece, _ in pieces for table in _read_as(piece, common)), common, path)


def _write_tables(tables: Iterable[pyarrow.Table], schema: pyarrow.Schema, path: Path) -> None:
    # Ids and samples do not repeat, so a dictionary would only cost time.
    with pyarrow.parquet.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for table in tables:
            writer.write_table(table)


def as_arrow(chunk: pd.DataFrame) -> pyarrow.Table:
    return pyarrow.table({str(name): _as_array(column) for name, column in chunk.items()})


def _as_array(column: "pd.Series[Any]") -> pyarrow.Array:
    if not pd.api.types.infer_dtype(column).startswith("mixed"):
        with suppress(pyarrow.ArrowException, OverflowError):  # Numbers that are too long for any type.
            return pyarrow.array(column)
    return _as_text(column)


def _as_text(ids: "pd.Series[Any]") -> pyarrow.Array:
    return pyarrow.array(normalise_ids(ids), pyarrow.string())


def common_schema(schemas: Iterable[pyarrow.Schema], values: Collection[str] = ()) -> pyarrow.Schema:
    return pyarrow.schema(_common_field(each, each[0].name in values) for each in zip(*schemas, strict=True))


def _common_field(fields: Sequence[pyarrow.Field], may_widen: bool) -> pyarrow.Field:
    """The one type, or the widest among integers or among decimals, or else text."""
    kinds = {field.type for field in fields}
    families = (pyarrow.types.is_signed_integer, pyarrow.types.is_unsigned_integer, pyarrow.types.is_decimal)
    if may_widen or len(kinds) == 1 or any(all(map(belongs, kinds)) for belongs in families):
        with suppress(pyarrow.ArrowException):
            schemas = [pyarrow.schema([field]) for field in fields]
            return pyarrow.unify_schemas(schemas, promote_options="permissive").field(0)
    return fields[0].with_type(pyarrow.string())


def cast_to(table: pyarrow.Table, schema: pyarrow.Schema) -> pyarrow.Table:
    """To a `common_schema`. Ids that become text are spelled as the same ids."""
    if table.schema == schema:
        return table
    texts = (pyarrow.string(), pyarrow.large_string())
    columns = [
        _as_text(column.to_pandas()) if kind in texts and column.type not in texts else column.cast(kind)
        for column, kind in zip(table.columns, schema.types, strict=True)
    ]
    return pyarrow.table(columns, schema=schema)


def _read_as(path: Path, schema: pyarrow.Schema) -> Iterator[pyarrow.Table]:
    with pyarrow.parquet.ParquetFile(path) as file:
        for group in range(file.num_row_groups):
            yield cast_to(file.read_row_group(group), schema)


def _write_text(chunks: Iterator[pd.DataFrame], path: Path, separator: str) -> None:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "wb") as file:
        for number, chunk in enumerate(chunks):
            if not number:
                file.write(header_of(chunk, separator))
            file.write(lines_of(chunk, separator))
