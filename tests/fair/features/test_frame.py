import numpy as np
import pandas as pd
import pyarrow
import pytest
import scipy.sparse

from lagopt_fair._features import as_frame, find_columns, normalise_ids


def test_arrays_and_lists_get_names_and_keep_their_types():
    assert as_frame(np.eye(2)).to_dict("list") == {"x0": [1, 0], "x1": [0, 1]}
    assert as_frame([[1, "a"], [2, "b"]]).to_dict("list") == {"x0": [1, 2], "x1": ["a", "b"]}


def test_tables_of_other_libraries():
    assert as_frame(pyarrow.table({"a": [1, 2]})).to_dict("list") == {"a": [1, 2]}


def test_the_callers_frame_is_left_alone():
    frame = pd.DataFrame({7: [1]})
    assert as_frame(frame).columns.tolist() == ["7"]
    assert frame.columns.tolist() == [7]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), "more than one column named '1'"),
        (pd.DataFrame({"a": []}), "no rows"),
        (np.zeros((3, 0)), "0 feature"),
        (scipy.sparse.eye(2), "sparse"),
        (np.zeros(3), "1D.*Reshape"),
        (pd.Series([1, 2]), "1D.*Reshape"),
        ([[1, 2], [3]], "equal length"),
        ("table.csv", "0D str"),
    ],
)
def test_what_is_not_a_table(X, message):
    with pytest.raises(ValueError, match=message):
        as_frame(X)


def test_finding_columns():
    frame = pd.DataFrame(columns=["Sex ", "age", "Age", "income"])
    assert find_columns(frame, ["sex", "Age"]) == ["Sex ", "Age"]
    with pytest.raises(ValueError, match="any of the columns 'age', 'Age'"):
        find_columns(frame, ["AGE"])
    with pytest.raises(ValueError, match=r"no column 'incom'.*nearest names are 'income'"):
        find_columns(frame, ["incom"])


@pytest.mark.parametrize("ids", [[7, 80], [7.0, 80.0], ["7", " 80"], ["7.0", "80.0"]])
def test_an_id_is_the_same_in_every_type(ids):
    assert normalise_ids(pd.Series(ids)).tolist() == ["7", "80"]


def test_different_ids_stay_different():
    ids = ["007", "7", "1e3", "NA", "a", "A", "12345678901234567891"]
    assert normalise_ids(pd.Series(ids)).tolist() == ids
    assert normalise_ids(pd.Series([1e15, 2.5])).tolist() == ["1000000000000000", "2.5"]


@pytest.mark.parametrize(
    ("ids", "message"), [(["a", None, " "], "empty in 2 of its rows, first in row 2"), ([1e18], "too long")]
)
def test_unusable_ids(ids, message):
    with pytest.raises(ValueError, match=message):
        normalise_ids(pd.Series(ids, name="id"))
