"""Messages that point to an option, which Python and the command line spell differently.

A message is made of text and `Option`s. `str` words it for Python, and the command line calls `worded`
with its own spelling.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

Name = Literal[
    "sensitive", "label", "id_column", "limits", "objective", "random_state", "types", "drop", "cuts",
    "continuous", "keep_missing", "drop_from_z", "levels", "small_groups", "weights", "fixed",
    "row_id", "pseudonyms", "recipient", "keep_earlier",
    "separator", "decimal", "encoding", "skip_rows", "names", "missing", "sheet", "drop_rows",
]  # fmt: skip

_OF_READING = ("separator", "decimal", "encoding", "skip_rows", "names", "missing", "sheet", "drop_rows")
_BARE = {
    "label": "y",
    "drop_from_z": "z.drop(columns=...)",
    **{name: f"{name}=True" for name in ("keep_missing", "pseudonyms", "keep_earlier")},
}


@dataclass(frozen=True)
class Option:
    """An option, perhaps with a value to try, and with the column that it is for."""

    name: Name
    value: str | int | None = None
    column: str | None = None

    def __str__(self) -> str:
        name, value = self.name, self.value
        if name in _OF_READING:
            given = {"missing": [value], "drop_rows": [(self.column, value)]}.get(name, value)
            return f"ReadOptions.{name}" if value is None else f"ReadOptions({name}={given!r})"
        if self.column is None and value is not None:
            return f"{name}={json.dumps(value)}"
        if self.column is None:
            return _BARE.get(name, f"the argument {name}")
        column = json.dumps(self.column, ensure_ascii=False)
        if name == "cuts":
            return f"cuts={{{column}: [{'EDGE' if value is None else value}]}}"
        if name in ("types", "drop"):
            return f'types={{{column}: "{value or name}"}}'
        return f"{name}={column}"


class NamesOptions(Exception):
    """The base of an error or a warning whose arguments are the pieces of its message."""

    def __init__(self, *pieces: str | Option) -> None:
        super().__init__(*pieces)

    def __str__(self) -> str:
        return worded(self, str)


class OptionError(NamesOptions, ValueError):
    """Bad input that an option can put right."""


def worded(message: object, spell: Callable[[Option], str]) -> str:
    """The text of any error or warning, with its options as `spell` gives them."""
    pieces = message.args if isinstance(message, NamesOptions) else [message]
    return "".join(spell(piece) if isinstance(piece, Option) else str(piece) for piece in pieces)


def prefixed(prefix: str, error: ValueError) -> ValueError:
    """The error with more text in front, and with its options kept."""
    if isinstance(error, OptionError):
        return OptionError(prefix, *error.args)
    return ValueError(f"{prefix}{error}")


def together(errors: Sequence[ValueError], most: int = 20) -> ValueError:
    """One error for the problems of several columns, so that all can be put right at one try."""
    if len(errors) == 1:
        return errors[0]
    pieces: list[str | Option] = [f"{len(errors):,} columns cannot be read."]
    for error in errors[:most]:
        pieces += ["\n- ", *(error.args if isinstance(error, OptionError) else [str(error)])]
    return OptionError(*pieces, f"\n- And {len(errors) - most:,} more." * (len(errors) > most))
