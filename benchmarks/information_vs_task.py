"""Figure 1 of Song et al. (2019): information against a logistic regression's AUC and parity gap.

Each dot is one fit with fixed multipliers. The line is PCA with as many components, without the sensitive
columns.
"""

from itertools import product

import pandas as pd
from matplotlib.figure import Figure
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from .data import paper_tables
from .paper_figures import fit, vendor
from .runs import Runs, arguments

ON_RATE, ON_LEAKAGE = (0.0, 0.1, 0.2, 1.0, 2.0), (0.1, 0.2, 1.0, 2.0, 5.0)
# Parts of the 5 x 5 grid of Appendix B.
GRIDS = {
    "Adult": list(product(ON_RATE, ON_LEAKAGE[::2])),
    "German": list(product(ON_RATE, ON_LEAKAGE[::2])),
    # Each value of each multiplier once.
    "Diabetes": list(zip(ON_RATE, (1.0, 0.1, 5.0, 0.2, 2.0), strict=True)),
}
QUICK_GRID = [(0.1, 0.1), (0.2, 5.0), (1.0, 1.0)]
# Finite, or the multipliers would be switched off; and out of reach, so that only the multipliers count.
NO_LIMITS = {"rate": 10_000, "leakage": 10}

PANELS = [
    ("test_expressiveness_kernel", "I(x;z|u), kernel estimate", "auc"),
    ("test_expressiveness_lower", "I(x;z|u), lower bound", "auc"),
    ("test_leakage_kernel", "I(z;u), kernel estimate", "parity_gap"),
    ("leakage_estimate", "I(z;u), audited", "parity_gap"),
]


def principal_components(data):
    features = data.train.drop(columns=data.params["sensitive"])
    features = features.drop(columns=data.params.get("id_column", []))
    flags = list(features.select_dtypes(bool))
    numbers = [name for name in features.select_dtypes("number") if not name.endswith("_id")]
    categories = OneHotEncoder(handle_unknown="ignore", max_categories=100, sparse_output=False)
    coding = make_column_transformer(
        ("passthrough", flags),
        (StandardScaler(), numbers),
        (categories, list(features.columns.drop(flags + numbers))),
    )
    return make_pipeline(coding, PCA(data.params["n_components"], random_state=0)).fit(data.train)


def correlations(fits):
    return [
        {"data": name, "fits": len(rows), "x": x, "y": y, "spearman": rows[x].corr(rows[y], "spearman")}
        for name, rows in fits.groupby("data", sort=False)
        for x, _, y in PANELS
    ]


def plot(fits, pca, path):
    figure = Figure(figsize=(11, 2.5 * len(pca) + 0.4), layout="constrained")
    for row, name in zip(figure.subplots(len(pca), len(PANELS), squeeze=False), pca.index, strict=True):
        for axes, (x, label, y) in zip(row, PANELS, strict=True):
            for multiplier, rows in fits[fits.data == name].groupby("on_rate"):
                colour = f"C{ON_RATE.index(multiplier)}"
                axes.plot(rows[x], rows[y], "o", color=colour, ms=4, label=f"rate multiplier {multiplier:g}")
            axes.axhline(pca[y][name], color="black", linestyle="--", linewidth=1, label="PCA")
            axes.set(xlabel=label, ylabel=f"{name}: {'AUC' if y == 'auc' else 'parity gap'}")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=6)
    figure.savefig(path, dpi=100)


def main():
    given = arguments(__doc__, diabetes=True)
    runs, tables = Runs("information_vs_task", given.quick), paper_tables(given.diabetes)

    def fixed(data, on_rate, on_leakage, seed):
        multipliers = {"rate": on_rate, "leakage": on_leakage}
        encoder, figures = fit(tables[data], seed, limits=NO_LIMITS, multipliers=multipliers)
        del figures["met"]
        return figures | vendor(tables[data], encoder)

    def baseline(data):
        return vendor(tables[data], principal_components(tables[data]))

    pca = runs.write("information_vs_task_pca", [runs.once(baseline, data=name) for name in tables])
    rows = [
        runs.once(fixed, data=name, on_rate=on_rate, on_leakage=on_leakage, seed=0)
        for name in tables
        for on_rate, on_leakage in (QUICK_GRID if given.quick else GRIDS[name])
    ]
    fits = runs.write("information_vs_task", rows)
    print(runs.write("information_vs_task_correlations", correlations(pd.DataFrame(rows))))
    plot(fits, pca.set_index("data"), runs.folder / "information_vs_task.png")
    runs.close()


if __name__ == "__main__":
    main()
