"""What a z of levels keeps under a certified limit, with default settings, beside trees on the raw table."""

import argparse
import time

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from lagopt_fair import FairClassifier, FairEncoder
from lagopt_fair.datasets import load_adult, load_german

from .common import finish, record, use_one_thread
from .data import Data, load_acs, load_diabetes

# Each setting's sensitive column, rows and limit, and the accuracy and AUC that it should reach.
ADULT = {
    "sex, gap 0.10": ("sex", None, {"parity_gap": 0.1}, 0.862, 0.89),
    "sex, gap 0.05": ("sex", None, {"parity_gap": 0.05}, 0.853, 0),
    "sex, ratio 0.8": ("sex", None, {"parity_ratio": 0.8}, 0.845, 0),
    "race, gap 0.15": ("race", None, {"parity_gap": 0.15}, 0.860, 0),
    "sex, 5,000 rows, gap 0.10": ("sex", 5_000, {"parity_gap": 0.1}, 0.840, 0.82),
    "sex, 1,000 rows, gap 0.15": ("sex", 1_000, {"parity_gap": 0.15}, 0.820, 0),
    "sex, classifier, gap 0.05": ("sex", None, {"parity_gap": 0.05}, 0.850, 0),
}


def labelled(train, test, is_positive, label, **params):
    return Data(
        *(part.drop(columns=label) for part in (train, test)), *map(is_positive, (train, test)), params
    )


def other_tables(diabetes, acs):
    german = train_test_split(load_german(), test_size=0.3, random_state=0)
    params = {"sensitive": "age", "cuts": {"age": [25]}, "limits": {"parity_gap": 0.2}}
    yield "German, age, gap 0.20", labelled(*german, lambda t: t.credit == "good", "credit", **params)
    if diabetes:
        stays = [
            part.drop_duplicates("patient_nbr").dropna(subset="race") for part in load_diabetes(diabetes)
        ]
        params = {"sensitive": "race", "id_column": "patient_nbr", "limits": {"parity_gap": 0.1}}
        yield (
            "Diabetes, race, gap 0.10",
            labelled(*stays, lambda t: t.readmitted != "NO", "readmitted", **params),
        )
    if acs:
        adults = load_acs(acs)
        for name, column in (("sex", "SEX"), ("race", "RAC1P")):
            params = {"sensitive": column, "limits": {"parity_gap": 0.1}, "small_groups": "pool"}
            yield f"ACS, {name}, gap 0.10", labelled(*adults, lambda t: t.PINCP > 50_000, "PINCP", **params)


def raw_auc(data):
    left_out = [data.params["id_column"]] if "id_column" in data.params else []
    both = pd.concat([data.train, data.test]).drop(columns=left_out)
    for name in both.select_dtypes(exclude="number"):
        common = both[name].value_counts().index[:200]
        both[name] = both[name].where(both[name].isin(common)).astype("category")
    trees = HistGradientBoostingClassifier(random_state=0).fit(both[: len(data.y)], data.y)
    return roc_auc_score(data.test_y, trees.predict_proba(both[len(data.y) :])[:, 1])


def measured(data, seed, is_classifier):
    """The vendor predicts each level's share of positives in the release."""
    start = time.process_time()
    if is_classifier:
        model = FairClassifier(random_state=seed, **data.params).fit(data.train, data.y)
    else:
        model = FairEncoder(objective="label", random_state=seed, **data.params).fit(data.train, data.y)
    seconds = time.process_time() - start
    apply = model.predict if is_classifier else lambda table: model.transform(table)[:, 0]
    shares = data.y.groupby(apply(data.train)).mean()
    score = shares.reindex(apply(data.test)).to_numpy()
    return {
        "levels": len(shares),
        "certified": next(iter(model.verdict_.values())).value,
        "accuracy": ((score > 0.5) == data.test_y).mean(),
        "auc": roc_auc_score(data.test_y, score),
        "seconds": seconds,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--diabetes", metavar="FILE", help="diabetic_data.csv.gz, else it is left out")
    parser.add_argument("--acs", metavar="DIR", help="holds national2018.csv and national2019.csv")
    given = parser.parse_args()
    use_one_thread()
    train, test = load_adult()
    tables = {
        name: labelled(
            train[:rows], test, lambda t: t.income == ">50K", "income", sensitive=column, limits=limits
        )
        for name, (column, rows, limits, _, _) in ADULT.items()
    }
    rows = []
    for name, data in (tables | dict(other_tables(given.diabetes, given.acs))).items():
        raw = raw_auc(data)
        for seed in range(5 if name in ADULT else 3):
            rows.append(
                {"setting": name, "seed": seed, **measured(data, seed, "classifier" in name), "raw_auc": raw}
            )
            table = record("levels", rows)
    by_setting = table.drop(columns="seed").groupby("setting", sort=False)
    median, worst = by_setting.median(), by_setting.min()
    print(median.assign(worst_accuracy=worst.accuracy).to_string())
    targets = {"at most 5 s a fit on Adult": median.seconds[list(ADULT)].max() <= 5}
    for name, (*_, accuracy, auc) in ADULT.items():
        targets[f"{name}: accuracy {accuracy}, AUC {auc}"] = (
            median.accuracy[name] >= accuracy and median.auc[name] >= auc
        )
        targets[f"{name}: the worst seed within 0.01"] = median.accuracy[name] - worst.accuracy[name] <= 0.01
    finish(targets)


if __name__ == "__main__":
    main()
