"""Decimal commas and thousands marks in a file's text."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._options import Option, OptionError
from .layout import TEXT
from .spelling import fold
from .values import matches

_SIGNS = "[-+()%$£¥\u20a0-\u20c0 \N{NO-BREAK SPACE}\N{MINUS SIGN}]*"
_WORDS = "kr|zł|Kč|lei|Rp|Rs|CHF"
_WITH_THOUSANDS_POINTS = r"R\$|\b(?:kr|zł|Kč|lei|Rp)|[0-9].?€"  # Where a thousand is written 1.000.
_BEFORE, _AFTER = rf"{_SIGNS}(?:R\$|(?:{_WORDS})\.? )?{_SIGNS}", rf"{_SIGNS}(?: (?:{_WORDS})\.?)?"
_EURO = "[€ \N{NO-BREAK SPACE}]*"
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_THOUSANDS_MARKS = {",": f"[.{_SPACES}]", ".": f"[,{_SPACES}]"}  # By the decimal mark.
_EITHER_MARK: tuple[str | Option, ...] = (Option("decimal", "."), " or ", Option("decimal", ","), ".")
LIST_OF_TWO = "[0-9]+,[0-9]+"
_FIRST_TEXTS, _MOST_LISTS = 20, 1_000


@dataclass(frozen=True)
class DecimalHints:
    """What is known of a table's numbers before it is read.

    Attributes:
        codes: The columns in which `1,2` is a category, and no number with a decimal comma.
        fit_had_commas: Whether it is a later table, and the fit's had decimal commas.
        categories: The columns that keep such a cell even if the decimal comma is stated.
    """

    codes: Sequence[str] = ()
    fit_had_commas: bool = False
    categories: Sequence[str] = ()


class DecimalMarks:
    """Finds the columns with decimal commas, from the chunks of one table in their order.

    Spreadsheets write them between semicolons or tabs. `12,5` can only be a decimal, and `1,234` or `1.234`
    may be thousands. So those follow the rest of their column or, between semicolons, the other columns.
    """

    def __init__(self, hints: DecimalHints) -> None:
        self._codes, self._fit_had_commas = {fold(str(name)) for name in hints.codes}, hints.fit_had_commas
        self._categories = {fold(str(name)) for name in hints.categories}
        self._pairs: dict[str, set[str]] = {}  # By column, its first texts such as 1,10.
        self._shown: dict[str, set[str]] = {",": set(), ".": set()}  # By mark, the columns that show it.
        self._assumed: dict[str, tuple[bool, pd.Series[Any]]] = {}  # Whether as commas, and a doubtful cell.

    @property
    def has_commas(self) -> bool:
        return bool(self._shown[","])

    def columns_with_commas(self, columns: Mapping[str, pd.Series[Any]], separator: str | None) -> set[str]:
        """Each column is given as its distinct texts, indexed by line number."""
        names = [name for name in columns if fold(name) not in self._codes]
        found = self._found(columns, names, separator) if separator in (";", "\t") else set()
        for name in names:
            if name in found:
                self._refuse_merging(columns[name], name)
            elif name not in self._shown["."]:
                # A workbook has no separator, and its numbers are spelled with a point by the reader.
                follows_fit = self._fit_had_commas and separator is not None
                if follows_fit or _are_amounts(columns[name]):
                    _refuse_ambiguous_points(columns[name], _BEFORE, _AFTER)
        return found

    def with_stated(self, column: pd.Series[Any], decimal: str) -> pd.Series[Any]:
        """The column, read with the decimal mark that the user gave."""
        rewritten = with_decimal_point(column, decimal)
        if decimal == "," and fold(str(column.name)) in self._categories:
            return rewritten.mask(matches(column, LIST_OF_TWO), column)
        return rewritten

    def check_text(self, frame: pd.DataFrame) -> None:
        """For a table with types, whose columns of text may still hold amounts such as `1.200 €`."""
        for name, column in frame.items():
            if fold(str(name)) in self._codes or column.dtype.kind not in "OU":
                continue
            firsts = column.array[np.flatnonzero(column.notna())[:_FIRST_TEXTS]]
            texts = pd.Series([each for each in firsts if isinstance(each, str)], dtype=TEXT)
            if _are_amounts(texts) or (self._fit_had_commas and matches(texts, _number(",")).any()):
                distinct = [each.strip() for each in column.dropna().unique() if isinstance(each, str)]
                doubtful = _ambiguous_points(pd.Series(distinct, dtype=TEXT), _BEFORE, _AFTER)
                if len(doubtful):
                    raise OptionError(
                        f"Column {name!r} holds the text {doubtful.iloc[0]!r}, where the point could mark "
                        "decimals or thousands. Convert the column to plain numbers, or for a file say which "
                        "mark is the decimal one: ",
                        *_EITHER_MARK,
                    )

    def _refuse_merging(self, texts: pd.Series[Any], name: str) -> None:
        """No program writes one number as both 1,1 and 1,10, but those are two lists of ticks or codes."""
        seen = self._pairs.setdefault(name, set())
        if len(seen) < _MOST_LISTS:
            seen.update(texts[matches(texts, LIST_OF_TWO)].iloc[:_MOST_LISTS].tolist())
            for text in sorted(seen):
                if text.endswith("0") and text[:-1] in seen:
                    raise OptionError(
                        f"Column {name!r} holds both {text[:-1]!r} and {text!r}, which are one number but "
                        "two lists or codes. If they differ, fit with ",
                        Option("types", "category", name),
                        ". If they are numbers, give ",
                        Option("decimal", ","),
                        ".",
                    )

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


def _are_amounts(texts: pd.Series[Any]) -> bool:
    return any(re.search(_WITH_THOUSANDS_POINTS, text) for text in texts.array[:_FIRST_TEXTS].tolist())


def _ambiguous_points(texts: pd.Series[Any], before: str, after: str) -> pd.Series[Any]:
    """The numbers with a point, if each of those points could mark thousands."""
    pointed = texts[matches(texts, rf"{before}[-+]?[0-9.]*\.[0-9]+{after}")]
    could_be = matches(pointed, rf"{before}[-+]?[1-9][0-9]{{0,2}}(?:\.[0-9]{{3}})+{after}")
    return pointed if could_be.all() else pointed.iloc[:0]


def _refuse_ambiguous_points(texts: pd.Series[Any], before: str, after: str) -> None:
    """Files with semicolons mostly come from places where 1.234 is a thousand and more."""
    if len(doubtful := _ambiguous_points(texts, before, after)):
        raise _ambiguous(doubtful)


def _ambiguous(texts: pd.Series[Any]) -> ValueError:
    cell = texts.iloc[0]
    return OptionError(
        f"Column {texts.name!r} holds {cell!r} on line {texts.index[0]:,}, where the "
        f"{'comma' if ',' in cell else 'point'} could mark decimals or thousands. Say which mark is the "
        "decimal one: ",
        *_EITHER_MARK,
    )
