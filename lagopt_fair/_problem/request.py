"""A table with the roles of its columns, as the user stated them. It needs no torch, unlike a `Config`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import pandas as pd

from .._options import Option
from .._table.decimals import DecimalHints
from .._table.frame import as_frame
from .._table.read import Table, chunks_of
from .._table.spelling import fold
from .faults import Remedy

if TYPE_CHECKING:
    from .config import Config


@dataclass(frozen=True, eq=False)
class Request:
    """The other attributes are those of `FairEncoder` and its `fit`.

    Attributes:
        other_names: Columns that other options name.
        label_use: Whether the label must be classes, may also be a number, or is passed over if it is bad.
        may_pool: Whether the form of z can pool small groups.
        embeddings: Whether lists and many floats are taken as real numbers.
        hints: For a later table, what the fit knows of its decimal marks.
    """

    X: Any
    y: Any = None
    sensitive_features: Any = None
    sensitive: Sequence[str] = ()
    id_column: str | None = None
    types: Mapping[str, str] = field(default_factory=dict)
    cuts: Mapping[str, Sequence[float]] = field(default_factory=dict)
    continuous: str | None = None
    keep_missing: bool = False
    small_groups: str = "refuse"
    positive: object = None
    limits: Any = None
    other_names: Sequence[str] = ()
    label_use: Literal["classes", "any", "unused"] = "any"
    may_pool: bool = False
    embeddings: bool = True
    progress: bool | None = None
    hints: DecimalHints | None = None

    @property
    def is_file(self) -> bool:
        """Only then do the reading options apply."""
        return isinstance(self.X, Table)

    @property
    def needs_an_edit(self) -> str:
        return f"No option mends this: it needs a change in the {'file' if self.is_file else 'table'}."

    @property
    def settings(self) -> dict[str, Any]:
        """Those of a `Config` that a remedy can change."""
        names = ("sensitive", "id_column", "types", "cuts", "continuous", "keep_missing", "small_groups")
        return {name: getattr(self, name) for name in (*names, "limits")}

    @property
    def narrowed_to(self) -> list[str]:
        """The columns in the names of limits, as in "leakage:sex+race"."""
        keys = self.limits if isinstance(self.limits, Mapping) else ()
        return [name for key in keys if ":" in key for name in key.partition(":")[2].split("+")]

    def amended(self, remedy: Remedy) -> Self:
        if remedy.respelling is not None:
            return self.renamed(dict([remedy.respelling]))
        request = self
        for option in remedy.options:
            request = request._with(option)
        return request

    def renamed(self, names: Mapping[str, str | None]) -> Self:
        """With these names of columns replaced. What is stated of a name that maps to None is left out."""

        def new(name: str | None) -> str | None:
            return None if name is None else names.get(name, name)

        def new_limit(key: str) -> str:
            limit, colon, columns = key.partition(":")
            return limit + colon + "+".join(new(name) or name for name in columns.split("+"))

        limits = self.limits
        request = replace(
            self,
            y=new(self.y) if isinstance(self.y, str) else self.y,
            sensitive=[each for name in self.sensitive if (each := new(name)) is not None],
            id_column=new(self.id_column),
            types={each: kind for name, kind in self.types.items() if (each := new(name)) is not None},
            cuts={each: edges for name, edges in self.cuts.items() if (each := new(name)) is not None},
            continuous=new(self.continuous),
            limits={new_limit(key): limits[key] for key in limits} if isinstance(limits, Mapping) else limits,
            other_names=[each for name in self.other_names if (each := new(name)) is not None],
        )
        if not self.is_file:
            return request
        pairs = [(each, value) for name, value in self.X.options.drop_rows if (each := new(name)) is not None]
        return request.reading(drop_rows=pairs)

    def reading(self, **options: Any) -> Self:
        return replace(self, X=replace(self.X, options=replace(self.X.options, **options)))

    def read_header(self) -> pd.DataFrame:
        """The table's columns, with no rows."""
        if not self.is_file:
            return as_frame(self.X).iloc[:0]
        table = replace(self.reading(drop_rows=()).X, text_columns=self.text_columns)
        return pd.DataFrame(columns=next(chunks_of(table, self.decimal_hints)).columns)

    @property
    def decimal_hints(self) -> DecimalHints:
        return self.hints or hints_of(self)

    @property
    def text_columns(self) -> list[str]:
        return [*self.X.text_columns, *([self.id_column] if self.id_column else [])]

    def _with(self, option: Option) -> Self:
        column, value = str(option.column), str(option.value)
        match option.name:
            case "drop":
                return replace(self, types={**self.types, column: "drop"})
            case "cuts":
                return replace(self, cuts={**self.cuts, column: [float(value)]})
            case "keep_missing":
                return replace(self, keep_missing=True)
            case "small_groups":
                return replace(self, small_groups=value)
            case "missing":
                return self.reading(missing=[*self.X.options.missing, value])
            case "drop_rows":
                return self.reading(drop_rows=[*self.X.options.drop_rows, (column, value)])
            case _:
                return self.reading(**{option.name: value})


def hints_of(stated: "Config | Request") -> DecimalHints:
    """With the columns that are known not to be read as numbers."""
    sensitive = [stated.sensitive] if isinstance(stated.sensitive, str) else stated.sensitive or ()
    numbers = {fold(str(name)) for name in (*(stated.cuts or ()), stated.continuous or "")}
    typed = [name for name, kind in (stated.types or {}).items() if kind != "number"]
    codes = [*typed, *(name for name in sensitive if fold(str(name)) not in numbers)]
    return DecimalHints(
        codes, categories=[name for name in typed if (stated.types or {})[name] == "category"]
    )
