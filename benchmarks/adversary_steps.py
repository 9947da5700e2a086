"""Table 2 of Song et al. (2019): D steps of the adversary for each step of the encoder."""

from matplotlib.figure import Figure

from lagopt_fair import Leakage, Rate

from .common import finish
from .data import paper_tables
from .paper_figures import fit, outsider
from .runs import Runs, arguments

# The rate limit, the leakage limit, each D and the seeds. The paper's 0.30 would not bind on Diabetes.
SETTINGS = {"Adult": (10, 0.1, (1, 2, 5, 10), 2), "Diabetes": (20, 0.03, (1, 10), 1)}
QUICK_STEPS = (1, 2)
PANELS = {
    "test_expressiveness_kernel": "I(x;z|u), kernel estimate",
    "leakage_estimate": "I(z;u), audited",
    "test_L_r": "L_r",
    "fit_seconds": "CPU seconds",
}


def plot(table, path):
    by_data = table.groupby("data", sort=False)
    figure = Figure(figsize=(11, 2.5 * len(by_data)), layout="constrained")
    grid = figure.subplots(len(by_data), len(PANELS), squeeze=False)
    for row, (name, rows) in zip(grid, by_data, strict=True):
        for axes, (column, label) in zip(row, PANELS.items(), strict=True):
            axes.plot(rows.D, rows[column], "o", color="C0", ms=4)
            axes.plot(rows.groupby("D")[column].median(), color="C0")
            axes.set(title=name, xlabel="D", ylabel=label, xticks=rows.D.unique())
    figure.savefig(path, dpi=100)


def main():
    given = arguments(__doc__, diabetes=True)
    runs, tables = Runs("adversary_steps", given.quick), paper_tables(given.diabetes)

    def learned(data, rate_limit, leakage_limit, D, seed):
        encoder, figures = fit(tables[data], seed, limits=[Rate(rate_limit), Leakage(leakage_limit, steps=D)])
        return figures | outsider(tables[data], encoder)

    rows = [
        runs.once(learned, data=name, rate_limit=rate, leakage_limit=leakage, D=D, seed=seed)
        for name, (rate, leakage, steps, seeds) in SETTINGS.items()
        if name in tables
        for seed in range(1 if given.quick else seeds)
        for D in (QUICK_STEPS if given.quick else steps)
    ]
    table = runs.write("adversary_steps", rows)
    print(table.groupby(["data", "D"])[list(PANELS)].agg(["median", "min", "max"]).to_string())
    plot(table, runs.folder / "adversary_steps.png")
    runs.close()
    finish({f"every fit meets its limits ({table.met.sum()} of {len(table)})": table.met.all()})


if __name__ == "__main__":
    main()
