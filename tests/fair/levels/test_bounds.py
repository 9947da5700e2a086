"""The certificate of levels, against brute force and known truth."""

from itertools import permutations, product

import numpy as np
import pytest
from scipy import stats

from lagopt.bounds import corner_risks
from lagopt_fair._evidence import histograms
from lagopt_fair._evidence.comparison import Comparison
from lagopt_fair._forms.levels.certification import Certifier
from lagopt_fair._forms.levels.ladder import Rung
from lagopt_fair._forms.levels.quantiles import Ranks
from lagopt_fair._forms.levels.rule import Labelled, Rule, Scored, offsets_of

RISK = 0.05


def limit_of(measure, value, n_groups=2, risk=RISK):
    return Comparison(measure, measure, value, risk, np.arange(n_groups), np.zeros(1, dtype=int))


def is_within(misses, risk=RISK):
    return np.sum(misses) <= stats.binom.ppf(0.999, len(misses), risk)


def every_outcome(bound, first, second):
    """The bound for every pair of counts of two groups at two levels."""
    tables = [[[[a, first - a], [b, second - b]]] for a in range(first + 1) for b in range(second + 1)]
    return np.reshape([bound(table) for table in np.array(tables, dtype=float)], (first + 1, second + 1))


def worst_miss(found, truth, sign=1):
    """The exact chance of a wrong bound, at the worst of a grid of true shares."""
    rates = np.r_[0.001, 0.01, np.linspace(0.03, 0.97, 25), 0.99, 0.999]
    first, second = (stats.binom.pmf(np.arange(size), size - 1, rates[:, None]) for size in found.shape)
    return max(
        first[i] @ (sign * found < sign * truth(np.array([[[p, 1 - p], [q, 1 - q]]])) - 1e-12) @ second[j]
        for (i, p), (j, q) in product(enumerate(rates), repeat=2)
    )


def cut_at(cuts):
    levels = np.arange(cuts.shape[1] + 1)
    return Rule(-levels[None].astype(float), offsets_of(cuts)[:, None], levels)


def labelled(score, group):
    scored = Scored(score[:, None], group, np.ones((len(group), 1)))
    return Labelled(scored, group, np.zeros_like(group), (group.max() + 1, 1))


def true_shares(ranks, atoms, random):
    """Of the levels, after cutting scores that are uniform on (0, 1), or on that many equal atoms."""
    group = np.repeat(np.arange(len(ranks.rows)), ranks.rows)
    score = random.random(len(group))
    cuts = ranks.cuts((np.floor(score * atoms) + 0.37) / atoms if atoms else score, group)
    if cuts is None:
        return None
    below = np.floor(cuts * atoms + 0.63) / atoms if atoms else cuts
    return np.diff(below.clip(0, 1), prepend=0, append=1)[None]


@pytest.mark.parametrize("seed", range(20))
def test_exact_figures_equal_brute_force_over_all_classifiers(seed):
    random = np.random.default_rng(seed)
    counts = random.integers(seed % 2, 9, (2, 3, 1 + seed % 5)).astype(float)
    if seed % 3 == 0:
        counts[0, 1] = 0
    if seed % 4 == 0 and counts.shape[-1] > 1:
        counts[..., 0] = 0
    if seed % 7 == 0:
        counts[1] = 0
    gap, ratio, saved = 0.0, 1.0, 0.0
    for stratum in counts:
        present = stratum[stratum.sum(1) > 0]
        for says_yes, (one, other) in product(
            product((0, 1), repeat=len(stratum.T)), permutations(present, 2)
        ):
            p, q = one @ says_yes / one.sum(), other @ says_yes / other.sum()
            gap, ratio = max(gap, p - q), min(ratio, p / q if q else 1.0)
        # The log loss of the best guess of the group, without the level and with it.
        if len(present):
            saved += stratum.sum() * stats.entropy(stratum.sum(1))
            saved -= sum(level.sum() * stats.entropy(level) for level in stratum.T if level.any())
    assert histograms.gap(counts) == pytest.approx(gap)
    assert histograms.ratio(counts) == pytest.approx(ratio)
    assert histograms.leakage(counts) == pytest.approx(saved / counts.sum(), abs=1e-12)


@pytest.mark.parametrize("risk", [0.2, 0.05, 0.001])
def test_the_corners_leave_exactly_the_risk_uncovered(risk):
    risks = corner_risks(risk)
    edges = np.r_[0, np.sort(risks), 1]
    middles, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    covered = ((middles[:, None, None] > risks) & (middles[:, None] > risks[::-1])).any(-1)
    assert widths @ ~covered @ widths == pytest.approx(risk)


