"""Fixed against learned multipliers on the paper's task: Figure 4 and Table 3 of Song et al. (2019).

Every run is a `FairEncoder` fit from scratch. Within a seed, both sides have the same rows, first weights,
networks, batches, step sizes and audit. The learned side is the default fit. A fixed run takes as many steps
as the longest learned run that it is set against, repairs included, and gets no added noise.
"""

import dataclasses
import functools
import itertools
import time
import warnings

import pandas as pd

from lagopt_fair import FairEncoder, LimitWarning, Reconstruction, Task, information
from lagopt_fair._forms.gaussian import defaults
from lagopt_fair._problem.terms import constraints_of
from lagopt_fair.datasets import load_paper_adult

from .common import finish
from .fixed_vs_learned_plots import plot_comparison, plot_grid
from .runs import Runs, arguments

RATE = 10
LEAKAGES, QUICK_LEAKAGES = (0.05, 0.1, 0.15, 0.2), (0.1,)
GRID = (0.0, 0.1, 0.2, 1.0, 2.0), (0.1, 0.2, 1.0, 2.0, 5.0)
QUICK_GRID = (0.2, 1.0), (0.1, 1.0)
REPLAYED_LEAKAGE = 0.1
ALL_FOUR = {"rate": RATE, "leakage": 0.1, "odds_leakage": 0.1, "opportunity_leakage": 0.1}
FIRST_MULTIPLIER, QUICK_FIRST_MULTIPLIER, MOST_FITS = 0.1, 0.4, 10
ESTIMATES = ("rate", "expressiveness_kernel", "expressiveness_lower", "leakage_kernel")

tables = functools.cache(load_paper_adult)


def default_solver(limits):
    train, _ = tables()
    task = Task.learn(train.drop(columns="income"), sensitive=["sex"])
    return defaults.choose([Reconstruction()], constraints_of(limits, 0.95), task).solver


def fit(limits, seed, **settings):
    """Figures named after a limit are the verdict's, from the held-out rows."""
    train, test = tables()
    X, y = train.drop(columns="income"), train.income
    encoder = FairEncoder(["sex"], limits, on_unmet="warn", progress=False, random_state=seed, **settings)
    start = time.process_time()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", LimitWarning)
        encoder.fit(X, y)
    seconds = time.process_time() - start
    figures = {
        "fit_seconds": seconds,
        "steps": int(encoder.history_.index[-1]),
        "noise_share": encoder.fitted_.form.model.noise_share,
        **{f"{name}_multiplier": each.multiplier for name, each in encoder.verdict_.items()},
        **{name: each.value for name, each in encoder.verdict_.items()},
        "test_L_r": -encoder.score(test),
    }
    # The estimates take a fifth as long as a fit, and a run over the rate limit is never picked.
    if encoder.verdict_["rate"].met:
        found = information(encoder, test.drop(columns="income"), reference=X)
        figures |= {f"test_{name}": getattr(found, name) for name in ESTIMATES}
    return figures


def fixed(limits, multipliers, least_steps, seed):
    solver = dataclasses.replace(default_solver(limits), steps=least_steps, tolerance=None)
    figures = fit(limits, seed, multipliers=multipliers, solver=solver)
    if figures["steps"] < least_steps or figures["noise_share"]:
        raise RuntimeError(f"A fixed run was cut short or given noise, so it is no fair rival: {figures}")
    return figures


def unmet(run, limits):
    return [name for name, limit in limits.items() if not run[name] <= limit]


def labelled(run, side, **columns):
    settings = ("limits", "multipliers", "least_steps", "cpu_seconds")
    return {"side": side, **columns, **{name: run[name] for name in run if name not in settings}}


def standing(side, tried, limits):
    """A search's cost, and its best feasible run. The test rows pick that run, which favours a search."""
    feasible = [run for run in tried if not unmet(run, limits)]
    best = min(feasible, key=lambda run: run["test_L_r"], default={"seed": tried[0]["seed"]})
    return labelled(
        best,
        side,
        leakage_limit=limits["leakage"],
        fits=len(tried),
        feasible_fits=len(feasible),
        all_steps=sum(run["steps"] for run in tried),
        all_seconds=sum(run["fit_seconds"] for run in tried),
    )


