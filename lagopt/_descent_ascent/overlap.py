"""Whether the test rows share more rows with other data than chance explains."""

import math
from collections import Counter

_FEWEST_DISTINCT, _SLACK = 50, 2.0


def are_copies(test: Counter[bytes], other: Counter[bytes]) -> bool:
    """Rows may be equal by chance, but not nearly all of those that the test rows have only once."""
    single = [row for row, count in test.items() if count == 1]
    # Where most rows repeat, the table has few different ones.
    is_varied = len(single) >= max(_FEWEST_DISTINCT, 0.9 * len(test))
    return is_varied and sum(row not in other for row in single) < 0.05 * len(single)


def overlap(test: Counter[bytes], other: Counter[bytes]) -> bool:
    """Of the rows that occur just twice in all, let s be split between the two, t in `test` and o in `other`.

    For independent rows of any two populations, the Cauchy-Schwarz inequality gives

        E[s] <= 2 sqrt(E[t] E[o])

    The root of a count has a standard deviation of about 1/2, and each gets four of those as slack.
    """
    split = sum(count == 1 and other[row] == 1 for row, count in test.items())
    in_test = sum(count == 2 and row not in other for row, count in test.items())
    in_other = sum(count == 2 and row not in test for row, count in other.items())
    least = max(0.0, math.sqrt(split) - _SLACK) ** 2
    return least > 2 * (math.sqrt(in_test) + _SLACK) * (math.sqrt(in_other) + _SLACK)
