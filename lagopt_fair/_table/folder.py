"""The files of a table that is a folder."""

import re
from pathlib import Path
from urllib.parse import unquote

from .parquet import PARQUET_SUFFIXES

_SUFFIXES = (*PARQUET_SUFFIXES, ".csv", ".tsv", ".csv.gz", ".tsv.gz")
_HIVE_MISSING = "__HIVE_DEFAULT_PARTITION__"


def files_in(folder: Path) -> dict[Path, dict[str, str | None]]:
    """In the order of their paths, each with the columns that its folders spell, as in year=2024/."""
    files = {}
    for path in sorted(folder.rglob("*"), key=_natural_order):
        if path.name in ("_delta_log", ".hoodie"):
            raise ValueError(
                f"{path.parent} keeps old and deleted rows among its files. Export it as Parquet."
            )
        *folders, name = path.relative_to(folder).parts
        pairs = [part.split("=", 1) for part in folders if "=" in part]
        # Spark and others leave _SUCCESS, _temporary/ and .crc files beside the data.
        is_aside = any(part[0] in "._" for part in (*(each for each in folders if "=" not in each), name))
        if is_aside or (path.is_dir() and not path.is_symlink()):
            continue
        if not name.lower().endswith(_SUFFIXES):
            raise ValueError(f"{path} is neither Parquet nor CSV. Move it out of {folder}, or rename it.")
        files[path] = {unquote(key): None if text == _HIVE_MISSING else unquote(text) for key, text in pairs}
    if not files:
        raise ValueError(f"{folder} holds no Parquet or CSV file.")
    return files


def _natural_order(path: Path) -> list[list[str]]:
    """part-2 comes before part-10."""
    return [
        [piece.zfill(40) if piece.isdecimal() else piece for piece in re.split("([0-9]+)", part)]
        for part in path.parts
    ]
