"""What a limit on a gap states. Each form of z has its own way to train for one and to certify it."""

from collections.abc import Iterable

from .._features.groups import Groups
from .._options import Option, OptionError
from .adversary import GroupLimit


class Gap(GroupLimit):
    """A limit on how far apart two groups can be in the rate of any decision that is made from z.

    It is judged on sealed rows. `of` and `given` say which groups are compared, and among which rows.
    """

    kind = "certified"
    unit = "share"


def gaps_among(terms: Iterable[object]) -> list[Gap]:
    return [term for term in terms if isinstance(term, Gap)]


def refuse_continuous(gap: Gap, groups: Groups) -> None:
    if (name := groups.continuous) is not None:
        raise OptionError(
            f"'{gap.name}' compares groups, and {name!r} is kept continuous, which rules out any gap. Limit "
            "the leakage instead, or cut the column with ",
            Option("cuts", column=name),
            ".",
        )
