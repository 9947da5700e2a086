"""Decimal commas and thousands marks in a file's text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from .._options import Option, OptionError
from .spelling import fold
from .values import matches

_SIGNS = "[-+()%$£¥\u20a0-\u20c0 \N{NO-BREAK SPACE}\N{MINUS SIGN}]*"
_WORDS = "kr|zł|Kč|lei|CHF"
_BEFORE, _AFTER = rf"{_SIGNS}(?:R\$|(?:{_WORDS})\.? )?{_SIGNS}", rf"{_SIGNS}(?: (?:{_WORDS})\.?)?"
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"


class DecimalMarks:
    """Finds the columns with decimal commas, from the chunks of one table in their order.

    Spreadsheets write them between semicolons or tabs. `12,5` can only be a decimal, and `1,234` or `1.234`
    may be thousands. So those follow the rest of their column or, between semicolons, the other columns.
    """

    def __init__(self, codes: Sequence[str]) -> None:
        self._codes = {fold(str(name)) for name in codes}
        self._shown: dict[str, set[str]] = {",": set(), ".": set()}  # By mark, the columns that show it.

    def columns_with_commas(self, columns: Mapping[str, pd.Series[Any]], separator: str | None) -> set[str]:
        """Each column is given as its distinct texts, indexed by line number."""
        if separator not in (";", "\t"):
            return set()
        numbers = {name for name in columns if fold(name) not in self._codes and _is_numbers(columns[name])}
        for mark, shown in self._shown.items():
            shown |= {name for name in numbers - shown if _shows_decimal(columns[name], mark)}
        commas, points = self._shown[","], self._shown["."]
        found = (numbers if separator == ";" and commas and not points else set()) | (commas - points)
        if separator == ";" or commas:
            for name in columns:
                if name not in found | points:
                    _refuse_ambiguous_points(columns[name])
        return found


def with_decimal_point(column: pd.Series[Any], decimal: str) -> pd.Series[Any]:
    """The column with its numbers rewritten to have a decimal point and no thousands marks."""
    marks = f"[{'.' if decimal == ',' else ','}{_SPACES}]"
    rewritten = column.str.replace(marks, "", regex=True).str.replace(decimal, ".", regex=False)
    rewritten = rewritten.str.replace(rf"({_WORDS})\.?", r" \1 ", regex=True).str.strip()
    return column.mask(matches(column, _number(decimal)), rewritten)


def _number(decimal: str) -> str:
    marks = f"[{'.' if decimal == ',' else ','}{_SPACES}]"
    whole = rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:{marks}[0-9]{{2,3}})*{marks}[0-9]{{3}})"
    return rf"{_BEFORE}{whole}(?:[{decimal}][0-9]+)?(?:[eE][-+]?[0-9]+)?{_AFTER}"


def _is_numbers(texts: pd.Series[Any]) -> bool:
    """Nearly all that have a digit are numbers, which is not so for lists such as `1,2` and `1,2,4`."""
    texts = texts.iloc[:1000]
    texts = texts[texts.str.contains("[0-9]")]
    return bool(matches(texts, f"{_number(',')}|{_number('.')}").sum() >= 0.9 * len(texts))


def _shows_decimal(texts: pd.Series[Any], mark: str) -> bool:
    texts = texts[texts.str.contains(mark, regex=False)]
    other = "." if mark == "," else ","
    return bool(len(texts) and (matches(texts, _number(mark)) & ~matches(texts, _number(other))).any())


def _refuse_ambiguous_points(texts: pd.Series[Any]) -> None:
    """Files with semicolons mostly come from places where 1.234 is a thousand and more."""
    pointed = texts[matches(texts, r"[-+]?[0-9.]*\.[0-9]+")]
    if len(pointed) and matches(pointed, r"[-+]?[1-9][0-9]{0,2}(?:\.[0-9]{3})+").all():
        raise OptionError(
            f"Column {texts.name!r} holds {pointed.iloc[0]!r} on line {pointed.index[0]:,}, where the "
            "point could mark decimals or thousands. Say which mark is the decimal one: ",
            Option("decimal", "."),
            " or ",
            Option("decimal", ","),
            ".",
        )
