"""Whether a leakage limit of 0.02 holds against outside probes, on rows that the fit never saw.

Adult with 20 seeds; or, given the path of diabetic_data.csv.gz, Diabetes 130 with its 20 groups and 5 seeds.
"""

import argparse
import time

from lagopt_fair import FairEncoder
from lagopt_fair.datasets import load_adult

from .common import density_leakage, finish, outside_leakage, record, use_one_thread
from .data import load_diabetes

LIMIT = 0.02


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("diabetes", nargs="?")
    path = parser.parse_args().diabetes
    use_one_thread()
    if path:
        name, seeds, params = "diabetes", 5, {"sensitive": ["age", "gender"], "id_column": "patient_nbr"}
        train, test = (table.drop(columns="readmitted") for table in load_diabetes(path))
    else:
        name, seeds, params = "adult", 20, {"sensitive": ["sex"]}
        train, test = (table.drop(columns="income") for table in load_adult())
    groups = [table[params["sensitive"]].sum(axis=1) for table in (train, test)]
    rows = []
    for seed in range(seeds):
        start = time.process_time()
        encoder = FairEncoder(limits={"leakage": LIMIT}, random_state=seed, **params).fit(train)
        seconds = time.process_time() - start
        found = outside_leakage(encoder.transform(train), groups[0], encoder.transform(test), groups[1])
        found["densities"] = density_leakage(encoder, train, test, *groups)
        rows.append(
            {
                "seed": seed,
                "audited": encoder.verdict_["leakage"].value,
                **{f"outside_{probe}": nats for probe, nats in found.items()},
                "noise_share": encoder.fitted_.form.model.noise_share,
                "test_L_r": -encoder.score(test),
                "seconds": seconds,
            }
        )
        table = record(f"outside_probe_{name}", rows)
    over = int((table.filter(like="outside").max(axis=1) > LIMIT).sum())
    finish(
        {
            f"an outside probe exceeds the limit in at most one seed ({over} of {seeds})": over <= 1,
            "the median audit is within 30% of the limit": table.audited.median() >= 0.7 * LIMIT,
        }
    )


if __name__ == "__main__":
    main()
