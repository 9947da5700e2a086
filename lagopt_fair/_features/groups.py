"""The groups between which fairness is judged: the observed intersections of the sensitive columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._options import Option, OptionError
from .._table.cells import Cells
from .._table.frame import find_columns
from .._table.spelling import listed
from .attribute import MISSING, Attribute

MAX_GROUPS = 200
MIN_GROUP_ROWS = 10
MOST_FIRST_ROWS = MAX_GROUPS * MIN_GROUP_ROWS
_FEWEST_KNOTS, _MOST_KNOTS = 4, 32
_PARTS = ("levels", "keys", "cuts", "knots")


@dataclass(frozen=True)
class Groups:
    """With a continuous column, a group is one of its knots, and neighbouring knots have numbers in a row."""

    attributes: tuple[Attribute, ...]
    levels: tuple[tuple[int, ...], ...]  # Per group, its level of each attribute.

    @classmethod
    def learn(
        cls,
        frame: pd.DataFrame,
        cuts: Mapping[str, Sequence[float]] | None = None,
        keep_missing: bool = False,
        continuous: str | None = None,
        *,
        any_size: bool = False,
    ) -> Groups:
        """Find the groups in a frame of sensitive columns. A value equal to a cut is in the lower group."""
        if not frame.shape[1]:
            raise OptionError("No sensitive column was given. Name one with ", Option("sensitive"), ".")
        edges = _cuts_by_column(frame, cuts or {})
        whole = _continuous_column(frame, continuous, edges)
        attributes, per_row = [], []
        for name in frame.columns:
            cells = Cells.read(frame[name], name)
            attribute = stated_attribute(name, edges, whole) or Attribute.from_values(cells)
            attributes.append(attribute)
            per_row.append(attribute.encode(cells))
            if not keep_missing:
                refuse_missing(attribute, per_row[-1])
        groups, group_of_row = cls.of(attributes, per_row)
        finer = groups if whole is None else groups._with_knots(Cells.read(frame[whole], whole))
        finer.check_number()
        if not any_size:
            groups.check_sizes(np.bincount(group_of_row))
        return finer

    @classmethod
    def of(
        cls, attributes: Sequence[Attribute], per_row: list[NDArray[np.int64]]
    ) -> tuple[Groups, NDArray[np.int64]]:
        """The groups that occur, unchecked, and each row's. `per_row` holds each attribute's levels."""
        levels, group_of_row = _intersections(per_row)
        return cls(tuple(attributes), levels), group_of_row

    def __len__(self) -> int:
        return len(self.levels)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(attribute.name for attribute in self.attributes)

    @property
    def continuous(self) -> str | None:
        """The column that is kept continuous."""
        return next((attribute.name for attribute in self.attributes if attribute.knots), None)

    @property
    def members(self) -> tuple[tuple[str, ...], ...]:
        """Each group's value in each column."""
        return tuple(self._member(levels) for levels in self.levels)

    @property
    def names(self) -> tuple[str, ...]:
        """Each group's name for people, such as "sex=Female, race=White"."""
        return tuple(self._name(levels) for levels in self.levels)

    def encode(self, frame: pd.DataFrame) -> NDArray[np.int64]:
        """Each row's group."""
        per_row = []
        for index, name in enumerate(find_columns(frame, self.columns)):
            attribute = self.attributes[index]
            per_row.append(attribute.encode(Cells.read(frame[name], name)))
            if all(levels[index] != attribute.missing_level for levels in self.levels):
                refuse_missing(attribute, per_row[-1])
        seen, seen_of_row = _intersections(per_row)
        known = {levels: index for index, levels in enumerate(self.levels)}
        if unknown := [self._name(levels) for levels in seen if levels not in known]:
            raise ValueError(
                f"The table holds groups that the encoder was not fitted on, so no limit covers them: "
                f"{listed(unknown)}. Remove their rows, or fit again with those groups."
            )
        return np.array([known[levels] for levels in seen], dtype=np.int64)[seen_of_row]

    def lean(self, frame: pd.DataFrame) -> NDArray[np.float32] | None:
        """With a continuous column, how far each row lies from its group towards the next."""
        if self.continuous is None:
            return None
        (name,) = find_columns(frame, [self.continuous])
        return self.attributes[self.columns.index(self.continuous)].lean(Cells.read(frame[name], name))

    def project(self, columns: Sequence[str]) -> tuple[Groups, NDArray[np.int64]]:
        """The coarser groups of some of the columns, and the coarser group that each group falls in."""
        chosen = [self.columns.index(name) for name in find_sensitive(self.columns, columns)]
        if not chosen:
            raise ValueError(f"No sensitive column was chosen. Choose from {listed(self.columns)}.")
        chosen.sort(key=lambda index: bool(self.attributes[index].knots))
        levels, coarser = _intersections([np.array(self.levels)[:, index] for index in chosen])
        groups = Groups(tuple(self.attributes[index] for index in chosen), levels)
        groups.check_number()
        return groups, coarser

    def to_json(self) -> dict[str, Any]:
        attributes = [
            {"name": a.name} | {part: list(getattr(a, part)) for part in _PARTS} for a in self.attributes
        ]
        return {"attributes": attributes, "levels": [list(levels) for levels in self.levels]}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Groups:
        attributes = tuple(
            Attribute(a["name"], *(tuple(a[part]) for part in _PARTS)) for a in stored["attributes"]
        )
        return cls(attributes, tuple(tuple(levels) for levels in stored["levels"]))

    def _with_knots(self, cells: Cells) -> Groups:
        """Spread the one level of the continuous column over knots, as dense as a kernel estimate's."""
        index = self.columns.index(cells.name)
        usual = min(round(2 * (cells.n_present / len(self)) ** 0.2), _MOST_KNOTS, MAX_GROUPS // len(self))
        attribute = Attribute.from_knots(cells, max(usual, _FEWEST_KNOTS))
        spread = (range(attribute.missing_level), [attribute.missing_level])
        return Groups(
            (*self.attributes[:index], attribute, *self.attributes[index + 1 :]),
            tuple(
                (*levels[:index], level, *levels[index + 1 :])
                for levels in self.levels
                for level in spread[levels[index]]
            ),
        )

    def _member(self, levels: tuple[int, ...]) -> tuple[str, ...]:
        return tuple(
            attribute.levels[level] for attribute, level in zip(self.attributes, levels, strict=True)
        )

    def _name(self, levels: tuple[int, ...]) -> str:
        # Quoting keeps names apart where a value itself reads like "x, race=y".
        values = [repr(value) if "," in value else value for value in self._member(levels)]
        return ", ".join(f"{column}={value}" for column, value in zip(self.columns, values, strict=True))

    def check_number(self) -> None:
        if len(self) < 2:
            raise ValueError(
                f"There is only one group ({listed(self.names)}), and fairness compares two or more. Add "
                "rows of another group, move the cut if there is one, or choose another sensitive column."
            )
        if len(self) > MAX_GROUPS:
            raise OptionError(
                f"The sensitive columns {listed(self.columns)} make {len(self):,} groups, and the limit is "
                f"{MAX_GROUPS}. Use fewer columns, merge values, or cut numbers with ",
                Option("cuts"),
                ".",
            )

    def check_sizes(self, sizes: NDArray[np.int64]) -> None:
        small = [
            f"{name} ({size})" for name, size in zip(self.names, sizes, strict=True) if size < MIN_GROUP_ROWS
        ]
        if small:
            raise OptionError(
                f"A group needs at least {MIN_GROUP_ROWS} rows, and these have fewer: {listed(small)}. "
                "Merge each into another group (change its value in the table, or cut numbers with ",
                Option("cuts"),
                "), drop its rows (",
                Option("drop_rows", "VALUE", "COL"),
                "), or use fewer sensitive columns.",
            )


def first_rows_of_groups(
    frame: pd.DataFrame,
    cuts: Mapping[str, Sequence[float]] | None,
    continuous: str | None,
    each: int = MIN_GROUP_ROWS,
) -> NDArray[np.bool_]:
    """Marks the first few rows of each group: enough to learn of it, and to tell whether it is too small."""
    edges = _cuts_by_column(frame, cuts or {})
    whole = _continuous_column(frame, continuous, edges)
    per_row = []
    for name in frame.columns:
        cells, stated = Cells.read(frame[name], name), stated_attribute(name, edges, whole)
        per_row.append(cells.places + 1 if stated is None else stated.encode(cells))
    group = pd.Series(_intersections(per_row)[1])
    return group.groupby(group).cumcount().to_numpy() < each


def stated_attribute(
    name: str, edges: Mapping[str, Sequence[float]], continuous: str | None
) -> Attribute | None:
    """The levels of a column that do not depend on its values. A continuous one has one until its knots."""
    if name == continuous:
        return Attribute(name, ("any", MISSING), knots=(0.0,))
    return Attribute.from_cuts(name, edges[name]) if name in edges else None


def find_sensitive(sensitive: Sequence[str], names: Sequence[str]) -> list[str]:
    try:
        return find_columns(pd.DataFrame(columns=list(sensitive)), names)
    except ValueError as error:
        raise ValueError(
            f"Only a sensitive column can be cut, kept continuous or limited, but got {listed(names)}. "
            + (f"Choose from {listed(sensitive, 20)}." if len(sensitive) else "Name it as sensitive too.")
        ) from error


def _cuts_by_column(frame: pd.DataFrame, cuts: Mapping[str, Sequence[float]]) -> dict[str, Sequence[float]]:
    return dict(zip(find_sensitive(list(frame.columns), list(cuts)), cuts.values(), strict=True))


def _continuous_column(frame: pd.DataFrame, name: str | None, cut: Mapping[str, object]) -> str | None:
    if name is None:
        return None
    if not isinstance(name, str):
        raise ValueError(f"continuous must name one sensitive column, not {name!r}. Cut the others.")
    (name,) = find_sensitive(list(frame.columns), [name])
    if name in cut:
        raise ValueError(f"The column {name!r} cannot be both cut and continuous. Choose one.")
    return name


def refuse_missing(attribute: Attribute, levels: NDArray[np.int64]) -> None:
    if count := int((levels == attribute.missing_level).sum()):
        raise OptionError(
            f"The sensitive column {attribute.name!r} is missing in {count:,} of {len(levels):,} rows. Fill "
            "in or remove those rows, or fit with ",
            Option("keep_missing"),
            " to keep them as a group.",
        )


def _intersections(per_row: list[NDArray[np.int64]]) -> tuple[tuple[tuple[int, ...], ...], NDArray[np.int64]]:
    """The combinations of levels that occur, in order, and each row's place among them."""
    place = first = np.zeros(len(per_row[0]), dtype=np.int64)
    for levels in per_row:  # Renumbering after each column keeps the product from overflowing.
        _, first, place = np.unique(
            place * (levels.max(initial=0) + 1) + levels, return_index=True, return_inverse=True
        )
    return tuple(zip(*(levels[first].tolist() for levels in per_row), strict=True)), place
