"""Peers under one audit, on the paper's task: a vendor's accuracy against the widest parity gap found.

The vendor trains boosted trees on the z of adult.data. `lagopt_fair.audit` sees the z of adult.test alone.
The worst gap is the audit's, unless the vendor or a linear guess of sex has a wider one. `lookup_gap` stands
apart: it is that of guessing sex from the nearest z of adult.data.
Where a peer has several candidate settings, it gets the best by `merit` on rows of adult.data.
"""

from matplotlib.figure import Figure
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from lagopt_fair import audit, group_gaps

from .peer_methods import NO_LABEL, SEEDLESS, WITH_LABEL
from .runs import Runs, arguments
from .tuning import flat, tables, tune_and_test

PEERS = NO_LABEL | WITH_LABEL
MARKERS = "osD^vP"


def merit(row):
    """Five points of the gap are worth one of accuracy."""
    return row["accuracy"] - 0.2 * row["worst_gap"]


def judge(encoder, train, judged, seed):
    seen, z = encoder.transform(train), encoder.transform(judged)

    def gap_of(guesser):
        return group_gaps(guesser.fit(seen, train.sex).predict(z), judged.sex).parity

    decisions = HistGradientBoostingClassifier(random_state=seed).fit(seen, train.income).predict(z)
    linear = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=1_000))
    findings = audit(z, judged.sex, random_state=seed).findings
    certificate = getattr(encoder, "verdict_", {}).get("parity_gap")
    gaps = {
        "vendor_gap": group_gaps(decisions, judged.sex).parity,
        "linear_gap": gap_of(linear),
        "audit_gap": findings["parity_gap"].value,
    }
    return {
        "accuracy": (decisions == judged.income).mean(),
        **gaps,
        "worst_gap": max(gaps.values()),
        "lookup_gap": gap_of(KNeighborsClassifier(1)),
        "leakage": findings["leakage"].value,
        "certified": certificate.value if certificate else None,
    }


def plot(table, majority, path):
    figure = Figure(figsize=(10, 5), layout="constrained")
    axes = figure.subplots()
    for peers, filled in ((WITH_LABEL, True), (NO_LABEL, False)):
        markers = iter(MARKERS)
        for index, name in enumerate(peers):
            rows, ours = table[table.method == name], name.startswith("FairEncoder")
            style = {"color": f"C{index}", "ms": 12 if ours else 7, "fillstyle": "full" if filled else "none"}
            marker = "*" if ours else next(markers)
            axes.plot(rows.worst_gap, rows.accuracy, marker, label=name, alpha=0.8, **style)
    axes.axhline(majority, color="grey", linestyle=":", label="always the commonest class")
    axes.set(
        xlabel="widest parity gap found (point estimates)",
        ylabel="the vendor's accuracy on adult.test",
        xlim=(-0.02, 1.02),
    )
    axes.grid(alpha=0.2)
    figure.legend(loc="outside right center", frameon=False, title="filled: trained with the label")
    figure.savefig(path, dpi=100)


def main():
    quick = arguments(__doc__).quick
    runs = Runs("peers", quick)

    def run(method, rows, seed, setting):
        train, judged = tables(rows, quick)
        return judge(PEERS[method][0](train, seed, **setting), train, judged, seed)

    candidates = {name: settings for name, (_, settings) in PEERS.items()}
    if quick:
        del candidates["FairEncoder, gap 0.10"]  # The quick run has too few rows to certify it.
    tried, tested = tune_and_test(runs, run, candidates, merit, quick, SEEDLESS)
    if tried:
        runs.write("peers_tuning", flat(tried))
    table = runs.write("peers", flat(tested))
    print(table.drop(columns="seed").groupby("method", sort=False).median(numeric_only=True).to_string())
    plot(table, tables("test", quick)[1].income.value_counts(normalize=True).max(), runs.folder / "peers.png")
    runs.close()


if __name__ == "__main__":
    main()
