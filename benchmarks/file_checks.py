"""How often a good file is refused or shuffled, and what becomes of the leaks that the checks are for.

Both encoders are fitted on adult.data. A good file is rows of adult.test, drawn at random, with random ids.
"""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from lagopt_fair import FairEncoder, FileRefusedError
from lagopt_fair.datasets import load_adult

from .common import finish, record, use_one_thread

LIMIT = 0.1
FILES = {"levels": 100, "gaussian": 25}  # of each size
SIZES = (20, 200, 2_000, 8_000)


def gap_found(seen, male):
    """By an outsider's trees, which learn sex from half of the rows."""
    seen, half = np.asarray(seen, float).reshape(len(male), -1), np.arange(len(male)) % 2 == 0
    trees = HistGradientBoostingClassifier(class_weight="balanced", random_state=0)
    says = trees.fit(seen[half], male[half]).predict(seen[~half])
    return says[male[~half]].mean() - says[~male[~half]].mean()


def widest_gap(files, male):
    """From all columns of the files, or from z alone, since ids and positions can distract the trees."""
    views = (files, [file.filter(regex="^z") for file in files])
    return max(gap_found(np.hstack(view), male) for view in views) if files else np.nan


def outcome(encoder, table, recipient, path):
    try:
        encoder.write_release(table, path, recipient=recipient)
    except FileRefusedError:
        return "refused"
    return "shuffled" if encoder.records(recipient)[-1].shuffled else "written"


def leaks(encoder, test, path):
    """For each leak, the gap in the unchecked z, and in the files that are written."""
    by_ids = test.assign(id=test.relationship.rank(method="first").astype(int))
    cases = {
        "sorted by relationship": [test.sort_values("relationship")],
        "ids in that order": [by_ids],
        "married people": [test[test["marital-status"] == "Married-civ-spouse"]],
        "four years": [test.assign(age=test.age + year) for year in range(4)],
    }
    for name, tables in cases.items():
        male, unchecked, written, outcomes = (tables[0].sex == "Male").to_numpy(), [], [], []
        for table in tables:
            z = pd.DataFrame(encoder.transform(table)).add_prefix("z")
            unchecked.append(z.assign(id=table.id.to_numpy()).reset_index())
            outcomes.append(outcome(encoder, table, name, path))
            if outcomes[-1] != "refused":
                written.append(pd.read_csv(path).reset_index().set_index("id", drop=False).loc[table.id])
        yield {
            "leak": name,
            "unchecked_gap": widest_gap(unchecked, male),
            "outcomes": " ".join(outcomes),
            "written_gap": widest_gap(written, male),
        }


def main():
    use_one_thread()
    warnings.simplefilter("ignore")
    random = np.random.default_rng(0)
    train, test = (table.assign(id=random.permutation(len(table))) for table in load_adult())
    good, bad = [], []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "z.csv")
        for form, count in FILES.items():
            encoder = FairEncoder(
                "sex", {"parity_gap": LIMIT}, objective="label", form=form, id_column="id", random_state=0
            ).fit(train.drop(columns="income"), train.income)
            for each in leaks(encoder, test, path):
                bad.append({"form": form, **each})
                found = record("file_leaks", bad)
            for rows in SIZES:
                tables = (test.sample(rows, random_state=random) for _ in range(count))
                ended = [outcome(encoder, table, f"{rows} {n}", path) for n, table in enumerate(tables)]
                counts = {name: ended.count(name) for name in ("refused", "shuffled")}
                good.append({"form": form, "rows": rows, "files": count, **counts})
                table = record("file_refusals", good)
    finish(
        {
            "at most 1 good file in 100 is refused": table.refused.sum() <= table.files.sum() / 100,
            "no written file is 0.03 over the limit": not (found.written_gap > LIMIT + 0.03).any(),
        }
    )


if __name__ == "__main__":
    main()
