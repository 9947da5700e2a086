"""What a limit on a gap states. Each form of z has its own way to train for one and to certify it."""

from collections.abc import Iterable
from typing import NoReturn

from lagopt import Sense

from .._features.groups import Groups
from .._options import Option, OptionError
from .adversary import GroupLimit
from .encoded import Encoded


class Gap(GroupLimit):
    """A limit on how far apart two groups can be in the rate of any decision that is made from z.

    It is judged on sealed rows. `of` and `given` say which groups are compared, and among which rows.
    """

    kind = "certified"
    unit = "share"


class ParityRatio(Gap):
    """The least ratio between two groups' rates of any decision that is made from z.

    0.8 is the four-fifths rule. It holds for a rejection as for a selection. It is certified on levels, and
    no other form of z takes it.
    """

    registered_as = "parity_ratio"
    sense = Sense.AT_LEAST
    falls_with_noise = False

    def __call__(self, output: Encoded, /) -> NoReturn:
        raise ValueError(
            f"'{self.name}' cannot be a term of a Problem. Give it to FairEncoder or FairClassifier."
        )


def gaps_among(terms: Iterable[object]) -> list[Gap]:
    return [term for term in terms if isinstance(term, Gap)]


def refuse_continuous(gap: GroupLimit, groups: Groups) -> None:
    if (name := groups.continuous) is not None:
        raise OptionError(
            f"'{gap.name}' compares groups, and {name!r} is kept continuous, which rules out any gap. Limit "
            "the leakage instead, or cut the column with ",
            Option("cuts", column=name),
            ".",
        )
