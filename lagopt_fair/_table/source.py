"""The name and the hash by which a record points to a table or a file."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from .chunks import Chunks
from .folder import files_in
from .frame import as_frame
from .read import Table


class Source(NamedTuple):
    """For a file, `sha256` is what `sha256sum` prints. For a folder, it is the hash of its files' hashes."""

    name: str
    sha256: str


def source_of(table: Chunks) -> Source:
    if not isinstance(table.X, Table):
        digest = hashlib.sha256()
        for _, column in as_frame(table.X).items():
            # A cell may be a list, or another object that pandas cannot hash.
            is_plain = column.dtype.kind in "biufmM" or isinstance(column.dtype, pd.StringDtype)
            cells = column if is_plain else column.astype(object).map(_spelt)
            digest.update(pd.util.hash_pandas_object(cells, index=False).to_numpy().tobytes())
        return Source("a table in memory", digest.hexdigest())
    path = Path(table.X.path)
    if not path.is_dir():
        return Source(path.name, sha256_of(path))
    hashes = "".join(map(sha256_of, files_in(path)))
    return Source(f"{path.resolve().name}/", hashlib.sha256(hashes.encode()).hexdigest())


def _spelt(cell: object) -> str:
    """numpy prints only some digits of some entries."""
    is_numbers = isinstance(cell, np.ndarray) and cell.dtype.kind in "biuf"
    return hashlib.sha256(np.asarray(cell).tobytes()).hexdigest() if is_numbers else ascii(cell)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
