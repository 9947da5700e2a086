"""What one cell means, however it is spelled."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

MISSING_ANYWHERE = frozenset({"", "?", "n/a", "#n/a", "nan", "null", "<na>", "\\n"})
# Among words these can be real values: "None" for a test not taken, "NA" for Namibia.
MISSING_AMONG_NUMBERS = frozenset(
    {"na", "n.a", "none", "nil", "nat", "missing", "unknown", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
    | {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
TRUTH = dict.fromkeys(("0", "false", "no", "f", "n"), False) | dict.fromkeys(
    ("1", "true", "yes", "t", "y"), True
)

_INTEGER = re.compile(r"[-+]?[0-9]{1,100}")
_DECIMAL = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]{1,3})?|inf|infinity)")
_SYMBOL = "(?:[a-z]{0,2}\\$|[£¤¥฿\u20a0-\u20c0])"  # The range is Unicode's block of currency signs.
_WORD = "(?:kr|zł|kč|chf|rs|rp|lei)"
_CURRENCY = re.compile(rf"^([-+(]?) ?(?:{_SYMBOL} ?|{_WORD}(?:\. ?| ))| ?(?:{_SYMBOL}| {_WORD})(?=\)?$)")
_GROUPED = re.compile(r"[-+]?[0-9]{1,3}([ '][0-9]{3})+(\.[0-9]+)?")
# A lone comma with no point after it may be a decimal one.
_WITH_COMMAS = re.compile(r"[-+]?[0-9]{1,3}((,[0-9]{3})+\.[0-9]+|(,[0-9]{3}){2,})")
_WHOLE_AMOUNT = re.compile(r"[-+]?[₩¥] ?-?[0-9]{1,3},[0-9]{3}")  # These currencies have no decimals.
_PUNCTUATION = str.maketrans(
    {
        "\N{MINUS SIGN}": "-",
        "\N{RIGHT SINGLE QUOTATION MARK}": "'",
        "\N{LEFT SINGLE QUOTATION MARK}": "'",
        "\N{LEFT DOUBLE QUOTATION MARK}": '"',
        "\N{RIGHT DOUBLE QUOTATION MARK}": '"',
    }
)


def fold(text: str) -> str:
    """The text without its differences of case, spacing and Unicode form."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_PUNCTUATION)
    return " ".join(text.casefold().split())


def key_of(text: str) -> str:
    """One spelling for all of " Male", "male" and "MALE.", and one for 1, 1.0 and "01"."""
    key = fold(text).rstrip(".")
    if _INTEGER.fullmatch(key):
        return str(int(key))  # Not through a float, which would merge long codes.
    if _DECIMAL.fullmatch(key):
        return number_key(float(key))
    return key


def number_key(number: float) -> str:
    return str(int(number)) if number % 1 == 0 and abs(number) < 1e20 else repr(number)


def without_currency(key: str) -> str:
    return _CURRENCY.sub(r"\1", key)


def number_of(key: str) -> float:
    """The number that a key spells without ambiguity, such as "$5", "12%" or "(3)"; else NaN."""
    if _DECIMAL.fullmatch(key):
        return float(key)
    text = without_currency(key)
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    if text.endswith("%"):
        text = text[:-1].rstrip() + "e-2"
    if _GROUPED.fullmatch(text) or _WITH_COMMAS.fullmatch(text) or _WHOLE_AMOUNT.fullmatch(key):
        text = re.sub("[ ',]", "", text)
    return float(text) if _DECIMAL.fullmatch(text) else math.nan


def key_order(key: str) -> tuple[float, str]:
    """Sorts numbers by value, then words by alphabet."""
    return (float(key) if _DECIMAL.fullmatch(key) else math.inf, key)


def order_of(keys: Sequence[str]) -> NDArray[np.int64]:
    """The places of the keys in `key_order`. Only those that tie as numbers are compared as text."""
    numbers = np.array([float(key) if _DECIMAL.fullmatch(key) else math.inf for key in keys])
    order = np.argsort(numbers)
    same = numbers[order][1:] == numbers[order][:-1]
    ties = np.append(same, False)[: len(keys)] | np.append(False, same)[: len(keys)]
    by_text = np.array(sorted(order[ties].tolist(), key=keys.__getitem__), dtype=np.int64)
    order[ties] = by_text[np.argsort(numbers[by_text], kind="stable")]
    return order


def is_boolean(keys: Sequence[str]) -> bool:
    """Whether the keys are a yes and a no, or one of the two."""
    return all(key in TRUTH for key in keys) and len({TRUTH[key] for key in keys}) == len(keys)


def same_in_two_spellings(keys: Sequence[str]) -> list[str]:
    """The keys that seem to stand for one another: Y and yes, or M and F beside male and female."""
    if len(keys) > 2 and all(key in TRUTH for key in keys):
        return list(keys)
    letters = [key for key in keys if len(key) == 1 and key.isalpha()]
    words = [key for key in keys if len(key) > 2 or key == "no"]
    pairs = [(letter, word) for letter in letters for word in words if word[0] == letter]
    matched = {letter for letter, _ in pairs}
    # One alone is as likely a grade beside a word, as in A, B, C and absent.
    is_plain = any(word in ("male", "female", "yes", "no") for _, word in pairs)
    if len(keys) > 2 and (is_plain or len(matched) > 1 or matched == set(letters)):
        return list(dict.fromkeys(key for pair in pairs for key in pair))
    return []


def positions(keys: Iterable[str], known: Sequence[str]) -> NDArray[np.int64]:
    """Each key's place among the known ones, or -1. Yes, true and 1 stand for each other."""
    place = {key: index for index, key in enumerate(known)}
    if is_boolean(known):
        place |= {word: place[key] for key in known for word in TRUTH if TRUTH[word] == TRUTH[key]}
    return np.array([place.get(key, -1) for key in keys], dtype=np.int64)


def listed(values: Sequence[object], most: int = 5) -> str:
    """A few values, quoted, for a message."""
    shown = ", ".join(repr(value) for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"
