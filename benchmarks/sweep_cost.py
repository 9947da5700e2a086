"""What a sweep of 25 limits costs beside single fits, and whether its encoders are as good and as safe.

Every sixth limit is also fitted from scratch. Both encoders are then measured on the test rows.
"""

import time

import numpy as np
from matplotlib.figure import Figure
from sklearn.base import clone

from lagopt_fair import FairEncoder, sweep
from lagopt_fair.datasets import load_adult, load_paper_adult

from .common import finish, outside_leakage
from .runs import Runs, arguments

SWEEPS = {
    "leakage": (load_paper_adult, {"limits": {"rate": 10}}, np.geomspace(0.2, 0.02, 25)),
    "parity_gap": (load_adult, {"limits": {}, "objective": "label"}, np.geomspace(0.3, 0.1, 25)),
}


def timed(work, *arguments):
    start = time.process_time()
    return work(*arguments), time.process_time() - start


def compared(name, every):
    load, params, limits = SWEEPS[name]
    train, test = load()
    y, test_y = train.pop("income"), test.pop("income")
    template = FairEncoder("sex", form="gaussian", random_state=0, on_unmet="warn", **params)

    def row(how, encoder, seconds, probed):
        verdict = encoder.verdict_[name]
        figures = {"swept": name, "how": how, "limit": verdict.limit, "value": verdict.value}
        figures |= {"met": all(each.met for each in encoder.verdict_.values()), "cpu_seconds": seconds}
        if probed and name == "leakage":
            found = outside_leakage(encoder.transform(train), train.sex, encoder.transform(test), test.sex)
            figures["outside_leakage"] = max(found.values())
        return figures | {"test_loss": -encoder.score(test, test_y)}

    swept, seconds = timed(sweep, template, {name: limits}, train, y)
    rows = [
        row("sweep", encoder, seconds / len(limits), index % every == 0)
        for index, encoder in enumerate(swept.encoders)
    ]
    for encoder in swept.encoders[::every]:
        rows.append(row("single fit", *timed(clone(encoder).fit, train, y), True))
    return {"rows": rows}


def plot(table, path):
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    for index, (name, rows) in enumerate(table.groupby("swept"), start=1):
        axes = figure.add_subplot(1, table.swept.nunique(), index)
        for (how, part), style in zip(rows.groupby("how"), ("s", ".-"), strict=True):
            axes.plot(part.limit, part.test_loss, style, label=how)
        axes.set(xlabel=f"{name} limit", ylabel="objective on the test rows, nats")
        axes.locator_params(axis="x", nbins=5)
        axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main():
    quick = arguments(__doc__).quick
    runs = Runs("sweep_cost", quick)
    names = ["leakage"] if quick else SWEEPS
    rows = [row for name in names for row in runs.once(compared, name=name, every=24 if quick else 6)["rows"]]
    table = runs.write("sweep_cost", rows)
    plot(table, runs.folder / "sweep_cost.png")
    runs.close()
    seconds = table.groupby(["swept", "how"]).cpu_seconds.mean().unstack()
    fits = 25 * seconds["sweep"] / seconds["single fit"]
    print(seconds, fits, sep="\n")
    finish(
        {f"25 {name} limits cost at most 5 single fits": cost <= 5 for name, cost in fits.items()}
        | {"every setting is met": table.met.all()}
        | {
            f"none of {table.outside_leakage.count()} outside probes is over its limit": not (
                table.outside_leakage > table.limit
            ).any()
        }
    )


if __name__ == "__main__":
    main()
