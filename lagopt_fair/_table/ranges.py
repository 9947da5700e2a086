"""Sorting more rows than fit in memory, by a column whose values are spread evenly."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow

ROWS_A_RANGE = 250_000


class Range(NamedTuple):
    """The rows whose value lies from `first` to `last`, sorted by it. Equal ones keep their order."""

    first: int
    last: int
    rows: pyarrow.Table


def sorted_ranges(
    tables: Iterable[pyarrow.Table], column: str, end: int, rows: int, scratch: Path
) -> Iterator[Range]:
    """Cut the values from 0 up to `end` into as many ranges as `rows` need. `column` is of type uint64."""
    count = -(-rows // ROWS_A_RANGE)
    edges = [end * index // count for index in range(count + 1)]
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        paths = [Path(folder, str(index)) for index in range(count)]
        _spread(tables, column, np.array(edges[:-1], dtype=np.uint64), paths)
        for path, (first, after) in zip(paths, pairwise(edges), strict=True):
            with pyarrow.OSFile(str(path)) as file:
                found = pyarrow.ipc.open_stream(file).read_all().combine_chunks()
            path.unlink()
            yield Range(first, after - 1, found.take(found[column].to_numpy().argsort(kind="stable")))


def _spread(
    tables: Iterable[pyarrow.Table], column: str, firsts: np.typing.NDArray[np.uint64], paths: list[Path]
) -> None:
    with ExitStack() as files:
        writers: list[pyarrow.RecordBatchStreamWriter] = []
        for table in tables:
            writers = writers or [
                files.enter_context(
                    pyarrow.ipc.new_stream(files.enter_context(path.open("wb")), table.schema)
                )
                for path in paths
            ]
            place = firsts.searchsorted(table[column].to_numpy(), side="right") - 1
            # Small integers are sorted in one pass.
            in_order = table.take(place.astype(np.min_scalar_type(len(paths))).argsort(kind="stable"))
            sizes = np.bincount(place, minlength=len(paths))
            for writer, end, size in zip(writers, sizes.cumsum(), sizes, strict=True):
                if size:
                    writer.write_table(in_order.slice(end - size, size))
