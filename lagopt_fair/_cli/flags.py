"""How the command line spells the options that a message points to."""

import os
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
    "drop": "--drop COL",
    "cuts": "--cut COL=EDGE",
    "weights": "--weight COL=WEIGHT",
    "fixed": "--fix COL",
    "drop_from_z": "--id COL or --drop COL",
}


def with_flags(message: object) -> str:
    """The text of an error or a warning."""
    return worded(message, _flag)


def words_of(option: Option) -> list[str]:
    """The option as arguments. A placeholder stands for a value that it lacks."""
    flag, *placeholder = _FLAGS.get(option.name, f"--{option.name.replace('_', '-')}").split(" ")
    if option.column is None:
        return [flag, *placeholder] if option.value is None else [flag, str(option.value)]
    if option.value is not None:
        return [flag, f"{option.column}={option.value}"]
    return [flag, option.column + "".join("".join(placeholder).partition("=")[1:])]


def quoted(word: str) -> str:
    """For a POSIX shell. A character that could steer the terminal is written as its bytes."""
    if word.isprintable():
        return shlex.quote(word)
    characters = (
        each
        if each.isprintable() and each not in "'\\!"
        else "".join(f"\\{byte:03o}" for byte in os.fsencode(each))
        for each in word
    )
    return f"$'{''.join(characters)}'"


def _flag(option: Option) -> str:
    flag, *values = words_of(option)
    if option.column is None and isinstance(option.value, str) and quoted(option.value) == option.value:
        return f"{flag} '{option.value}'"  # A bare comma or point would be taken for the sentence's.
    return " ".join([flag, *map(quoted, values)])
