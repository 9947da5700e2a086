"""The plots of `fixed_vs_learned`."""

from matplotlib.figure import Figure

COLOURS = {"learned": "tab:blue", "grid": "tab:orange", "replay": "tab:green"}
PANELS = {
    "test_expressiveness_kernel": "I(x; z | u), the paper's kernel estimate",
    "test_expressiveness_lower": "I(x; z | u), lower bound",
    "test_L_r": "L_r (lower is better)",
}


def plot_comparison(standings, path):
    """The paper's Figure 4: a line through the medians, and a dot for each seed."""
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    for axes, (column, title) in zip(figure.subplots(1, len(PANELS)), PANELS.items(), strict=True):
        for side, rows in standings.groupby("side"):
            label = "one learned run" if side == "learned" else f"best feasible of {rows.fits.max()} fixed"
            axes.plot(rows.groupby("leakage_limit")[column].median(), color=COLOURS[side], label=label)
            axes.scatter(rows.leakage_limit, rows[column], color=COLOURS[side], s=14)
        axes.set(title=title, xlabel="leakage limit, nats", xticks=standings.leakage_limit.unique())
        axes.set_ylim(0, 1.1 * standings[column].max())
    figure.axes[0].set_ylabel("nats, on the test rows")
    figure.axes[0].legend(loc="lower right")
    figure.savefig(path, dpi=120)


def plot_grid(runs, rate_limit, path):
    """Where every run lands, which shows how near the grid comes to the limits."""
    labels = {
        "grid": "the grid, under its rate multiplier",
        "learned": "learned",
        "replay": "fixed at a learned run's multipliers",
    }
    figure = Figure(figsize=(11, 4), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    for axes, column in ((left, "test_L_r"), (right, "leakage")):
        axes.axvline(rate_limit, color="grey", linestyle="--", linewidth=1, label="limit")
        for side, rows in runs.groupby("side"):
            marker = "+" if side == "replay" else "o"
            axes.scatter(rows.rate, rows[column], 20, COLOURS[side], marker=marker, label=labels[side])
        axes.set_xlabel("rate, nats")
    for limit in runs.leakage_limit.dropna().unique():
        right.axhline(limit, color="grey", linestyle="--", linewidth=1)
    for multiplier, rows in runs[runs.side == "grid"].groupby("rate_multiplier"):
        place = rows.rate.median(), rows.test_L_r.max()
        left.annotate(f"{multiplier:g}", place, (0, 5), ha="center", textcoords="offset points")
    left.set_xscale("log")
    left.xaxis.set_major_formatter("{x:g}")
    left.margins(0.1)
    left.set_ylabel("L_r on the test rows, nats")
    right.set_ylabel("audited leakage, nats")
    left.legend()
    figure.savefig(path, dpi=120)
