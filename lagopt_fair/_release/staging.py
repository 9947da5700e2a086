"""A table's ids, groups and z in a private file, from which the release is judged and then written."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._features.drift import Drift
from .._features.task import content_of
from .._options import Name, Option, OptionError
from .._table.chunks import Chunk, Chunks, error_context
from .._table.frame import find_columns
from .._table.ids import id_texts, without_dictionary
from .._table.read import Table
from .._table.sample import TableSample
from .._table.source import Source, source_of
from .._table.spelling import fold
from .._table.spool import Spool
from .._table.write import as_arrow
from .encoding import released
from .fitted import Fitted
from .known import known_classes, known_groups
from .ledger.series import Series
from .row_ids import content_hashes


@dataclass(frozen=True)
class Keys:
    """The table's columns that go into the release.

    Attributes:
        names: By their names in the staged file: "id" for the person's, and "row_id" for the row's own.
        as_text: Whether the release is a text file.
    """

    names: dict[str, str]
    pseudonyms: bool
    as_text: bool

    @classmethod
    def of(cls, fitted: Fitted, row_id: str | None, pseudonyms: bool, as_text: bool) -> "Keys":
        names = {
            key: name for key, name in (("id", fitted.id_column), ("row_id", row_id)) if name is not None
        }
        for name in names.values():
            refuse_id_like_z(name)
            if fold(name) in map(fold, fitted.form.columns):
                raise OptionError(
                    f"{name!r} is one of the released columns, whose cells may change, so it cannot be a "
                    "key. Fit with ",
                    Option("drop", column=name),
                    ".",
                )
        if len({fold(name) for name in names.values()}) < len(names):
            raise OptionError(f"{row_id!r} is the id already. Leave out ", Option("row_id"), ".")
        return cls(names, pseudonyms and bool(names), as_text)

    @property
    def shown(self) -> list[str]:
        """Those that the recipient gets as they are."""
        return [] if self.pseudonyms else list(self.names)

    def require_some(self, **options: bool) -> None:
        for name in [name for name, is_set in options.items() if is_set and not self.names]:
            raise OptionError(
                Option(cast(Name, name)),
                " needs an id, and the fit had none. Fit with ",
                Option("id_column"),
                ", or give ",
                Option("row_id"),
                ".",
            )


def stage(
    fitted: Fitted, table: Chunks | TableSample, keys: Keys, series: Series, folder: Path
) -> tuple[Spool, Source]:
    """The rows, which are written to `folder`, and the table's name and hash."""
    source = source_of(table.table if isinstance(table, TableSample) else table)
    if "row_id" in keys.names:
        table = _with_verbatim(table, keys.names["row_id"])
    return Spool.of(map(as_arrow, staged_frames(fitted, table, keys, series)), folder), source


def staged_frames(
    fitted: Fitted, table: Chunks | TableSample, keys: Keys, series: Series, part_of: Drift | None = None
) -> Iterator[pd.DataFrame]:
    """A row has the ledger's columns, its `position`, its keys, and `real_KEY` beside a pseudonym.

    Where z has noise and the fit had no id, it also has a hash of its `content`.
    """
    for chunk, rows, z in released(fitted, table, part_of, keys.names.get("row_id")):
        with error_context(chunk.where):
            ids = {key: chunk.ids if key == "id" else chunk.ids_in(name) for key, name in keys.names.items()}
        person = next(iter(ids.values())) if ids else np.asarray(id_texts(chunk.positions))
        own: dict[str, Any] = {
            "person": series.hashed(person, "person"),
            "row": series.hashed(ids["row_id"], "row") if "row_id" in ids else np.uint64(0),
            "position": chunk.positions.astype(np.uint64),
            "group": rows.group.numpy().astype(np.int16)
            if fitted.form.needs_sensitive
            else known_groups(fitted, chunk),
            "label": known_classes(fitted, chunk),
        }
        if fitted.has_noise_but_no_id:
            content = content_of(rows, fitted.form.needs_sensitive)
            own["content"] = series.hashed_contents(content_hashes(content))
            own["row"] = own["row"] if ids else own["content"]
        for key, name in keys.names.items():
            as_written = ids_to_write(chunk, name, keys.as_text or keys.pseudonyms, ids[key])
            own[f"real_{key}" if keys.pseudonyms else key] = as_written
            if keys.pseudonyms:
                # With the person, or a row id such as "spouse" would give all spouses one pseudonym.
                own[key] = series.pseudonyms(person if person is ids[key] else person + "\n" + ids[key], key)
        yield z.assign(**own)


def ids_to_write(
    chunk: Chunk, column: str, as_text: bool, normalised: NDArray[Any] | None = None
) -> "pd.Series[Any]":
    """As they came, but in a text file other types get the spelling that reads back as the same id."""
    ids = without_dictionary(chunk.frame[find_columns(chunk.frame, [column])[0]].reset_index(drop=True))
    if as_text and pd.api.types.infer_dtype(ids) not in ("string", "integer"):
        return pd.Series(chunk.ids if normalised is None else normalised)
    return ids


def refuse_id_like_z(id_column: str | None) -> None:
    if id_column is not None and re.fullmatch("z[0-9]+", id_column):
        raise ValueError(f"The id column is named {id_column!r}, like a column of z. Rename it.")


def _with_verbatim(table: Chunks | TableSample, column: str) -> Chunks | TableSample:
    """The key 007 stays "007"."""
    if isinstance(table, TableSample):
        return replace(table, table=_with_verbatim(table.table, column))  # type: ignore[arg-type]
    if not isinstance(table.X, Table):
        return table
    return replace(table, X=replace(table.X, text_columns=[*table.X.text_columns, column]))
