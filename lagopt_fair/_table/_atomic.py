"""A file is written whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a place to write, and moves what was written there to `path` once all went well."""
    try:
        # A folder, so that the file keeps its name inside a gzip header and gets the usual permissions.
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
            partial = Path(folder, path.name)
            yield partial
            partial.replace(path)
    except OSError as error:
        raise ValueError(
            f"{path} cannot be written: {error.strerror or error}. Check that its folder exists and is "
            "writable."
        ) from error
