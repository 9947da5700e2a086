"""Figures 2 and 3 of Song et al. (2019): what learned multipliers reach at each limit, and the parity gap."""

from itertools import product

from matplotlib.figure import Figure

from .common import finish
from .data import paper_tables
from .paper_figures import fit, outsider, vendor
from .runs import Runs, arguments

# The limits on the rate, then those on the leakage.
LIMITS = {
    "Adult": ((5, 10), (0.02, 0.05, 0.1, 0.2)),
    "German": ((2.5, 5, 10), (0.05, 0.2)),
    "Diabetes": ((10, 20), (0.03, 0.3)),
}
QUICK_LIMITS = (5,), (0.05, 0.2)


def plot_values(table, path):
    by_data = table.groupby("data", sort=False)
    figure = Figure(figsize=(3.4 * len(by_data), 5.8), layout="constrained")
    columns = figure.subplots(2, len(by_data), squeeze=False).T
    for column, (name, rows) in zip(columns, by_data, strict=True):
        for axes, limit, on_test in zip(
            column, ("rate", "leakage"), ("test_rate", "test_leakage_outside"), strict=True
        ):
            limits = rows[f"{limit}_limit"]
            axes.plot([0, limits.max()], [0, limits.max()], color="grey", linewidth=1, label="the limit")
            axes.plot(limits, rows[limit], "o", fillstyle="none", label="verdict")
            axes.plot(limits, rows[on_test], "x", label="test rows")
            axes.set(xlabel=f"{limit} limit", ylabel=f"{limit}, nats")
        column[0].set_title(name)
    columns[0][0].legend(frameon=False)
    figure.savefig(path, dpi=100)


def plot_gaps(table, path):
    by_data = table.groupby("data", sort=False)
    figure = Figure(figsize=(3.4 * len(by_data), 3.2), layout="constrained")
    for axes, (name, rows) in zip(figure.subplots(1, len(by_data), squeeze=False)[0], by_data, strict=True):
        for rate, line in rows.groupby("rate_limit"):
            axes.plot(line.leakage_limit, line.parity_gap, "o-", label=f"rate limit {rate:g}")
        axes.axhline(rows.chance_gap.mean(), color="grey", linestyle=":", label="groups shuffled")
        axes.set(title=name, xlabel="leakage limit", ylabel="parity gap", ylim=(0, None))
        axes.legend(frameon=False, fontsize="small")
    figure.savefig(path, dpi=100)


def main():
    given = arguments(__doc__, diabetes=True)
    runs, tables = Runs("value_vs_limit", given.quick), paper_tables(given.diabetes)

    def learned(data, rate_limit, leakage_limit, seed):
        encoder, figures = fit(tables[data], seed, limits={"rate": rate_limit, "leakage": leakage_limit})
        return figures | outsider(tables[data], encoder) | vendor(tables[data], encoder)

    rows = [
        runs.once(learned, data=name, rate_limit=rate, leakage_limit=leakage, seed=0)
        for name in tables
        for rate, leakage in product(*(QUICK_LIMITS if given.quick else LIMITS[name]))
    ]
    table = runs.write("value_vs_limit", rows)
    plot_values(table, runs.folder / "value_vs_limit.png")
    plot_gaps(table, runs.folder / "gap_vs_limit.png")
    runs.close()
    over_rate = (table.test_rate > table.rate_limit).sum()
    over_leakage = (table.test_leakage_outside > table.leakage_limit).sum()
    probed = f"{table.test_leakage_outside.count()} of {len(table)} fits had one"
    finish(
        {
            f"every fit meets its limits ({table.met.sum()} of {len(table)})": table.met.all(),
            f"no fit is over its rate limit on the test rows ({over_rate} are)": not over_rate,
            f"no outside probe is over its leakage limit ({over_leakage} are; {probed})": not over_leakage,
        }
    )


if __name__ == "__main__":
    main()
