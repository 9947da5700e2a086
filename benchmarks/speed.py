"""A default fit, audit included, beside the paper's recipe on the paper's task. One thread each.

The recipe levels off at L_r = 2.9 after about 120,000 steps. Some of them are timed, and multiplied up.
"""

import time

import torch

from lagopt_fair import FairEncoder, Rate
from lagopt_fair.datasets import load_paper_adult

from .common import density_leakage, finish, outside_leakage, peak_megabytes, record, use_one_thread
from .paper_recipe import PaperRecipe

RECIPE_STEPS, TIMED_STEPS = 120_000, 500


def recipe_seconds(recipe):
    start = time.perf_counter()
    for _ in range(TIMED_STEPS):
        recipe.step()
    return (time.perf_counter() - start) * RECIPE_STEPS / TIMED_STEPS


def main():
    use_one_thread()
    train, test = (table.drop(columns="income") for table in load_paper_adult())
    x = torch.tensor(train.drop(columns="sex").to_numpy("float32"))
    recipe = PaperRecipe(x, torch.tensor((train.sex == "Male").to_numpy("float32"))[:, None])
    rows = []
    for seed in range(5):
        baseline = recipe_seconds(recipe)
        start = time.perf_counter()
        encoder = FairEncoder(["sex"], {"rate": 10, "leakage": 0.1}, random_state=seed).fit(train)
        seconds = time.perf_counter() - start
        with torch.no_grad():
            test_rate = Rate(10)(encoder.fitted_.form.model(encoder.fitted_.task.rows(test))).value.item()
        found = outside_leakage(encoder.transform(train), train.sex, encoder.transform(test), test.sex)
        rows.append(
            {
                "seed": seed,
                "recipe_seconds": baseline,
                "fit_seconds": seconds,
                "times_sooner": baseline / seconds,
                "test_L_r": -encoder.score(test),
                "test_rate": test_rate,
                "audited_leakage": encoder.verdict_["leakage"].value,
                "outside_test_leakage": max(found.values()),
                "density_test_leakage": density_leakage(encoder, train, test, train.sex, test.sex),
                "peak_MiB": peak_megabytes(),
            }
        )
        table = record("speed", rows)
    finish(
        {
            "L_r <= 2.9 on the test rows, every seed": (table.test_L_r <= 2.9).all(),
            "inside both limits on the test rows": (table.test_rate <= 10).all()
            and (table.outside_test_leakage <= 0.1).all()
            and (table.density_test_leakage <= 0.1).all(),
            f"50 times sooner, every seed (median {table.times_sooner.median():.0f})": (
                table.times_sooner >= 50
            ).all(),
            "under 1 GiB": table.peak_MiB.max() < 1024,
        }
    )


if __name__ == "__main__":
    main()
