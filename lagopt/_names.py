"""Help with a misspelt name."""

from collections.abc import Iterable
from difflib import get_close_matches


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known names, or all of them if none is near."""
    names = sorted(known)
    if close := get_close_matches(name, names):
        return f"Did you mean {' or '.join(map(repr, close))}?"
    return f"Known: {', '.join(names) or 'none'}."
