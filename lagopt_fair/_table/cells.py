"""A column as its distinct values and each row's place among them, so that no work is done per row."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._options import Option, OptionError
from .spelling import (
    MISSING_AMONG_NUMBERS,
    MISSING_ANYWHERE,
    key_of,
    key_order,
    listed,
    number_key,
    number_of,
    order_of,
    same_in_two_spellings,
)

Scalar = TypeVar("Scalar", bound=np.generic)


@dataclass(frozen=True, eq=False)
class Cells:
    name: str
    places: NDArray[np.int64]  # Per row; -1 where the cell is missing.
    values: NDArray[Any]  # Distinct and in order: numbers, times in UTC, or the keys of text.
    spellings: NDArray[Any] | None = None  # The commonest spelling of each key.

    @classmethod
    def read(cls, column: pd.Series[Any], name: str) -> Cells:
        if column.dtype.kind == "m":
            column = pd.to_timedelta(column).dt.total_seconds()
        try:
            places, distinct = pd.factorize(column)
        except (TypeError, NotImplementedError) as error:
            raise OptionError(
                f"Column {name!r} holds lists or other nested values, and a cell must be one string, number "
                "or date. Split it into plain columns, or leave it out with ",
                Option("drop", column=name),
                ".",
            ) from error
        if isinstance(distinct, pd.DatetimeIndex):
            distinct = distinct.tz_convert(None) if distinct.tz else distinct
            return cls._from_numbers(name, places, distinct.to_numpy().astype("datetime64[us]"))
        values = np.asarray(distinct)
        if values.dtype.kind == "c":
            raise ValueError(f"Complex data not supported: split column {name!r} into two real ones.")
        if values.dtype.kind in "iuf":
            return cls._from_numbers(name, places, values)
        return cls._from_text(name, places, [text_of(value) for value in distinct.tolist()])

    @classmethod
    def _from_numbers(cls, name: str, places: NDArray[np.int64], values: NDArray[Any]) -> Cells:
        if values.dtype.kind == "f" and values.itemsize < 8:
            values = values.astype(str).astype(np.float64)  # The 0.1 of a CSV, not 0.10000000149.
        ordered, rank = np.unique(values, return_inverse=True)
        return cls(name, np.append(rank, -1)[places], ordered).only(ordered == ordered)

    @classmethod
    def _from_text(cls, name: str, places: NDArray[np.int64], texts: list[str]) -> Cells:
        merged, distinct = pd.factorize(np.array(texts, dtype=object))  # " Male" and "Male" are equal by now.
        places, texts = np.append(merged, -1)[places], distinct.tolist()
        key_places, keys = pd.factorize(np.array([key_of(text) for text in texts], dtype=object))
        spellings = np.empty(len(keys), dtype=object)
        spellings[key_places] = distinct
        counts = np.bincount(places[places >= 0], minlength=len(texts))
        rivals = np.flatnonzero(np.bincount(key_places)[key_places] > 1)
        for at in sorted(rivals, key=lambda at: (counts[at], texts[at])):
            spellings[key_places[at]] = texts[at]
        order = order_of(keys.tolist())
        rank = np.append(np.argsort(order)[key_places], -1)
        is_value = np.array([key not in MISSING_ANYWHERE for key in keys], dtype=bool)
        return cls(name, rank[places], keys[order], spellings[order]).only(is_value[order])

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_text(self) -> bool:
        return self.spellings is not None

    @property
    def is_datetime(self) -> bool:
        return self.values.dtype.kind == "M"

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        return np.bincount(self.places[self.places >= 0], minlength=len(self))

    @property
    def n_present(self) -> int:
        return int(self.counts.sum())

    @property
    def n_missing(self) -> int:
        return len(self.places) - self.n_present

    @cached_property
    def keys(self) -> list[str]:
        if self.is_datetime:
            return [text_of(moment) for moment in self.values.tolist()]
        return list(self.values) if self.is_text else [number_key(value) for value in self.values.tolist()]

    @cached_property
    def numbers(self) -> NDArray[np.float64]:
        """Each distinct value as a number; NaN for one that is none."""
        if self.is_text or self.is_datetime:
            return np.array([number_of(key) for key in self.keys], dtype=np.float64)
        return self.values.astype(np.float64)

    @property
    def is_numeric(self) -> bool:
        return len(self) > 0 and not np.isnan(self.numbers).any()

    def shown(self, index: int | np.integer[Any]) -> str:
        """A distinct value as people should see it."""
        key = self.keys[index]
        return key if self.spellings is None or np.isfinite(key_order(key)[0]) else str(self.spellings[index])

    def refuse_two_spellings(self, what: str) -> None:
        """`what` is "groups" or "classes". Merging them could join two that differ."""
        if alike := same_in_two_spellings(self.keys):
            shown = listed([self.shown(self.keys.index(key)) for key in alike], 8)
            raise ValueError(
                f"Column {self.name!r} holds {shown}, which seem to be the same {what} in two spellings. "
                f"Spell each one way. If they are different {what}, write the letters out."
            )

    def per_row(self, per_value: NDArray[Scalar], missing: float) -> NDArray[Scalar]:
        return np.append(per_value, np.array(missing, dtype=per_value.dtype))[self.places]

    def are_among(self, keys: Collection[str]) -> NDArray[np.bool_]:
        return np.array([key in keys for key in self.keys], dtype=bool)

    def without_markers(self) -> Cells:
        """The column with "NA", "None", "-" and the like counted as missing."""
        if not self.is_text:
            return self
        return self.only(~self.are_among(MISSING_AMONG_NUMBERS))

    def without_markers_if_numeric(self) -> Cells:
        bare = self.without_markers()
        return bare if bare.is_numeric else self

    def only(self, kept: NDArray[np.bool_]) -> Cells:
        """With the other distinct values as missing."""
        if kept.all():
            return self
        places = self.per_row(np.where(kept, np.cumsum(kept) - 1, -1), -1)
        return Cells(
            self.name, places, self.values[kept], None if self.spellings is None else self.spellings[kept]
        )


def text_of(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace").strip()
    # A date is the same value whether or not a format gives it a time of midnight.
    return str(value).strip().removesuffix(" 00:00:00")
