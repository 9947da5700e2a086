from importlib.resources import files

import pandas as pd

# fmt: off
COLUMNS = (
    "checking-account", "duration", "credit-history", "purpose", "amount", "savings", "employed-since",
    "installment-rate", "personal-status", "other-debtors", "residence-since", "property", "age",
    "other-installments", "housing", "existing-credits", "job", "dependants", "telephone", "foreign-worker",
    "credit",
)
# fmt: on


def load_german() -> pd.DataFrame:
    """The German credit table (Hofmann, 1994): 1,000 rows. The label `credit` is "good" or "bad".

    The usual sensitive column is `age`, cut at 25. Categories keep their published codes, such as "A11",
    because the published code book is wrong for several columns. Sex cannot be recovered from
    `personal-status`.
    """
    with files("lagopt_fair.datasets").joinpath("german.data.gz").open("rb") as file:
        table = pd.read_csv(file, compression="gzip", names=COLUMNS, sep=" ")
    return table.assign(credit=table["credit"].map({1: "good", 2: "bad"}))
