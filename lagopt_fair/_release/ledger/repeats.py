"""With no id, noticing that a file would give the rows of an earlier one a second z.

A row's noise then follows its place in the table. Equal rows may be other people, so no one row shows a
repeat, but the table does. Let n1 and n2 be the numbers of contents that one table has once and twice. A row
of another person is one of those n1, rather than none of the table's, with odds of about 2 n2 / n1 (Good and
Turing). Far higher odds mean that the people are the same.
"""

import numpy as np
import pandas as pd
from scipy.stats import beta

from ..._options import Option, OptionError
from ..._table.spool import Spool
from ..row_ids import FEWEST_ROWS
from .series import Series

_RISK = 1e-4  # Of each of the four bounds.
_OTHER_POPULATION = 2  # A later table of other kinds of people may have odds this many times as high.
_MOST_ROWS = 2_000_000


def refuse_repeated_rows(staged: Spool, series: Series, *, is_same_table: bool) -> None:
    """A row that has its earlier `person`, which is a hash of its place, is judged as that person."""
    if is_same_table and staged.rows < FEWEST_ROWS:
        raise _second_release("equals an earlier one, and has too few rows to be known for the same people")
    entries = [entry for entry, it in zip(series.entries, series.records(), strict=True) if not it.has_ids]
    if not entries:
        return
    # Equal rows have one hash, so this sample has all of them or none.
    last = (2**64 - 1) // -(-(staged.rows + series.n_rows()) // _MOST_ROWS)
    earlier = series.contents(entries, last).drop_duplicates()
    frames = (each.select(["person", "content"]).to_pandas(use_threads=False) for each in staged)
    rows = pd.concat([each[each["content"] <= np.uint64(last)] for each in frames])
    is_elsewhere = rows.merge(earlier, how="left", indicator=True)["_merge"].to_numpy() == "left_only"
    before, now = earlier["content"].value_counts(), rows["content"][is_elsewhere].value_counts()
    if _are_among(now, before) or _are_among(before, now):
        raise _second_release("has rows of an earlier file, in other places or under a row id")


def _second_release(cause: str) -> OptionError:
    return OptionError(
        f"This table {cause}. The fit had no id, so those rows would get new noise, and no limit covers two "
        "values of z for one row. Release only new rows, or add them to the end of the earlier table. If the "
        "file is for someone who has no earlier one, name them with ",
        Option("recipient"),
        ". Rows keep their z wherever they stand if every file has a ",
        Option("row_id"),
        ".",
    )


def _are_among(ours: "pd.Series[int]", theirs: "pd.Series[int]") -> bool:
    """Each is a table's count of rows by their content."""
    found = theirs.reindex(ours.index, fill_value=0)
    once, twice = int((theirs == 1).sum()), int((theirs == 2).sum())
    seen = _least_odds(int((found == 1).sum()), int((found == 0).sum()))
    return seen * _least_odds(once, twice) > 2 * _OTHER_POPULATION


def _least_odds(yes: int, no: int) -> float:
    """By Clopper and Pearson."""
    share = float(beta.ppf(_RISK, yes, no + 1)) if yes else 0.0
    return share / (1 - share)
