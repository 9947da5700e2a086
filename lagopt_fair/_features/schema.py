"""The frozen description of a table's feature columns, and their codes."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._options import Option, OptionError, together
from .._table.cells import Cells, Scalar
from .._table.frame import DECIMAL_COMMAS, DECLARED_CATEGORIES, FREE_TEXT, TableWarning, find_columns
from .._table.size import MAX_COLUMNS
from .._table.spelling import listed
from .columns import Binned, Category, Column, Flag, LeftOut
from .inference import TYPES, column_of_type, embedding_columns, infer_column
from .reals import MISSING, Real

_MOST_REALS = 8_192

_STORED_AS: dict[str, type[Column]] = {
    "flag": Flag,
    "category": Category,
    "binned": Binned,
    "real": Real,
    "left out": LeftOut,
}


class Codes(NamedTuple):
    """A table as small integers, a row for a row, with the columns of each kind in the schema's order."""

    flags: NDArray[np.uint8]
    categories: NDArray[np.int16]
    bins: NDArray[np.int16]  # -1 where the cell is missing.
    reals: NDArray[np.int16]  # Steps from the mean, with a column for each place of a list.


class Place(NamedTuple):
    """`at` is where a column starts among the codes of its kind, and `missing_flag` is among the flags."""

    column: Flag | Category | Binned | Real
    at: int
    missing_flag: int | None


@dataclass(frozen=True)
class Schema:
    """How each column is coded, as learned from the training rows alone.

    Attributes:
        decimal_commas: Whether the table had them, so that 1.234 in a later one may be over a thousand.
    """

    columns: tuple[Column, ...]
    decimal_commas: bool = field(default=False, compare=False)

    @classmethod
    def learn(
        cls, frame: pd.DataFrame, types: Mapping[str, str] | None = None, *, embeddings: bool = True
    ) -> Schema:
        """Type every column. `types` maps a name to "boolean", "category", "number", "date" or "drop".

        Without `embeddings`, every number is binned and a column of lists is refused.
        """
        stated = _stated_types(frame, types or {})
        n_columns = frame.shape[1] - list(stated.values()).count("drop")
        if n_columns > MAX_COLUMNS:
            raise ValueError(
                f"The table has {n_columns:,} feature columns, and the limit is {MAX_COLUMNS:,}. "
                "Leave some out, or give one-hot columns as one category column each."
            )
        learned = learn_columns(frame, stated, embeddings=embeddings).values()
        if problems := [each for each in learned if isinstance(each, ValueError)]:
            raise together(problems)
        columns = tuple(each for each in learned if not isinstance(each, ValueError))
        schema = cls(columns, DECIMAL_COMMAS in frame.attrs)
        if schema.n_reals > _MOST_REALS:
            raise ValueError(
                f"The table's embeddings have {schema.n_reals:,} numbers a row, and the limit is "
                f"{_MOST_REALS:,}. Shorten them first, for example with PCA."
            )
        left_out = [column for column in schema.columns if isinstance(column, LeftOut)]
        if len(left_out) == len(schema.columns):
            raise OptionError(
                f"The table has no usable feature column in its {len(frame):,} training rows: "
                f"{_with_reasons(left_out) or 'none is left beside the sensitive columns, label and id'}. "
                "Add columns that vary between rows, or state a column's type with ",
                Option("types"),
                ".",
            )
        if unexpected := [column for column in left_out if column.reason in ("id", "free text")]:
            warning = TableWarning(
                f"Left out because their values rarely repeat: {_with_reasons(unexpected)}. If one tells "
                "persons apart, name it with ",
                Option("id_column"),
                ". To use one, state its type with ",
                Option("types"),
                "; the type 'drop' silences this warning.",
            )
            warnings.warn(warning, stacklevel=2)
        return schema

    def encode(self, frame: pd.DataFrame) -> Codes:
        """Code the rows. Columns are found by name, and those that the schema does not use are ignored."""
        used = [column for column in self.columns if not isinstance(column, LeftOut)]
        rows = len(frame)
        flags, categories, bins, reals = [], [], [], [np.zeros((rows, 0), np.int16)]
        for column, name in zip(used, find_columns(frame, [column.name for column in used]), strict=True):
            if isinstance(column, Real):
                reals.append(column.encode(frame[name], name))
                if column.has_missing:
                    flags.append((reals[-1] == MISSING).all(1).astype(np.int16))
                continue
            codes = column.encode(frame[name], name).astype(np.int16)
            if isinstance(column, Flag):
                flags.append(codes)
            elif isinstance(column, Category):
                categories.append(codes)
            else:
                bins.append(codes)
                if column.has_missing:
                    flags.append((codes < 0).astype(np.int16))
        return Codes(
            _stack(flags, rows, np.uint8),
            _stack(categories, rows, np.int16),
            _stack(bins, rows, np.int16),
            np.hstack(reals),
        )

    def places(self) -> Iterator[Place]:
        """Where `encode` puts each column that is used."""
        taken: Counter[type] = Counter()
        for column in self.columns:
            if not isinstance(column, LeftOut):
                has_flag = isinstance(column, Binned | Real) and column.has_missing
                yield Place(column, taken[type(column)], taken[Flag] if has_flag else None)
                taken[type(column)] += column.size if isinstance(column, Real) else 1
                taken[Flag] += has_flag

    @property
    def n_flags(self) -> int:
        return sum(isinstance(column, Flag) or flag is not None for column, _, flag in self.places())

    @property
    def n_reals(self) -> int:
        return sum(column.size for column in self.columns if isinstance(column, Real))

    @property
    def category_sizes(self) -> tuple[int, ...]:
        return tuple(column.size for column in self.columns if isinstance(column, Category))

    @property
    def bin_shares(self) -> tuple[tuple[float, ...], ...]:
        """For each number or date column, each bin's share of the training rows that have a value."""
        return tuple(column.shares for column in self.columns if isinstance(column, Binned))

    def describe(self) -> pd.DataFrame:
        """Each column's type and treatment. It holds no cell's value, so it can be passed on."""
        rows = [(column.name, *column.describe()) for column in self.columns]
        return pd.DataFrame(rows, columns=["column", "type", "treatment"])

    def to_json(self) -> dict[str, Any]:
        kinds = {stored: kind for kind, stored in _STORED_AS.items()}
        columns = [{"kind": kinds[type(c)], **_recast(asdict(c), list)} for c in self.columns]
        return {"columns": columns, "decimal_commas": self.decimal_commas}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Schema:
        entries = [_recast(entry, tuple) for entry in stored["columns"]]
        columns = tuple(_STORED_AS[entry.pop("kind")](**entry) for entry in entries)
        return cls(columns, stored.get("decimal_commas", False))


