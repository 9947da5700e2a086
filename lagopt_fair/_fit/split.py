"""Which rows train the encoder, which tune and audit it, and which are sealed for the certificate."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

SEALED_SHARE = 0.3
MOST_SEALED_A_GROUP = 50_000
_MOST_HELD_OUT = 50_000
FEWEST_PERSONS = 20


class Split(NamedTuple):
    training: NDArray[Any]
    held_out: NDArray[Any]
    sealed: NDArray[Any]


def split_rows(
    group: NDArray[Any], person: NDArray[Any], seals: bool, seed: int, *, merges_groups: bool = False
) -> Split:
    """Row numbers, with each person on one side and each group shared out alike.

    The sealed rows of whatever a certificate compares must be a plain random sample of it. So the label plays
    no part, and nor do the groups where a limit `merges_groups` or a person is in several.
    """
    _, first_row = np.unique(person, return_index=True)
    if len(first_row) < FEWEST_PERSONS:
        raise ValueError(
            f"The id column has only {len(first_row)} different values, and a fit needs {FEWEST_PERSONS} "
            "or more persons. Name the column that tells persons apart, or none."
        )
    held_out_share = min(0.12 if seals else 0.2, _MOST_HELD_OUT / len(group))
    generator = np.random.default_rng(seed)
    side = np.zeros(len(first_row), dtype=np.int8)
    of_person = group[first_row]
    if seals:
        strata = 0 * of_person if merges_groups or (of_person[person] != group).any() else of_person
        most = MOST_SEALED_A_GROUP * len(np.unique(group)) // len(np.unique(strata))
        for each in np.unique(strata):
            members = generator.permutation(np.flatnonzero(strata == each))
            side[members[: min(round(SEALED_SHARE * len(members)), most)]] = 2
    for each in np.unique(of_person):
        persons = int((of_person == each).sum())
        members = generator.permutation(np.flatnonzero((of_person == each) & (side == 0)))
        side[members[: max(round(held_out_share * persons), min(2, len(members) // 3))]] = 1
    if not (side == 1).any():
        raise ValueError("No group has persons enough to hold some out. Merge groups, or give more rows.")
    return Split(*(np.flatnonzero(side[person] == each) for each in range(3)))
