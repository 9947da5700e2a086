"""Noticing a `drop_rows` that missed its rows, which may be of people who did not consent."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from .._options import Option, OptionError
from .cells import Cells
from .frame import TableWarning, find_columns
from .spelling import TRUTH, key_of

_PAIRS = {"n": "y", "f": "t", "0": "1", "no": "yes", "false": "true"}
_OPPOSITE = _PAIRS | {yes: no for no, yes in _PAIRS.items()}


class DroppedRows:
    """Follows the rows that are kept, since only the whole column shows whether it is a yes or a no."""

    def __init__(self, pairs: Sequence[tuple[str, str]]) -> None:
        self.unused = set(pairs)
        self._answers = {pair: set[str]() for pair in pairs if key_of(pair[1]) in TRUTH}

    def add_kept(self, chunk: pd.DataFrame) -> None:
        for pair, keys in list(self._answers.items()):
            (name,) = find_columns(chunk, [pair[0]])
            keys.update(Cells.read(chunk[name], name).without_markers().keys)
            if not keys <= TRUTH.keys():
                del self._answers[pair]

    def check(self, path: Path) -> None:
        """After the last chunk."""
        for (name, value), keys in self._answers.items():
            key = key_of(value)
            for other in sorted(each for each in keys if TRUTH[each] == TRUTH[key]):
                # Beside 0 and 1 alone, N may be a third value, such as "not stated".
                if (name, value) in self.unused or _OPPOSITE[key] in keys or len(key + other) > 2:
                    other = other.upper() if len(other) == 1 else other
                    raise OptionError(
                        f"The rows with {value!r} in {name!r} are to be left out, and {path} has rows with "
                        f"{other!r} there, which may mean the same. If it does, add ",
                        Option("drop_rows", other, name),
                        ". If not, spell that value out in the table.",
                    )
        for name, value in sorted(self.unused):
            warning = TableWarning(
                f"No row of {path} has {value!r} in {name!r}, so ",
                Option("drop_rows"),
                " left none out for it.",
            )
            warnings.warn(warning, stacklevel=3)