@pytest.mark.parametrize("seed", range(4))
def test_bounds_equal_a_loop_over_pairs_sets_and_corners(seed):
    counts = np.random.default_rng(seed).integers(1, 60, (2, 3, 3)).astype(float)
    counts[:, 0] = counts[:, 0] // 12 + 1  # A small group, whose widest pair would be with itself.
    counts[:, 1:] *= 10
    risks, gap, ratio = corner_risks(RISK), 0.0, 1.0
    for stratum, says_yes in product(counts, list(product((0, 1), repeat=3))[1:-1]):
        yes, no = (stratum @ says_yes)[:, None], (stratum @ np.subtract(1, says_yes))[:, None]
        high, low = stats.beta.isf(risks, yes + 1, no), stats.beta.ppf(risks[::-1], yes, no + 1)
        for one, other in permutations(range(3), 2):
            gap = max(gap, (high[one] - low[other]).max())
            ratio = min(ratio, (low[other] / high[one]).min()) if sum(says_yes) == 1 else ratio
    assert histograms.gap_bound(counts, RISK) == pytest.approx(gap)
    assert histograms.ratio_bound(counts, RISK) == pytest.approx(ratio)


@pytest.mark.parametrize("sizes", [(1, 1), (3, 60), (25, 25)])
def test_exact_coverage_of_two_groups(sizes):
    gaps = every_outcome(lambda counts: histograms.gap_bound(counts, RISK), *sizes)
    ratios = every_outcome(lambda counts: histograms.ratio_bound(counts, RISK), *sizes)
    assert worst_miss(gaps, histograms.gap) <= RISK
    assert worst_miss(ratios, histograms.ratio, -1) <= RISK


@pytest.mark.parametrize("sizes", [(2, 50), (20, 20)])
def test_exact_coverage_of_the_leakage(sizes):
    found = every_outcome(lambda counts: histograms.leakage_bound(counts, RISK, 0.3), *sizes)
    assert worst_miss(found, lambda truth: histograms.leakage(truth * np.array(sizes)[:, None])) <= RISK


@pytest.mark.parametrize("sizes", [(500, 500), (20, 980), (50,) * 20])
@pytest.mark.parametrize("limit", [0.02, 0.2])
def test_the_leakage_bound_allows_for_a_level_that_was_never_seen(sizes, limit):
    sizes = np.array(sizes, dtype=float)[:, None]
    seen = sizes * [1.0, 0.0]
    truth = seen.copy()
    unseen = 1 - RISK ** (1 / sizes[0, 0])  # A level of the first group alone, missed with chance RISK.
    truth[0] = sizes[0] * [1 - unseen, unseen]
    assert histograms.leakage_bound(seen[None], RISK, limit) >= histograms.leakage(truth[None])


def test_the_leakage_bound_is_the_best_that_its_inequality_gives():
    counts = np.array([[[130.0, 70], [900, 900]]])
    t, r = np.linspace(0.01, 0.9, 400)[:, None], np.linspace(1e-9, 10, 500)
    k = ((1 - r ** (1 - t) + (1 - t) * (r - 1)) / (r * np.log(r) - r + 1)).min(1)
    best = ((t[:, 0] * histograms.leakage(counts) + np.log(1 / RISK) / 2000) / k).min()
    assert histograms.leakage_bound(counts, RISK, best) == pytest.approx(best, rel=1e-3)


@pytest.mark.parametrize("rates", [(0.6, 0.4), (0.002, 0.02)])
def test_twenty_groups_need_no_union_bound(rates):
    random, first = np.random.default_rng(0), np.r_[rates, np.full(18, np.mean(rates))]
    truth, sizes = np.c_[first, 1 - first], np.r_[400, 400, np.full(18, 10**6)]
    draws = random.multinomial(sizes, truth, (250, 1, 20)).astype(float)
    assert is_within([histograms.gap_bound(each, RISK) < histograms.gap(truth[None]) for each in draws])
    assert is_within([histograms.ratio_bound(each, RISK) > histograms.ratio(truth[None]) for each in draws])


