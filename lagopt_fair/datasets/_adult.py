from importlib.resources import files

import pandas as pd

# fmt: off
COLUMNS = (
    "age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation",
    "relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week", "native-country",
    "income",
)
# fmt: on


def load_adult() -> tuple[pd.DataFrame, pd.DataFrame]:
    """The Adult census table (Becker and Kohavi, 1996): 32,561 training and 16,281 test rows.

    The label `income` is "<=50K" or ">50K". The usual sensitive columns are `sex` and `race`.
    """
    return _read("adult.data.gz", title_lines=0), _read("adult.test.gz", title_lines=1)


def load_paper_adult() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Adult as the task of Song et al. (2019): 102 boolean columns, then `sex` and `income`.

    Rows with a missing value are removed, which leaves 30,162 and 15,060. Categories are one-hot, and a
    number is true where it is above the training median.
    """
    train, test = (table.dropna().reset_index(drop=True) for table in load_adult())
    return _as_booleans(train, train), _as_booleans(test, train)


def _read(name: str, title_lines: int) -> pd.DataFrame:
    with files("lagopt_fair.datasets").joinpath(name).open("rb") as file:
        table = pd.read_csv(
            file,
            compression="gzip",
            names=COLUMNS,
            skiprows=title_lines,
            skipinitialspace=True,
            na_values="?",
        )
    return table.assign(income=table["income"].str.rstrip("."))


def _as_booleans(table: pd.DataFrame, train: pd.DataFrame) -> pd.DataFrame:
    columns = {}
    for name in train.columns.drop(["sex", "income"]):
        if pd.api.types.is_numeric_dtype(train[name]):
            median = train[name].median()
            columns[f"{name}>{median:g}"] = table[name] > median
        else:
            places, values = pd.factorize(table[name])
            place_of = {value: place for place, value in enumerate(values)}
            for value in sorted(train[name].unique()):
                columns[f"{name}={value}"] = pd.Series(places == place_of.get(value, -1))
    return pd.DataFrame({**columns, "sex": table["sex"], "income": table["income"]})
