"""How the command line spells the options that a message points to."""

import shlex

from .._options import Option, worded

# The others are named like their option, and need no placeholder.
_FLAGS = {
    "sensitive": "--sensitive COL",
    "label": "--label COL",
    "id_column": "--id COL",
    "row_id": "--row-id COL",
    "recipient": "--recipient NAME",
    "limits": "--limit",
    "random_state": "--seed N",
    "types": "--type COL=TYPE",
    "cuts": "--cut COL=EDGE",
    "weights": "--weight COL=WEIGHT",
    "fixed": "--fix COL",
    "drop_from_z": "--id COL or --drop COL",
}


def with_flags(message: object) -> str:
    """The text of an error or a warning."""
    return worded(message, _flag)


def _flag(option: Option) -> str:
    bare = _FLAGS.get(option.name, f"--{option.name.replace('_', '-')}")
    flag, _, placeholder = bare.partition(" ")
    if option.column is None:
        return bare if option.value is None else f"{flag} {option.value!r}"
    value = placeholder.partition("=")[2] if option.value is None else option.value
    return f"{flag} {shlex.quote(f'{option.column}={value}' if value else option.column)}"
