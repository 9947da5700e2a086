"""The progress bar of a long stage."""

from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm


def bar(
    items: Iterable[Any] | None, stage: str, unit: str, shown: bool | None, total: int | None = None
) -> Any:
    """Unless `shown` says otherwise, it shows on a terminal alone."""
    hidden = None if shown is None else not shown
    return tqdm(items, stage, total, leave=False, disable=hidden, unit=unit, unit_scale=unit == "row")