def test_nothing_is_certified_of_what_has_no_rows():
    full = np.full((2, 2, 2), 5000.0)
    for empty in (np.s_[0, 0], np.s_[1]):
        counts = full.copy()
        counts[empty] = 0
        assert histograms.gap_bound(counts, RISK) >= 0.5
        assert histograms.ratio_bound(counts, RISK) < 1e-9
        assert histograms.leakage_bound(counts, RISK, 0.1) >= np.log(2)
    assert histograms.ratio_bound(full * [1, 0], RISK) < 1e-9
    assert histograms.gap_bound(full * [1, 0], RISK) >= 1 - RISK ** (1 / 5000)


def test_bounds_are_not_uselessly_loose():
    counts, error = np.full((1, 20, 2), 1000.0), np.sqrt(2 * 0.25 / 2000)
    assert 1.645 * error < histograms.gap_bound(counts, RISK) < 2.4 * error
    assert 1.645 * error < -np.log(histograms.ratio_bound(counts, RISK)) / 2 < 2.4 * error
    assert histograms.leakage_bound(counts[:, :2], RISK, 0.005) < 0.005
    ranks = Ranks.of(np.full((2, 2), 0.5), np.array([2000, 2000]), np.zeros(2, dtype=int))
    assert (
        1.96 * error
        < ranks.bounds([limit_of("gap", 0.1)], RISK, 1, np.random.default_rng(0))[0]
        < 2.2 * error
    )


@pytest.mark.parametrize(
    ("rows", "level_shares", "window", "atoms"),
    [
        ((300, 300), (0.5, 0.5), 0, 0),
        ((6, 300), (0.3, 0.4, 0.3), 0, 0),
        ((200, 200), (0.02, 0.98), 0, 0),
        ((40,) * 20, (0.5, 0.5), 0, 0),
        ((200, 200), (0.3, 0.3, 0.4), 3, 50),
        ((200, 200), (0.5, 0.5), 25, 5),
    ],
)
def test_ranks_cover_the_true_shares(rows, level_shares, window, atoms):
    random, n_groups = np.random.default_rng(0), len(rows)
    ranks = Ranks.of(np.tile(level_shares, (n_groups, 1)), np.array(rows), np.full(n_groups, window))
    gap, ratio = ranks.bounds(
        [limit_of("gap", 0.2, n_groups), limit_of("ratio", 0.6, n_groups)], RISK, 1, random
    )
    found = [true_shares(ranks, atoms, random) for _ in range(1000 if n_groups == 2 else 300)]
    assert np.mean([each is None for each in found]) < 0.5
    assert is_within(
        [s is not None and (histograms.gap(s) > gap or histograms.ratio(s) < ratio) for s in found]
    )


def test_ranks_simulate_the_order_statistics_at_the_ends_of_the_window():
    ranks = Ranks(np.array([[0, 4, 5], [3, 10, 19]]), np.array([9, 19]), np.array([0, 2]))
    low, high, _ = np.split(ranks._shares_below(20_000, np.random.default_rng(0)), [3, 6], axis=1)
    assert low.mean(-1) == pytest.approx(np.array([[0, 4, 5], [1, 8, 17]]) / [[10], [20]], abs=0.005)
    assert high.mean(-1) == pytest.approx(np.array([[1, 5, 6], [6, 13, 20]]) / [[10], [20]], abs=0.005)


def test_a_cut_never_leaves_its_window():
    score, group = np.r_[0.0, 1, np.full(7, 2.0), 3], np.zeros(10, dtype=int)
    assert Ranks(np.array([[5]]), np.array([10]), np.array([2])).cuts(score, group) is None
    assert Ranks(np.array([[5]]), np.array([10]), np.array([3])).cuts(score, group) == 1.5


@pytest.mark.parametrize("tries", [1, 40])
def test_the_error_of_the_simulation_is_part_of_the_risk(tries, monkeypatch):
    monkeypatch.setattr(
        Ranks, "_simulated", lambda self, limits, draws, random: np.arange(draws)[None] / draws
    )
    ranks = Ranks(np.array([[5], [5]]), np.array([10, 10]), np.zeros(2, dtype=int))
    (found,) = ranks.bounds([limit_of("gap", 0.5)], RISK, tries, None)
    failed, rates = round(9999 - found * 10_000), np.linspace(0, RISK, 501)
    assert (rates + tries * stats.binom.cdf(failed, 10_000, rates)).min() <= RISK
    assert failed > 350


def certify(rungs, training, sealed, expected, limits, seed):
    return Certifier(training, sealed, expected, seed).certify(rungs, limits)


def rung_at(cuts, utility, forecast):
    counts = 1000 * np.array([[[0.5 + forecast, 0.5 - forecast]], [[0.5, 0.5]]])
    return Rung(cut_at(np.array(cuts)[:, None]), counts, utility, shift=0.0)


