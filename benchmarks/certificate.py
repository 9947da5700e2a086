"""The certificate on made-up populations whose total variation is known, and its cost at 100,000 rows."""

import itertools
import time

import torch
from scipy import stats

from lagopt_fair._evidence.sample import Sample
from lagopt_fair._forms.gaussian.certificate import certify

from .common import finish, peak_megabytes, record, use_one_thread

DRAWS = 200


def gaussian(shifts, sizes, dimensions=1):
    """Means scatter by 0.6 and the noise is 0.8, so a group's z is a shifted unit Gaussian."""
    group = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    mean = 0.6 * torch.randn(len(group), dimensions)
    mean[:, 0] += torch.tensor(shifts)[group]
    truth = max(2 * stats.norm.cdf(abs(a - b) / 2) - 1 for a, b in itertools.combinations(shifts, 2))
    return Sample(mean, torch.full_like(mean, 0.8), group, 0 * group, torch.arange(len(group))), truth


def coin(chances, sizes):
    """z is one of two far points. A row then moves the estimate all that it can: the hardest case."""
    group = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    mean = 40 * torch.bernoulli(torch.tensor(chances)[group])[:, None]
    return Sample(mean, torch.ones_like(mean), group, 0 * group, torch.arange(len(group))), max(
        chances
    ) - min(chances)


POPULATIONS = {
    "Gaussian, 500 and 500": lambda: gaussian([0.0, 0.5], [500, 500]),
    "Gaussian, 15 and 1000": lambda: gaussian([0.0, 1.0], [15, 1000]),
    "Gaussian in 4 dimensions, 30, 100 and 400": lambda: gaussian([0.0, 0.2, 0.8], [30, 100, 400], 4),
    "two points, 500 and 500": lambda: coin([0.4, 0.6], [500, 500]),
    "two points, 20 and 1000": lambda: coin([0.5, 0.9], [20, 1000]),
    "two points, 8 groups of 200": lambda: coin([0.3, 0.7] + [0.5] * 6, [200] * 8),
}


def main():
    use_one_thread()
    torch.manual_seed(0)
    many, _ = gaussian([0.0, 0.1], [33_000, 67_000], 6)
    before, start = peak_megabytes(), time.perf_counter()
    certify(many, (1, 2), 0.05)
    cost = {"rows": len(many), "seconds": time.perf_counter() - start, "added_MiB": peak_megabytes() - before}
    record("certificate_cost", [cost])

    rows = []
    for name, draw in POPULATIONS.items():
        sample, truth = draw()
        shape = (1, len(sample.group.unique()))
        bounds = torch.tensor([certify(draw()[0], shape, 0.05).bound for _ in range(DRAWS)])
        below = int((bounds < truth).sum())
        rows.append(
            {"population": name, "truth": truth, "median_bound": float(bounds.median()), "below_truth": below}
        )
        table = record("certificate_coverage", rows)
    finish(
        {
            f"below the truth in at most 5% of {DRAWS} draws": (table.below_truth <= 0.05 * DRAWS).all(),
            "100,000 rows in seconds and bounded memory": cost["seconds"] < 20 and cost["added_MiB"] < 200,
        }
    )


if __name__ == "__main__":
    main()
