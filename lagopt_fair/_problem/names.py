"""Checking the names of columns that the user typed."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from .._features.groups import find_sensitive
from .._options import Name, Option, OptionError
from .._table.frame import find_columns
from .._table.spelling import fold
from .faults import Fault, Remedy
from .request import Request

_CLOSE_ENOUGH = 0.65  # Two swapped letters in a name of three score 2/3.


def with_own_names(request: Request, header: pd.DataFrame) -> tuple[Request, list[Fault]]:
    """The request in the table's own names. A misspelt one becomes the nearest, or else is left out."""
    roles: list[tuple[Name, str]] = []
    if request.sensitive_features is None:
        roles += [("sensitive", name) for name in request.sensitive]
    if isinstance(request.y, str):
        roles.append(("label", request.y))
    if request.id_column is not None:
        roles.append(("id_column", request.id_column))
    roles += [("drop" if kind == "drop" else "types", name) for name, kind in request.types.items()]
    in_rows = [name for name, _ in request.X.options.drop_rows] if request.is_file else []

    own: dict[str, str | None] = {}
    errors = {}
    for name in [name for _, name in roles] + [*in_rows, *request.other_names]:
        try:
            (own[name],) = find_columns(header, [name])
        except ValueError as error:
            errors[name] = error
    faults = []
    for name, unknown in errors.items():
        has_role = any(name == each for _, each in roles)
        taken = {own.get(each) for _, each in roles} if has_role else set()
        own[name] = _nearest(name, [column for column in header.columns if column not in taken])
        faults.append(Fault(unknown, _respelling(name, own[name])))
    request = request.renamed(own)

    role_of: dict[str, Name] = {}
    for role, name in roles:
        if (column := own[name]) is not None and role_of.setdefault(column, role) != role:
            faults.append(Fault(_two_roles(column, role_of[column], role)))
            if role == "label":
                request = replace(request, y=None)
            if role == "id_column":
                request = replace(request, id_column=None)
            types = {each: kind for each, kind in request.types.items() if each != column}
            request = replace(request, types=types)
    if request.sensitive_features is None:
        request = _with_own_cuts(request, list(header.columns), faults)
    return request, faults


def _with_own_cuts(request: Request, columns: list[str], faults: list[Fault]) -> Request:
    """The same for the columns that are cut, kept whole or named in a limit. They must be sensitive."""
    own: dict[str, str | None] = {}
    for name in [*request.cuts, *filter(None, [request.continuous]), *request.narrowed_to]:
        try:
            (own[name],) = find_sensitive(request.sensitive, [name])
        except ValueError as error:
            # A column that the table has is not misspelt, and another in its place would change the limit.
            own[name] = None if fold(name) in map(fold, columns) else _nearest(name, request.sensitive)
            faults.append(Fault(error, _respelling(name, own[name])))
    cuts = {column: edges for name, edges in request.cuts.items() if (column := own[name]) is not None}
    return replace(request, cuts=cuts, continuous=request.continuous and own[request.continuous])


def _nearest(name: str, columns: Sequence[str]) -> str | None:
    """None if no column is close, if two are equally close, or if the name seems to list several."""
    if len(re.split(r"\s*[,+;&|]\s*|\s+and\s+", name.strip())) > 1 or (
        len(set(fold(name).split()) & set(map(fold, columns))) > 1
    ):
        return None
    scores = [difflib.SequenceMatcher(None, fold(name), fold(column)).ratio() for column in columns]
    best = max(scores, default=0.0)
    return columns[scores.index(best)] if best >= _CLOSE_ENOUGH and scores.count(best) == 1 else None


def _respelling(name: str, column: str | None) -> Remedy | None:
    if column is None:
        return None
    return Remedy((), f"assumes that you meant {column!r}", (name, column))


def _two_roles(column: str, first: Name, second: Name) -> ValueError:
    return OptionError(
        f"The column {column!r} is given to both ",
        Option(first),
        " and ",
        Option(second),
        ". A column can have only one of these roles.",
    )
