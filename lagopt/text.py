"""For plugins that print results."""

from collections.abc import Sequence

__all__ = ["format_table"]


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """The cells in left-aligned columns.

    >>> print(format_table([("limit", "verdict"), ("rate", "met")]))
    limit  verdict
    rate   met
    """
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
