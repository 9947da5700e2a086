"""Default fits, audit included, beside the paper's recipe on the paper's task. One thread each.

The recipe levels off at L_r = 2.9 after about 120,000 steps. Some of them are timed, and multiplied up.
"""

import time

import torch

from lagopt_fair import FairEncoder, Rate
from lagopt_fair.datasets import load_adult, load_paper_adult

from .common import density_leakage, finish, outside_leakage, peak_megabytes, record, use_one_thread
from .paper_recipe import PaperRecipe

RECIPE_STEPS, TIMED_STEPS, SEEDS = 120_000, 200, 3
FOUR = {"leakage": 0.1, "odds_leakage": 0.1, "opportunity_leakage": 0.1}
CASES = {
    "paper": (load_paper_adult, {"leakage": 0.1}),
    "paper, loose": (load_paper_adult, {"leakage": 0.15}),
    "paper, tight": (load_paper_adult, {"leakage": 0.02}),
    "paper, four limits": (load_paper_adult, FOUR),
    "Adult": (load_adult, {"leakage": 0.1}),
    "Adult, tight": (load_adult, {"leakage": 0.02}),
    "Adult, four limits": (load_adult, FOUR),
}


def recipe_seconds(recipe):
    start = time.process_time()
    for _ in range(TIMED_STEPS):
        recipe.step()
    return (time.process_time() - start) * RECIPE_STEPS / TIMED_STEPS


def fitted(load, limits, seed):
    train, test = load()
    y, test_y = train.pop("income"), test.pop("income")
    start = time.process_time()
    encoder = FairEncoder("sex", {"rate": 10, **limits}, random_state=seed).fit(
        train, y if len(limits) > 1 else None
    )
    seconds = time.process_time() - start
    with torch.no_grad():
        test_rate = Rate(10)(encoder.fitted_.form.model(encoder.fitted_.task.rows(test))).value.item()
    found = outside_leakage(encoder.transform(train), train.sex, encoder.transform(test), test.sex)
    return {
        "limit": limits["leakage"],
        "fit_seconds": seconds,
        "test_L_r": -encoder.score(test, test_y),
        "test_rate": test_rate,
        "audited_leakage": encoder.verdict_["leakage"].value,
        "outside_test_leakage": max(found.values()),
        "density_test_leakage": density_leakage(encoder, train, test, train.sex, test.sex),
        "peak_MiB": peak_megabytes(),
    }


def main():
    use_one_thread()
    train = load_paper_adult()[0].drop(columns="income")
    x = torch.tensor(train.drop(columns="sex").to_numpy("float32"))
    recipe = PaperRecipe(x, torch.tensor((train.sex == "Male").to_numpy("float32"))[:, None])
    rows = []
    for seed in range(SEEDS):
        # The other cases have one seed, since they take long.
        for case in list(CASES)[: None if seed == 0 else 2]:
            baseline = {"case": case, "seed": seed, "recipe_seconds": recipe_seconds(recipe)}
            rows.append(baseline | fitted(*CASES[case], seed))
            table = record("speed", rows)
    paper, seconds = table[table.case == "paper"], table.groupby("case").fit_seconds.median()
    sooner = (paper.recipe_seconds / paper.fit_seconds).median()
    dearer = {
        case: seconds[case] / seconds[case.split(",")[0]]
        for case in CASES
        if case.endswith(("tight", "limits"))
    }
    found = table[["outside_test_leakage", "density_test_leakage"]].max(axis=1)
    finish(
        {
            "L_r <= 2.9 on the test rows, every seed": (paper.test_L_r <= 2.9).all(),
            "inside the rate and the leakage on the test rows": (
                (table.test_rate <= 10) & (found <= table.limit)
            ).all(),
            f"150 times sooner ({sooner:.0f})": sooner >= 150,
            **{
                f"{case}: at most twice a default fit ({ratio:.1f})": ratio <= 2
                for case, ratio in dearer.items()
            },
            "under 1 GiB": table.peak_MiB.max() < 1024,
        }
    )


if __name__ == "__main__":
    main()