def test_the_ladder_stops_at_the_first_rung_that_fails_any_limit():
    rows = labelled(np.tile(np.linspace(0, 1, 2000), 2), np.repeat([0, 1], 2000))
    rungs = [rung_at([0.5, 0.5], 1, 0), rung_at([0.5, 0.6], 2, 0.01), rung_at([0.4, 0.4], 3, 0.02)]
    limits = [limit_of("leakage", 0.5), limit_of("gap", 0.1)]
    assert certify(rungs, rows, rows, np.full((2, 1), 2000), limits, 0).rule is rungs[0].rule
    assert certify(rungs[1:], rows, rows, np.full((2, 1), 2000), limits, 0).rule.n_levels == 1


def test_the_ladder_after_tied_ranks_has_only_the_risk_set_aside():
    group, score = np.repeat([0, 1], 2000), np.tile(np.linspace(0, 1, 2000), 2)
    training, sealed = labelled(score, group), labelled(np.where(abs(score - 0.5) < 0.1, 0.45, score), group)
    rung, limits = rung_at([0.5, 0.5], 1, 0), [limit_of("gap", 0.1)]
    found = certify([rung], training, sealed, np.full((2, 1), 2000), limits, 0)
    assert found.rule is rung.rule
    assert found.bounds == pytest.approx([limits[0].bound(sealed.counts(rung.rule), 1 / 20)])


def test_a_ladder_that_ends_early_falls_back_on_ranks_and_both_share_the_risk(monkeypatch):
    group, score = np.repeat([0, 1], 2000), np.tile(np.linspace(0, 1, 2000), 2)
    rows, limits, risks = labelled(score, group), [limit_of("gap", 0.1)], []
    rungs = [rung_at([0.5, 0.8], 1, 0), rung_at([0.5, 0.5], 2, 0.01)]
    simulate, bound = Ranks.bounds, Comparison.bound

    def only_the_first(self, limits, risk, *rest):
        risks.append(risk)
        return simulate(self, limits, risk, *rest) if self.below[0] == self.below[1] else [1.0]

    monkeypatch.setattr(Ranks, "bounds", only_the_first)
    monkeypatch.setattr(Comparison, "bound", lambda *args: tested.extend(args[2:]) or bound(*args))
    tested = []
    found = certify(rungs, rows, rows, np.full((2, 1), 2000), limits, 0)
    assert found.rung is rungs[0]
    assert limits[0].exact(rows.counts(found.rule)) == 0
    assert risks[-1] + max(tested) * RISK < RISK


def test_a_group_is_not_compared_with_itself():
    counts = np.array([[[5.0, 5], [5e5, 5e5]]])
    assert histograms.gap_bound(counts, RISK) < 0.4
    assert histograms.ratio_bound(counts, RISK) > 0.25


def test_a_middle_level_may_gain_or_lose_at_both_of_its_cuts():
    ranks = Ranks.of(np.tile([0.4, 0.2, 0.4], (2, 1)), np.full(2, 10**8), np.full(2, 10**6))
    found = ranks.bounds([limit_of("gap", 0.1), limit_of("ratio", 0.8)], RISK, 1, np.random.default_rng(0))
    assert found == pytest.approx([0.22 - 0.18, 0.18 / 0.22], abs=0.002)


def test_ranks_meet_several_limits_together(monkeypatch):
    gaps = np.linspace(0, 0.104, 10_000)  # Each limit alone fails in 3.8% of the draws, and never both.
    monkeypatch.setattr(Ranks, "_simulated", lambda *_: np.array([gaps, gaps[::-1]]))
    ranks = Ranks(np.array([[5], [5]]), np.array([10, 10]), np.zeros(2, dtype=int))
    assert min(ranks.bounds([limit_of("gap", 0.1)] * 2, RISK, 1, None)) > 0.1


def test_ranks_leave_out_the_draws_that_are_worst_for_any_limit(monkeypatch):
    gaps = np.linspace(0, 0.1, 10_000)
    monkeypatch.setattr(Ranks, "_simulated", lambda *_: np.array([gaps, gaps[::-1] / 100]))
    ranks = Ranks(np.array([[5], [5]]), np.array([10, 10]), np.zeros(2, dtype=int))
    assert 0.095 < ranks.bounds([limit_of("gap", 0.1)] * 2, RISK, 1, None)[0] < 0.097
