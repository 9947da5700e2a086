"""Keeping columns of long text, such as notes, from filling the memory of a sample."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

_LONG_CELL = 200  # characters, on average
_MOST_CHARACTERS = 2**25  # in the distinct values of all such columns


class LongText:
    """Holds each distinct long text once. Too many of them cannot be categories, and so are not held."""

    def __init__(self) -> None:
        self._texts: dict[str, dict[str, str]] = {}
        self._sizes: dict[str, int] = {}
        self.left_out: list[str] = []

    def shared(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The frame with such columns as references to the texts that are held, or empty if left out."""
        frame = frame.copy(deep=False)
        for name in frame.columns:
            if name not in self.left_out and (name in self._texts or _is_long(frame[name])):
                frame[name] = self._references(frame[name], name)
        return self.emptied(frame)

    def emptied(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame.assign(**dict.fromkeys(self.left_out, np.nan)) if self.left_out else frame

    def _references(self, column: pd.Series[Any], name: str) -> pd.Series[Any]:
        texts = self._texts.setdefault(name, {})
        places, distinct = pd.factorize(column)
        held = [texts.setdefault(text, text) for text in distinct.tolist()]
        self._sizes[name] = sum(len(text) for text in texts if isinstance(text, str | bytes))
        if sum(self._sizes.values()) > _MOST_CHARACTERS:
            self.left_out.append(largest := max(self._sizes, key=self._sizes.__getitem__))
            del self._sizes[largest], self._texts[largest]
        return pd.Series(np.array([*held, None], dtype=object)[places], column.index, dtype=object)


def _is_long(column: pd.Series[Any]) -> bool:
    if pd.api.types.infer_dtype(column) not in ("string", "bytes"):
        return False
    return bool(column.memory_usage(index=False, deep=True) > _LONG_CELL * len(column))
