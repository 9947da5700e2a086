"""Make the two monthly tables of docs/files.md, from NIST's ACS Data Excerpts.

    python examples/acs_months.py FOLDER

FOLDER holds national2018.csv and national2019.csv, from github.com/usnistgov/SDNist. They have no ids, and
no person is in both. So January is the adults of 2018, numbered. In February a twelfth of them have had a
birthday, and the adults of 2019 have joined.
"""

import sys
from pathlib import Path

import pandas as pd


def adults(year: int) -> pd.DataFrame:
    table = pd.read_csv(Path(sys.argv[1], f"national{year}.csv"), na_values="N").query("AGEP >= 18")
    table = table.assign(person=100_000 * year + table.index, high_income=table["PINCP"] > 50_000)
    # These give the label away, or are sampling weights.
    return table.drop(columns=["PINCP", "PINCP_DECILE", "POVPIP", "PWGTP", "WGTP"])


january = adults(2018)
older = january.assign(AGEP=january["AGEP"] + (january["person"] % 12 == 0))
february = pd.concat([older, adults(2019)])
january.to_csv("january.csv", index=False)
february.to_csv("february.csv", index=False)
february.query("MSP == 1").to_csv("married.csv", index=False)