def grid_against_learned(runs, leakages, grid, seed):
    """The standing of each side at each limit, and every run."""
    all_limits = [{"rate": RATE, "leakage": leakage} for leakage in leakages]
    if any(default_solver(limits) != default_solver(all_limits[0]) for limits in all_limits):
        raise RuntimeError("These limits get different default solvers, so one grid cannot serve them all.")
    learned_runs = [runs.once(fit, limits=limits, seed=seed) for limits in all_limits]
    steps = max(run["steps"] for run in learned_runs)
    # A fixed multiplier ignores its limit, and so does the audit.
    grid_runs = [
        runs.once(
            fixed,
            limits=all_limits[0],
            multipliers={"rate": on_rate, "leakage": on_leakage},
            least_steps=steps,
            seed=seed,
        )
        for on_rate, on_leakage in itertools.product(*grid)
    ]
    standings, every_run = [], [labelled(run, "grid") for run in grid_runs]
    for limits, run in zip(all_limits, learned_runs, strict=True):
        standings += [standing("learned", [run], limits), standing("grid", grid_runs, limits)]
        every_run.append(labelled(run, "learned", leakage_limit=limits["leakage"]))
        if limits["leakage"] == REPLAYED_LEAKAGE:
            # Tells what learning gains by finding the multipliers from what it gains by moving them.
            found = {name: run[f"{name}_multiplier"] for name in limits}
            replay = runs.once(fixed, limits=limits, multipliers=found, least_steps=run["steps"], seed=seed)
            every_run.append(labelled(replay, "replay", leakage_limit=limits["leakage"]))
    return standings, every_run


def doubling_against_learned(runs, first_multiplier, seed):
    """Every broken limit's multiplier is doubled at once, which takes fewer fits than one at a time."""
    run = runs.once(fit, limits=ALL_FOUR, seed=seed)
    multipliers, tried = dict.fromkeys(ALL_FOUR, first_multiplier), []
    for _ in range(MOST_FITS):
        tried.append(
            runs.once(fixed, limits=ALL_FOUR, multipliers=multipliers, least_steps=run["steps"], seed=seed)
        )
        if not (broken := unmet(tried[-1], ALL_FOUR)):
            break
        multipliers = multipliers | {name: 2 * multipliers[name] for name in broken}
    standings = [standing("learned", [run], ALL_FOUR), standing("doubling", tried, ALL_FOUR)]
    return standings, [labelled(run, "learned"), *(labelled(each, "doubling") for each in tried)]


def targets(figure_4, table_3):
    ours, grid = (
        figure_4[figure_4.side == side].set_index(["seed", "leakage_limit"]) for side in ("learned", "grid")
    )
    all_four = table_3[table_3.side == "learned"]
    no_worse = (ours.test_L_r <= 1.02 * grid.test_L_r) | (grid.feasible_fits == 0)
    compared = (grid.feasible_fits > 0).sum()
    return {
        "every learned run is feasible": (ours.feasible_fits == 1).all(),
        f"its L_r is at most 2% above the best feasible fixed run's ({compared} compared)": compared > 0
        and no_worse.all(),
        "one default fit meets all four limits, every seed": (all_four.feasible_fits == 1).all(),
        "with L_r <= 3.0 on the test rows": (all_four.test_L_r <= 3.0).all(),
    }


def record(runs, name, by_seed):
    """Write the standings and the runs behind them, and print the standings' medians."""
    standings, every_run = (list(itertools.chain(*part)) for part in zip(*by_seed, strict=True))
    shown = ["fits", "feasible_fits", "all_steps", "all_seconds", "test_L_r", "test_expressiveness_lower"]
    # The targets are judged before any rounding.
    table = pd.DataFrame(standings)
    print(table.groupby(["leakage_limit", "side"])[shown].median().round(2).to_string())
    runs.write(name, standings)
    return table, runs.write(f"{name}_runs", every_run)


def main():
    given = arguments(__doc__, seeds=3)
    quick = given.quick
    runs = Runs("fixed_vs_learned", quick)
    seeds = range(1 if quick else given.seeds)
    leakages, grid = (QUICK_LEAKAGES, QUICK_GRID) if quick else (LEAKAGES, GRID)
    first_multiplier = QUICK_FIRST_MULTIPLIER if quick else FIRST_MULTIPLIER

    grids = [grid_against_learned(runs, leakages, grid, seed) for seed in seeds]
    doublings = [doubling_against_learned(runs, first_multiplier, seed) for seed in seeds]
    figure_4, every_run = record(runs, "fixed_vs_learned_grid", grids)
    table_3, _ = record(runs, "fixed_vs_learned_doubling", doublings)
    plot_comparison(figure_4, runs.folder / "fixed_vs_learned.png")
    plot_grid(every_run, RATE, runs.folder / "fixed_vs_learned_grid.png")
    runs.close()
    finish(targets(figure_4, table_3))


if __name__ == "__main__":
    main()
