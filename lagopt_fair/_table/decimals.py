"""Decimal commas and thousands marks in a file's text."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from .._options import Option, OptionError
from .spelling import fold
from .values import matches

_SIGNS = "[-+()%$£¥\u20a0-\u20c0 \N{NO-BREAK SPACE}\N{MINUS SIGN}]*"
_WORDS = "kr|zł|Kč|lei|Rp|Rs|CHF"
_WITH_THOUSANDS_POINTS = r"R\$|\b(?:kr|zł|Kč|lei|Rp)|[0-9].?€"  # Where a thousand is written 1.000.
_BEFORE, _AFTER = rf"{_SIGNS}(?:R\$|(?:{_WORDS})\.? )?{_SIGNS}", rf"{_SIGNS}(?: (?:{_WORDS})\.?)?"
_EURO = "[€ \N{NO-BREAK SPACE}]*"
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_THOUSANDS_MARKS = {",": f"[.{_SPACES}]", ".": f"[,{_SPACES}]"}  # By the decimal mark.


class DecimalMarks:
    """Finds the columns with decimal commas, from the chunks of one table in their order.

    Spreadsheets write them between semicolons or tabs. `12,5` can only be a decimal, and `1,234` or `1.234`
    may be thousands. So those follow the rest of their column or, between semicolons, the other columns.
    """

    def __init__(self, codes: Sequence[str]) -> None:
        self._codes = {fold(str(name)) for name in codes}
        self._shown: dict[str, set[str]] = {",": set(), ".": set()}  # By mark, the columns that show it.
        self._assumed: dict[str, tuple[bool, pd.Series[Any]]] = {}  # Whether as commas, and a doubtful cell.

    def columns_with_commas(self, columns: Mapping[str, pd.Series[Any]], separator: str | None) -> set[str]:
        """Each column is given as its distinct texts, indexed by line number."""
        names = [name for name in columns if fold(name) not in self._codes]
        found = self._found(columns, names, separator) if separator in (";", "\t") else set()
        for name in names:
            firsts = columns[name].array[:20].tolist()
            if name not in found and any(re.search(_WITH_THOUSANDS_POINTS, text) for text in firsts):
                _refuse_ambiguous_points(columns[name], _BEFORE, _AFTER)
        return found

    def _found(self, columns: Mapping[str, pd.Series[Any]], names: list[str], separator: str) -> set[str]:
        numbers = [name for name in names if _is_numbers(columns[name])]
        for mark, shown in self._shown.items():
            shown |= {name for name in numbers if name not in shown and _shows_decimal(columns[name], mark)}
        commas, points = self._shown[","], self._shown["."]
        found = (set(numbers) if separator == ";" and commas and not points else set()) | (commas - points)
        if separator == ";" or commas:
            for name in columns:
                if name not in found | points:
                    _refuse_ambiguous_points(columns[name], _EURO, _EURO)
        for name in numbers:
            self._refuse_another_reading(columns[name], name, name in found)
        return found

    def _refuse_another_reading(self, texts: pd.Series[Any], name: str, has_commas: bool) -> None:
        """A later chunk can show that 1.234 in an earlier one was misread."""
        if name in self._assumed:
            had_commas, doubtful = self._assumed[name]
            if had_commas != has_commas:
                raise _ambiguous(doubtful)
        elif name not in self._shown[","] | self._shown["."]:
            doubtful = texts[texts.str.contains(r"[0-9][.,][0-9]{3}")].iloc[:1]
            if len(doubtful):
                self._assumed[name] = has_commas, doubtful


def with_decimal_point(column: pd.Series[Any], decimal: str) -> pd.Series[Any]:
    """The column with its numbers rewritten to have a decimal point and no thousands marks."""
    marks = _THOUSANDS_MARKS[decimal]
    rewritten = column.str.replace(marks, "", regex=True).str.replace(decimal, ".", regex=False)
    rewritten = rewritten.str.replace(rf"({_WORDS})\.?", r" \1 ", regex=True).str.strip()
    return column.mask(matches(column, _number(decimal)), rewritten)


def _number(decimal: str) -> str:
    marks = _THOUSANDS_MARKS[decimal]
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


def _refuse_ambiguous_points(texts: pd.Series[Any], before: str, after: str) -> None:
    """Files with semicolons mostly come from places where 1.234 is a thousand and more."""
    pointed = texts[matches(texts, rf"{before}[-+]?[0-9.]*\.[0-9]+{after}")]
    if len(pointed) and matches(pointed, rf"{before}[-+]?[1-9][0-9]{{0,2}}(?:\.[0-9]{{3}})+{after}").all():
        raise _ambiguous(pointed)


def _ambiguous(texts: pd.Series[Any]) -> ValueError:
    cell = texts.iloc[0]
    return OptionError(
        f"Column {texts.name!r} holds {cell!r} on line {texts.index[0]:,}, where the "
        f"{'comma' if ',' in cell else 'point'} could mark decimals or thousands. Say which mark is the "
        "decimal one: ",
        Option("decimal", "."),
        " or ",
        Option("decimal", ","),
        ".",
    )
