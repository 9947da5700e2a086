"""Whether z predicts the label better inside the release than on new rows, in each form.

Each seed draws its own rows of Adult, so that the luck of one sample is not taken for memory.
"""

import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from lagopt_fair import FairEncoder
from lagopt_fair.datasets import load_adult

from .common import finish, record, use_one_thread

ROWS, SEEDS, MOST = 5_000, 5, 0.02
SETTINGS = {
    "levels": {"limits": {"parity_gap": 0.1}, "objective": "label"},
    "Gaussian, gap": {"limits": {"parity_gap": 0.2}, "objective": "label", "form": "gaussian"},
    "Gaussian, leakage": {"limits": {"rate": 10, "leakage": 0.1}, "objective": "label"},
    "Gaussian, accuracy floor": {"limits": {"rate": 10, "accuracy": 0.82}},
}


def main():
    use_one_thread()
    table = pd.concat(load_adult(), ignore_index=True)
    label = table.pop("income") == ">50K"
    rows = []
    for name, params in SETTINGS.items():
        for seed in range(SEEDS):
            X, new, y, new_y = train_test_split(table, label, train_size=ROWS, random_state=seed)
            encoder = FairEncoder("sex", random_state=seed, on_unmet="warn", **params).fit(X, y)
            z, new_z = encoder.transform(X), encoder.transform(new)
            vendor = LogisticRegression(max_iter=1_000).fit(z, y)
            inside = roc_auc_score(y, vendor.decision_function(z))
            outside = roc_auc_score(new_y, vendor.decision_function(new_z))
            rows.append({"setting": name, "seed": seed, "inside": inside, "new_rows": outside})
            results = record("memorisation", rows)
    lead = (results.inside - results.new_rows).groupby(results.setting, sort=False)
    print(lead.agg(["mean", "min", "max"]).round(4))
    finish({f"{name}: within {MOST} on average": each <= MOST for name, each in lead.mean().items()})


if __name__ == "__main__":
    main()
