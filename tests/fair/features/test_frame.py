import numpy as np
import pandas as pd
import pyarrow
import pytest
import scipy.sparse

from lagopt import DescentAscent
from lagopt_fair import FairEncoder

pytestmark = pytest.mark.filterwarnings("ignore:.*carries nothing")

SEX = ["F", "M"] * 20


def fit(X, **params):
    encoder = FairEncoder(
        limits={"rate": np.inf}, solver=DescentAscent(steps=2), on_unmet="warn", random_state=0, **params
    )
    return encoder.fit(X, sensitive_features=None if "sensitive" in params else SEX)


def types_of(encoder):
    return dict(zip(encoder.columns_["column"], encoder.columns_["type"], strict=True))


@pytest.mark.parametrize(
    ("X", "columns"),
    [
        (np.tile(np.eye(2), (20, 1)), {"x0": [1, 0], "x1": [0, 1]}),
        ([[1, "a"], [2, "b"]] * 20, {"x0": [1, 2], "x1": ["a", "b"]}),
        (pyarrow.table({"a": [1, 2] * 20}), {"a": [1, 2]}),
    ],
)
def test_arrays_lists_and_tables_of_other_libraries_get_names_and_keep_their_values(X, columns):
    frame = pd.DataFrame({name: values * 20 for name, values in columns.items()})
    ours, usual = fit(X), fit(frame)
    assert list(types_of(ours)) == list(columns)
    np.testing.assert_array_equal(
        ours.transform(X, sensitive_features=SEX), usual.transform(frame, sensitive_features=SEX)
    )


def test_the_callers_frame_is_left_alone():
    frame = pd.DataFrame({7: [1, 2] * 20})
    assert list(types_of(fit(frame))) == ["7"]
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
        fit(X)


def test_finding_columns():
    frame = pd.DataFrame({"Sex ": SEX, "age": [1, 2, 3, 4] * 10, "Age": 1, "income": [5, 6] * 20})
    encoder = fit(frame, sensitive="sex", types={"Age": "drop"})
    assert types_of(encoder) == {"age": "number", "Age": "drop", "income": "boolean"}
    with pytest.raises(ValueError, match="any of the columns 'age', 'Age'"):
        fit(frame, sensitive="AGE")
    with pytest.raises(ValueError, match=r"no column 'incom'.*nearest names are 'income'"):
        fit(frame, sensitive="incom")
