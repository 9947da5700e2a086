"""Table 4 and Appendix C of Song et al. (2019): LAFTR beside MIFR and L-MIFR, on the paper's task.

As in the paper, LAFTR's z is read by a network of one hidden layer, and the others' by logistic regression.
The paper gives no multipliers. Each method gets the candidate with the smallest gap of its own notion, among
those about as accurate as the paper's LAFTR, on rows of adult.data.
"""

import warnings

import numpy as np
from matplotlib.figure import Figure
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from lagopt_fair import Encoder, FairEncoder, Leakage, Rate, group_gaps
from lagopt_fair.methods import Method, laftr

from .runs import Runs, arguments
from .tuning import flat, tables, tune_and_test

LEAST_ACCURACY = 0.815
FIGURES = {
    "accuracy": "accuracy",
    "parity": "parity gap",
    "odds_sum": "odds (the sum of two gaps)",
    "opportunity": "opportunity, income >50K",
    "opportunity_low": "opportunity, income <=50K",
}
# Each LAFTR's notion, the class that it takes as positive, and the gap that it aims at.
LAFTR = {
    "LAFTR-DP": ("parity", ">50K", "parity"),
    "LAFTR-EO": ("odds", ">50K", "odds_sum"),
    "LAFTR-EOpp": ("opportunity", ">50K", "opportunity"),
    "LAFTR-EOpp, <=50K": ("opportunity", "<=50K", "opportunity_low"),
}
LAFTR_SETTINGS = [{"dimensions": d, "lambda2": each} for d, each in ((1, 0.3), (1, 1), (8, 0.3), (8, 2))]
CANDIDATES = {
    "L-MIFR": [{"rate": 10, "leakage": 0.1, "odds_leakage": 0.1, "opportunity_leakage": 0.1}],
    "MIFR with the label": [{"label": 50, "lambda1": 1, "lambda2": each} for each in (100, 30, 300)],
    **dict.fromkeys(LAFTR, LAFTR_SETTINGS),
}
# The paper does not say which class its opportunity gap is about, so its figure is drawn beside both.
PAPER = {
    "L-MIFR": (np.nan, 0.057, 0.123, 0.026, 0.026),
    "MIFR with the label": (0.829, 0.037, np.nan, np.nan, np.nan),
    "LAFTR-DP": (0.821, 0.029, 0.244, 0.027, 0.027),
    "LAFTR-EO": (np.nan, 0.125, 0.074, 0.037, 0.037),
    "LAFTR-EOpp": (np.nan, 0.098, 0.154, 0.022, 0.022),
    "LAFTR-EOpp, <=50K": (np.nan, 0.098, 0.154, 0.022, 0.022),
}


def fit(method, setting, table, seed):
    X, y = table.drop(columns="income"), table.income
    if method == "L-MIFR":
        return FairEncoder(["sex"], setting, random_state=seed).fit(X, y)
    if method in LAFTR:
        notion, positive, _ = LAFTR[method]
        return laftr(setting["lambda2"], notion).fit(
            X, y == positive, sensitive="sex", n_components=setting["dimensions"], random_state=seed
        )
    penalties = [(setting["lambda1"], Rate(0)), (setting["lambda2"], Leakage(0))]
    mifr = Method(Encoder, {"reconstruction": 1, "label": setting["label"]}, penalties)
    return mifr.fit(X, y, sensitive="sex", random_state=seed)


def merit(row):
    if row["accuracy"] < LEAST_ACCURACY:
        return -2 + row["accuracy"]
    return -row[LAFTR[row["method"]][2] if row["method"] in LAFTR else "parity"]


def plot(table, path):
    figure = Figure(figsize=(12.5, 3.2), layout="constrained")
    place = {method: -index for index, method in enumerate(CANDIDATES)}
    for index, (axes, name) in enumerate(zip(figure.subplots(1, 5, sharey=True), FIGURES, strict=True)):
        axes.plot(table[name], table.method.map(place), "o", alpha=0.6, label="ours, a dot for each seed")
        axes.plot([PAPER[each][index] for each in place], list(place.values()), "kx", label="the paper")
        axes.set_xlabel(FIGURES[name])
        axes.set_yticks(list(place.values()), list(place))
        axes.grid(axis="y", alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=100)


def main():
    quick = arguments(__doc__).quick
    runs = Runs("laftr", quick)

    def run(method, rows, seed, setting):
        train, judged = tables(rows, quick)
        encoder = fit(method, setting, train, seed)
        network = MLPClassifier((8,), learning_rate_init=1e-2, max_iter=20, random_state=seed)
        vendor = network if method in LAFTR else LogisticRegression()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            vendor.fit(encoder.transform(train), train.income)
        decisions = vendor.predict(encoder.transform(judged))
        high, low = (
            group_gaps(decisions, judged.sex, judged.income, positive=each) for each in (">50K", "<=50K")
        )
        return {
            "accuracy": (decisions == judged.income).mean(),
            "parity": high.parity,
            "odds_sum": high.odds_sum,
            "opportunity": high.opportunity,
            "opportunity_low": low.opportunity,
        }

    tried, tested = tune_and_test(runs, run, CANDIDATES, merit, quick)
    if tried:
        runs.write("laftr_tuning", flat(tried))
    table = runs.write("laftr", flat(tested))
    print(table.groupby("method", sort=False)[list(FIGURES)].median().to_string())
    plot(table, runs.folder / "laftr.png")
    runs.close()


if __name__ == "__main__":
    main()
