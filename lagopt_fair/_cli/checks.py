"""Refusing options that contradict each other, before any work is done."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd

import lagopt

from .._features import find_columns


def columns_by_role(table: pd.DataFrame, roles: Mapping[str, Sequence[str | None]]) -> dict[str, list[str]]:
    """The table's own names of the columns that each option names. An id that is sensitive would get out."""
    role_of: dict[str, str] = {}
    for option, names in roles.items():
        for column in find_columns(table, [name for name in names if name is not None]):
            if role_of.setdefault(column, option) != option:
                raise ValueError(
                    f"The column {column!r} is given to both {role_of[column]} and {option}. "
                    "A column can have only one of these roles."
                )
    return {option: [column for column, role in role_of.items() if role == option] for option in roles}


def refuse_repeated_limits(names: Iterable[str], sensitive: Sequence[str]) -> None:
    """One limit has many spellings: leakage, Leakage, C2 and leakage:sex can all be the same."""
    first_name: dict[object, str] = {}
    for name in names:
        component, _, columns = name.partition(":")
        about = frozenset(each.strip().casefold() for each in (columns.split("+") if columns else sensitive))
        first = first_name.setdefault((lagopt.component(component), about), name)
        if first != name:
            raise ValueError(f"{first!r} and {name!r} are the same limit. Give it once.")


def refuse_to_replace(out: Path, kept: Iterable[Path]) -> None:
    for path in kept:
        if out.resolve() == path.resolve() or (out.exists() and path.exists() and out.samefile(path)):
            raise ValueError(f"Writing {out} would replace {path}, which must stay. Choose another --out.")
