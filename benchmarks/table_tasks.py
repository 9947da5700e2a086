"""Three tables, each with four targets that are withheld in turn, and what a vendor makes of a release."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import KFold
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer, TargetEncoder

from lagopt_fair.datasets import load_adult

from .data import load_acs, load_diabetes

DIABETES_PATIENTS = 30_000


@dataclass(frozen=True)
class Task:
    """`targets` gives, by name, the columns to withhold and the rule that makes the target of the first."""

    train: pd.DataFrame
    test: pd.DataFrame
    sensitive: str
    targets: dict

    def without(self, target):
        """The two tables, and then their targets."""
        columns, rule = self.targets[target]
        parts = self.train, self.test
        return [part.drop(columns=columns) for part in parts] + [rule(part[columns[0]]) for part in parts]


def adult():
    targets = {
        "income": (["income"], lambda it: it == ">50K"),
        "degree": (["education-num", "education"], lambda it: it >= 13),
        "long hours": (["hours-per-week"], lambda it: it > 40),
        "private employer": (["workclass"], lambda it: it == "Private"),
    }
    return Task(*load_adult(), "sex", targets)


def acs(folder):
    years = [year.drop(columns="INDP") for year in load_acs(folder)]
    codes = [name for name in years[0] if name not in ("AGEP", "DENSITY", "NOC", "NPF", "EDU", "PINCP")]
    targets = {
        "income": (["PINCP"], lambda it: it > 50_000),
        "degree": (["EDU"], lambda it: it >= 9),
        "owns home": (["OWN_RENT"], lambda it: it == "1"),
        "married": (["MSP"], lambda it: it == "1"),
    }
    return Task(*(_as_text(year, codes) for year in years), "SEX", targets)


def diabetes(path):
    """Each patient's first stay."""
    train, test = (part.drop_duplicates("patient_nbr").dropna(subset="race") for part in load_diabetes(path))
    train = train.sample(DIABETES_PATIENTS, random_state=0)
    codes = [name for name in train if name.endswith("_id")]
    targets = {
        "readmitted": (["readmitted"], lambda it: it != "NO"),
        "long stay": (["time_in_hospital"], lambda it: it > 4),
        "went home": (["discharge_disposition_id"], lambda it: it == "1"),
        "emergency": (["admission_type_id", "admission_source_id"], lambda it: it == "1"),
    }
    return Task(
        *(_as_text(part.drop(columns="patient_nbr"), codes) for part in (train, test)), "race", targets
    )


def _as_text(table, names):
    return table.assign(
        **{name: table[name].astype(str).str.removesuffix(".0").where(table[name].notna()) for name in names}
    )


def one_hot(train, test, scale=None):
    """Both as numbers, with each category's commoner values as flags."""
    numbers, others = train.select_dtypes("number").columns, train.select_dtypes(exclude="number").columns
    coder = OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=0.005, sparse_output=False)
    parts = []
    for table in (train, test):
        values = table[numbers].astype(float).fillna(train[numbers].min() - 1)
        parts.append([values.to_numpy()])
        if len(others):
            text = table[others].astype(object).fillna("").astype(str)
            parts[-1].append(coder.fit_transform(text) if table is train else coder.transform(text))
    if scale is not None and len(numbers):
        parts[0][0], parts[1][0] = scale.fit_transform(parts[0][0]), scale.transform(parts[1][0])
    return [np.hstack(each) for each in parts]


def vendor(train, test, y, test_y):
    """Boosted trees, trained on one release and scored on the other."""
    x, test_x = one_hot(train, test)
    chance = HistGradientBoostingClassifier(random_state=0).fit(x, y).predict_proba(test_x)[:, 1]
    return {"accuracy": ((chance > 0.5) == test_y).mean(), "auc": roc_auc_score(test_y, chance)}


def outsider(train, test, group, test_group):
    """Nats that each probe finds in the test rows' release. They share no code with the audit."""
    x, test_x = one_hot(train, test, QuantileTransformer(output_distribution="normal", random_state=0))
    trees = HistGradientBoostingClassifier(max_iter=300, max_depth=5, l2_regularization=5, random_state=1)
    network = MLPClassifier((100,), alpha=0.01, batch_size=256, max_iter=10, random_state=1)
    coder = TargetEncoder(smooth=2.0, cv=KFold(5, shuffle=True, random_state=1))
    exact = [table.astype(object).fillna("").astype(str) for table in (train, test)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        guesses = {
            "trees": trees.fit(x, group).predict_proba(test_x),
            "network": network.fit(x, group).predict_proba(test_x),
            "linear": LogisticRegression(C=0.05).fit(x, group).predict_proba(test_x),
            "values": make_pipeline(coder, LogisticRegression())
            .fit(exact[0], group.astype(str))
            .predict_proba(exact[1]),
        }
    guesses["all"] = sum(guesses.values()) / len(guesses)
    groups, counts = np.unique(group, return_counts=True)
    blind = log_loss(test_group, np.tile(counts / counts.sum(), (len(test_group), 1)), labels=groups)
    return {name: blind - log_loss(test_group, guess, labels=groups) for name, guess in guesses.items()}
