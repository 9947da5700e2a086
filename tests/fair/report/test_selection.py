import numpy as np
import pytest

from lagopt_fair._release.report import wording
from lagopt_fair._release.report.selection import Selection, rates_without_ties


def selection(cells, rates):
    """Each cell is a score, a group, whether it is positive, and how many such rows there are."""
    score, group, positive = np.repeat([cell[:3] for cell in cells], [cell[3] for cell in cells], axis=0).T
    return Selection.of(score.astype(float), group, positive == 1, group.max() + 1, np.array(rates))


TWO_LEVELS = [(1, 0, 1, 60), (0, 0, 0, 140), (1, 1, 1, 20), (0, 1, 1, 40), (0, 1, 0, 140)]


def test_figures_match_a_count_by_hand():
    # The top level is 20% of the rows. 10% takes half of it, and 60% takes it and half of the rest.
    found = selection(TWO_LEVELS, [0.1, 0.2, 0.6])
    np.testing.assert_allclose(found.group_rates(), [[0.15, 0.05], [0.3, 0.1], [0.65, 0.55]])
    np.testing.assert_allclose(found.precision(), [1, 1, 100 / 240])
    np.testing.assert_allclose(found.recall(), [40 / 120, 80 / 120, 100 / 120])
    np.testing.assert_allclose(found.impact_ratios()[1], [1, 1 / 3])
    at_the_cut = [figure[1] for figure in found.disparity()]
    assert at_the_cut == pytest.approx([1 / 3, 0.7 / 0.9, 0.2, 2 / 3, 2 / 3])


def test_without_ties_it_takes_the_top_rows():
    generator = np.random.default_rng(0)
    score, group = generator.normal(size=1000), generator.integers(3, size=1000)
    found = Selection.of(score, group, score > 0, 3, np.array([0.13]))
    np.testing.assert_allclose(found.selected.sum(2)[0], np.bincount(group[np.argsort(-score)[:130]]))


def test_the_order_of_tied_rows_favours_no_group():
    found = selection([(0, 0, 0, 100), (0, 1, 0, 300)], [0.01, 0.25, 0.9])
    np.testing.assert_allclose(found.disparity().ratio, 1)


def test_only_the_ends_of_levels_need_no_lots():
    assert rates_without_ties(np.repeat([0.2, 0.9, 0.5], [5, 2, 3])).tolist() == [0.2, 0.5]


def test_a_tiny_group_has_a_rate_but_moves_no_ratio():
    found = selection([*TWO_LEVELS, (0, 2, 0, 10), (1, 3, 1, 10)], [90 / 420])
    assert found.group_rates()[0, 2:] == pytest.approx([0, 1])
    assert np.isnan(found.impact_ratios()[0, 2:]).all()
    assert (found.disparity().ratio[0], found.disparity().gap[0]) == pytest.approx((1 / 3, 0.2))


def test_one_large_group_has_nothing_to_be_compared_with():
    found = selection([(1, 0, 1, 100), (0, 1, 0, 49)], [0.5])
    assert np.isnan([*found.disparity(), found.ratio_by_lot(np.array([0.5]))]).all()


def test_merged_groups_pool_their_rows():
    found = selection([(1, 0, 1, 50), (0, 1, 0, 150), (1, 2, 1, 50), (0, 3, 0, 50)], [1 / 3])
    np.testing.assert_allclose(found.merged(np.array([0, 0, 1, 1])).group_rates(), [[0.25, 0.5]])


def test_one_lottery_in_twenty_falls_under_the_chance_figure():
    group, rates = np.repeat([0, 1, 2], [300, 600, 3000]), np.array([0.2])
    generator = np.random.default_rng(1)
    lots = [Selection.of(generator.random(3900), group, group == 0, 3, rates) for _ in range(600)]
    ratios = np.array([each.disparity().ratio[0] for each in lots])
    assert 0.02 < (ratios < lots[0].ratio_by_lot(rates)[0]).mean() < 0.09


@pytest.mark.parametrize(
    ("value", "shown", "is_under"),
    [(0.7999, "0.79", True), (0.08 / 0.1, "0.80", False), (0.29, "0.29", True)],
)
def test_a_ratio_reads_as_four_fifths_only_if_it_is(value, shown, is_under):
    assert (wording.ratio(value), wording.is_under_four_fifths(value)) == (shown, is_under)
