"""What is wrong with a table, and what would put it right."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .._options import NamesOptions, Option, OptionError

NEEDS_A_CHOICE = "No remedy is suggested, as the choice is yours."


@dataclass(frozen=True)
class Remedy:
    """Options that mend a fault.

    Attributes:
        effect: What they assume, leave out or no longer protect. It follows the word "This".
        respelling: A name that the user typed, and the column that takes its place in every option.
    """

    options: tuple[Option, ...]
    effect: str
    respelling: tuple[str, str] | None = None


@dataclass(frozen=True)
class Fault:
    """`otherwise` is what the user is told if there is no remedy."""

    error: ValueError
    remedy: Remedy | None = None
    otherwise: str = NEEDS_A_CHOICE


class TableError(OptionError):
    """All faults of a table in one message."""

    faults: Sequence[Fault] = ()

    @classmethod
    def of(cls, faults: Sequence[Fault]) -> "TableError":
        error = cls(*_pieces(faults))
        error.faults = faults
        return error


def options_in(error: ValueError) -> list[Option]:
    return [piece for piece in error.args if isinstance(piece, Option)]


def _pieces(faults: Sequence[Fault]) -> Iterator[str | Option]:
    # One remedy, such as a decimal mark, may mend many columns.
    sharing = Counter(fault.remedy for fault in faults)
    shown = [
        fault
        for index, fault in enumerate(faults)
        if fault.remedy is None or all(fault.remedy != other.remedy for other in faults[:index])
    ]
    if len(shown) > 1:
        yield f"There are {len(shown):,} problems."
    for number, fault in enumerate(shown, start=1):
        if len(shown) > 1:
            yield f"\n{number}. "
        yield from fault.error.args if isinstance(fault.error, NamesOptions) else [str(fault.error)]
        if fault.remedy is None:
            yield f" {fault.otherwise}"
            continue
        yield "\n   Remedy:"
        if fault.remedy.respelling is not None:
            yield " {1!r} in place of {0!r}".format(*fault.remedy.respelling)
        for option in fault.remedy.options:
            yield from (" ", option)
        more = sharing[fault.remedy] - 1
        yield f"\n   This {fault.remedy.effect}." + f" It also mends {more:,} more like it." * (more > 0)
