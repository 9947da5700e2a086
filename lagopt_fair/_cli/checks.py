"""Refusing options that contradict each other, before any work is done."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from .._table.frame import find_columns
from .._table.read import Table


def columns_by_role(table: Table, roles: Mapping[str, Sequence[str | None]]) -> dict[str, list[str]]:
    """The table's own names of the columns that each option names. An id that is sensitive would get out."""
    role_of: dict[str, str] = {}
    first_rows = next(iter(replace(table, text_columns=[name for name in roles["--id"] if name])))
    for option, names in roles.items():
        for column in find_columns(first_rows, [name for name in names if name is not None]):
            if role_of.setdefault(column, option) != option:
                raise ValueError(
                    f"The column {column!r} is given to both {role_of[column]} and {option}. "
                    "A column can have only one of these roles."
                )
    return {option: [column for column, role in role_of.items() if role == option] for option in roles}


def refuse_to_replace(out: Path, kept: Iterable[Path]) -> None:
    for path in kept:
        if path.is_dir() and out.resolve().is_relative_to(path.resolve()):
            raise ValueError(f"{out} would become a part of the table {path}. Choose an --out outside it.")
        if out.resolve() == path.resolve() or (out.exists() and path.exists() and out.samefile(path)):
            raise ValueError(f"Writing {out} would replace {path}, which must stay. Choose another --out.")
