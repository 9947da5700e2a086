"""Rows that wait in temporary files, in Arrow's own format, which costs no work to write or read."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import pyarrow

from .write import cast_to, common_schema

_ROWS_A_BATCH = 65_536


@dataclass(frozen=True)
class Spool:
    """Iterating over it reads the rows again. Ids whose type differs between its files get a common one."""

    files: list[Path]
    schema: pyarrow.Schema
    rows: int

    @classmethod
    def of(cls, tables: Iterable[pyarrow.Table], folder: Path) -> "Spool":
        """Write them to a new folder."""
        folder.mkdir()
        schemas: dict[Path, pyarrow.Schema] = {}
        rows = 0
        for schema, alike in groupby(tables, lambda table: table.schema):
            schemas[path := folder / str(len(schemas))] = schema
            with path.open("wb") as file, pyarrow.ipc.new_stream(file, schema) as writer:
                for table in alike:
                    writer.write_table(table, _ROWS_A_BATCH)
                    rows += len(table)
        return cls(list(schemas), common_schema(schemas.values()), rows)

    def __iter__(self) -> Iterator[pyarrow.Table]:
        for path in self.files:
            with pyarrow.OSFile(str(path)) as file:
                for batch in pyarrow.ipc.open_stream(file):
                    yield cast_to(pyarrow.Table.from_batches([batch]), self.schema)