def learn_columns(
    frame: pd.DataFrame, types: Mapping[str, str], *, embeddings: bool = True
) -> dict[str, Column | ValueError]:
    """Each column's coding, or why it has none."""
    stated = _stated_types(frame, types)
    reals = embedding_columns(frame, stated) if embeddings else set()
    columns: dict[str, Column | ValueError] = {}
    for name in frame.columns:
        try:
            columns[name] = (
                Real.learn(frame[name], name)
                if name in reals
                else _learn_column(frame, name, stated.get(name))
            )
        except ValueError as problem:
            columns[name] = problem
    return columns


def _stated_types(frame: pd.DataFrame, types: Mapping[str, str]) -> dict[str, str]:
    for name, kind in types.items():
        if kind not in TYPES:
            raise ValueError(
                f"Column {name!r} cannot have the type {kind!r}. Choose from {listed(TYPES, 7)}."
            )
    return dict(zip(find_columns(frame, list(types)), types.values(), strict=True))


def _learn_column(frame: pd.DataFrame, name: str, kind: str | None) -> Column:
    if kind == "drop":
        return LeftOut(name, "drop")
    if name in frame.attrs.get(FREE_TEXT, ()):
        if kind is not None:
            raise OptionError(
                f"Column {name!r} holds too much different text to be a {kind}. Leave it out with ",
                Option("drop", column=name),
                ".",
            )
        return LeftOut(name, "free text")
    if kind is not None:
        return column_of_type(Cells.read(frame[name], name), kind)
    return infer_column(
        frame[name], name, is_declared_category=name in frame.attrs.get(DECLARED_CATEGORIES, ())
    )


def _with_reasons(columns: list[LeftOut]) -> str:
    shown = ", ".join(f"{column.name!r} ({column.reason})" for column in columns[:20])
    return shown if len(columns) <= 20 else f"{shown} and {len(columns) - 20:,} more"


def _stack(columns: list[NDArray[np.int16]], rows: int, dtype: type[Scalar]) -> NDArray[Scalar]:
    return np.array(columns, dtype=dtype).reshape(len(columns), rows).T.copy()


def _recast(fields: Mapping[str, Any], sequence: type) -> dict[str, Any]:
    return {
        name: sequence(value) if isinstance(value, list | tuple) else value for name, value in fields.items()
    }
