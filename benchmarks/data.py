"""The tables of the paper's experiments, each split into training and test rows."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from sklearn.model_selection import GroupShuffleSplit, train_test_split

from lagopt_fair.datasets import load_german, load_paper_adult

# Diabetes 130 stands in for Heritage Health. A part of its patients keeps the fits affordable.
DIABETES_TRAINING_PATIENTS = 20_000


@dataclass(frozen=True)
class Data:
    """The tables hold the sensitive columns and no label. `params` are FairEncoder's."""

    train: pd.DataFrame
    test: pd.DataFrame
    y: pd.Series
    test_y: pd.Series
    params: dict


def load_diabetes(path):
    """All stays of a patient are on one side. The label is `readmitted`."""
    stays = pd.read_csv(path, keep_default_na=False, na_values="?", low_memory=False)
    stays = stays[stays.gender != "Unknown/Invalid"].drop(columns="encounter_id")
    (split,) = GroupShuffleSplit(1, test_size=0.25, random_state=0).split(stays, groups=stays.patient_nbr)
    return [stays.iloc[rows] for rows in split]


def load_acs(folder):
    """The adults of 2018 and of 2019. The label is `PINCP`, and columns that give it away are left out."""
    years = [pd.read_csv(Path(folder, f"national{year}.csv"), na_values="N") for year in (2018, 2019)]
    return [year[year.AGEP >= 18].drop(columns=["PINCP_DECILE", "POVPIP", "PWGTP", "WGTP"]) for year in years]


def paper_tables(diabetes=None):
    """By name. `diabetes` is the path of diabetic_data.csv.gz, without which that table is left out."""
    tables = {"Adult": _adult(), "German": _german()}
    return tables | ({"Diabetes": _diabetes(diabetes)} if diabetes else {})


def _adult():
    return _labelled(load_paper_adult(), "income", [">50K"], sensitive=["sex"], n_components=10)


def _german():
    table = load_german()
    table["age"] = (table.age > 25).map({False: "25 or under", True: "over 25"})
    parts = train_test_split(table, test_size=0.3, stratify=table[["age", "credit"]], random_state=0)
    return _labelled(parts, "credit", ["good"], sensitive=["age"], n_components=10)


def _diabetes(path):
    train, test = load_diabetes(path)
    patients = train.patient_nbr.drop_duplicates().sample(DIABETES_TRAINING_PATIENTS, random_state=0)
    return _labelled(
        (train[train.patient_nbr.isin(patients)], test),
        "readmitted",
        ["<30", ">30"],
        sensitive=["age", "gender"],
        id_column="patient_nbr",
        n_components=30,
    )


def _labelled(parts, label, positive, **params):
    return Data(
        *(part.drop(columns=label) for part in parts), *(part[label].isin(positive) for part in parts), params
    )
