"""Which rows train the encoder, which tune and audit it, and which are sealed for the certificate."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

SEALED_SHARE = 0.3
_MOST_SEALED_A_GROUP = 50_000
_MOST_HELD_OUT = 50_000
_FEWEST_PERSONS = 20


class Split(NamedTuple):
    training: NDArray[Any]
    held_out: NDArray[Any]
    sealed: NDArray[Any]


def split_rows(group: NDArray[Any], person: NDArray[Any], seals: bool, seed: int) -> Split:
    """Row numbers, with each person on one side and each group shared out alike.

    The label plays no part: the sealed rows of a group must be a plain random sample of it.
    """
    _, first_row = np.unique(person, return_index=True)
    if len(first_row) < _FEWEST_PERSONS:
        raise ValueError(
            f"The id column has only {len(first_row)} different values, and a fit needs {_FEWEST_PERSONS} "
            "or more persons. Name the column that tells persons apart, or none."
        )
    held_out_share = min(0.12 if seals else 0.2, _MOST_HELD_OUT / len(group))
    generator = np.random.default_rng(seed)
    side = np.zeros(len(first_row), dtype=np.int8)
    for each in np.unique(group):
        members = generator.permutation(np.flatnonzero(group[first_row] == each))
        sealed = min(round(SEALED_SHARE * len(members)), _MOST_SEALED_A_GROUP) if seals else 0
        held_out = max(round(held_out_share * len(members)), min(2, len(members) // 3))
        side[members[:sealed]] = 2
        side[members[sealed : sealed + held_out]] = 1
    return Split(*(np.flatnonzero(side[person] == each) for each in range(3)))
