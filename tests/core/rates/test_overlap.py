"""Test rows that the model has partly trained on certify nothing."""

from collections import Counter

import numpy as np
import pytest
import torch

from lagopt import at_least
from lagopt._descent_ascent.overlap import are_copies, overlap
from tests.core.rates.people import VIEW, people, problem


@pytest.mark.parametrize("argument", ["data", "validation"])
def test_test_rows_of_which_a_few_are_seen_are_refused(argument):
    given = {"data": [people(3_000, 0)], "validation": [people(3_000, 1)]}
    new = people(2_000, 2)
    leaky = [torch.cat([fresh, seen[:40]]) for fresh, seen in zip(new, given[argument][0], strict=True)]
    recall = at_least(VIEW.recall(), 0.8)
    assert problem(recall, test=[new], **given).start().steps == 0
    with pytest.raises(ValueError, match=f"same rows as {argument}=,"):
        problem(recall, test=[leaky], **given).start()


@pytest.mark.parametrize("sizes", [(500, 500), (300, 5_000), (2_000, 200)])
def test_rows_that_are_equal_by_chance_pass(sizes):
    random = np.random.default_rng(0)
    draws = [lambda size, kinds=kinds: random.integers(kinds, size=size) for kinds in (5, 500, 5_000, 10**5)]
    for draw in 20 * [*draws, lambda size: random.zipf(1.2, size)]:
        test, other = (Counter(draw(size).tolist()) for size in sizes)
        assert not overlap(test, other)
        assert not are_copies(test, other)
