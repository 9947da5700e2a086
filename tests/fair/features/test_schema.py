import json

import numpy as np
import pandas as pd
import pytest

from lagopt import DescentAscent
from lagopt_fair import FairEncoder, TableWarning
from lagopt_fair._features.schema import Schema


def table(values):
    return pd.DataFrame({"x": values})


def type_of(values, name="x"):
    frame = pd.DataFrame({name: values, "other": np.arange(len(values)) % 2})
    return Schema.learn(frame).describe()["type"][0]


@pytest.fixture
def people():
    return pd.DataFrame(
        {
            "member": [True, False, False, False],
            "city": ["Oslo", "Bern", None, "Oslo"],
            "height": [1.8, np.nan, 1.6, 1.7],
            "joined": pd.to_datetime(["2021-03-01", "2020-01-31", "2020-02-01", "2021-03-01"]),
            "planet": "Earth",
        }
    )


def test_codes_of_a_mixed_table(people):
    schema = Schema.learn(people)
    codes = schema.encode(people)
    assert codes.flags.tolist() == [[1, 0], [0, 1], [0, 0], [0, 0]]
    assert codes.categories.tolist() == [[1], [0], [2], [1]]
    assert codes.bins.tolist() == [[2, 2], [-1, 0], [0, 1], [1, 2]]
    assert [array.dtype for array in codes] == [np.uint8, np.int16, np.int16, np.int16]
    assert (schema.n_flags, schema.category_sizes) == (2, (4,))
    assert schema.bin_shares == ((1 / 3, 1 / 3, 1 / 3), (0.25, 0.25, 0.5))


def test_description_covers_every_column_and_shows_no_cell(people):
    assert Schema.learn(people).describe().to_numpy().tolist() == [
        ["member", "boolean", "one flag"],
        ["city", "category", "2 categories, one more for missing"],
        ["height", "number", "3 ordered bins, and a flag for missing"],
        ["joined", "date", "3 ordered bins"],
        ["planet", "constant", "left out"],
    ]


def test_json_round_trip(people):
    schema = Schema.learn(people.assign(height=[np.inf, -np.inf, 1.0, np.nan]))
    assert Schema.from_json(json.loads(json.dumps(schema.to_json(), allow_nan=False))) == schema


def test_row_order_and_dtypes_do_not_change_the_schema(people):
    schema = Schema.learn(people)
    assert Schema.learn(people[::-1]) == schema
    assert Schema.learn(people.convert_dtypes()) == schema
    assert Schema.learn(people.convert_dtypes(dtype_backend="pyarrow")) == schema
    assert Schema.learn(people.astype("category")) == schema
    assert Schema.learn(people.astype(object)) == schema
    assert Schema.learn(people.astype({"height": np.float32})) == schema
    assert Schema.learn(people.astype("string")) == schema


@pytest.mark.filterwarnings("ignore:.*carries nothing")
def test_a_polars_table_is_typed_like_a_pandas_one(people):
    polars = pytest.importorskip("polars")
    frame = pd.concat([people] * 10, ignore_index=True).assign(sex=["F"] * 20 + ["M"] * 20)
    ours, usual = (
        FairEncoder("sex", {"rate": np.inf}, solver=DescentAscent(steps=2), on_unmet="warn", random_state=0)
        .fit(X)
        .fitted_.task
        for X in (polars.from_pandas(frame), frame)
    )
    assert ours.schema == usual.schema


def test_columns_are_found_by_name(people):
    schema = Schema.learn(people)
    other = people[["joined", "height", "city", "member"]].rename(columns=str.upper).assign(extra=1)
    assert schema.encode(other).bins.tolist() == schema.encode(people).bins.tolist()
    with pytest.raises(ValueError, match=r"no column 'height'.*'heigth'"):
        schema.encode(people.rename(columns={"height": "heigth"}))


def test_a_row_alone_gets_the_codes_it_gets_among_others(people):
    schema = Schema.learn(people)
    for row in range(len(people)):
        for alone, together in zip(schema.encode(people[row : row + 1]), schema.encode(people), strict=True):
            assert alone.tolist() == [together[row].tolist()]


@pytest.mark.parametrize("values", [[False, True], [0, 1], [0.0, 1.0], ["No", " YES"], ["FALSE", "true"]])
def test_booleans_stand_for_each_other(values):
    assert Schema.learn(table([0, 1])).encode(table(values)).flags.tolist() == [[0], [1]]
    assert Schema.learn(table(values)).encode(table([True, False])).flags.tolist() == [[1], [0]]


@pytest.mark.parametrize("constant", [[False, False], ["False", "False"]])
def test_a_constant_boolean_stays_a_flag(constant):
    assert Schema.learn(table(constant)).encode(table([True, False])).flags.tolist() == [[1], [0]]


def test_a_flag_takes_its_commoner_value_for_a_new_one():
    schema = Schema.learn(table(["a", "b", "b"]))
    assert schema.encode(table(["a", "c", None])).flags.tolist() == [[0], [1], [1]]


def test_a_boolean_with_gaps_is_a_category():
    frame = table([True, None, False])
    assert Schema.learn(frame).encode(frame).categories.tolist() == [[1], [2], [0]]


def test_spelling_makes_no_new_category():
    frame = table(["Red", " red ", "RED.", 1, "1.0", "1", "Café", "Cafe\N{COMBINING ACUTE ACCENT}"] * 3)
    assert Schema.learn(frame).encode(frame).categories[:8, 0].tolist() == [2, 2, 2, 0, 0, 0, 1, 1]


def test_none_and_na_are_categories_among_words():
    frame = table(["None", "NA", "High", "?"] * 3)
    assert Schema.learn(frame).encode(frame).categories[:4, 0].tolist() == [2, 1, 0, 3]


def test_rare_and_new_categories_share_a_slot():
    schema = Schema.learn(table(["a"] * 150 + ["b"] * 150 + ["c"] * 4))
    assert schema.category_sizes == (3,)
    assert schema.encode(table(["a", "b", "c", "d", None])).categories[:, 0].tolist() == [0, 1, 2, 2, 2]


def test_thousands_of_categories_keep_the_commonest():
    towns = [f"town {n}" for n in range(3_000)]
    schema = Schema.learn(table(towns * 5 + towns[-100:]))
    assert schema.category_sizes == (101,)
    assert schema.encode(table(["town 0", "town 2900"])).categories[:, 0].tolist() == [100, 0]


def test_a_recoded_column_is_pointed_out():
    schema = Schema.learn(table(["north", "south", "west"] * 10))
    with pytest.warns(TableWarning, match="'x', 30 of 30 rows"):
        schema.encode(table(["N", "S", "W"] * 10))


def test_ids_and_free_text_are_left_out_with_one_warning():
    rows = np.arange(200)
    frame = pd.DataFrame(
        {
            "row": rows + 1_000,
            "patient_nbr": rows * 3 // 4 * 7_919,
            "email": [f"p{row}@example.org" for row in rows],
            "note": [f"called back after {row} days" for row in rows],
            "salary": rows * 7_919,
            "ward_id": rows % 7,
        }
    )
    with pytest.warns(TableWarning, match=r"'row' \(id\).*'note' \(free text\).*argument types") as caught:
        schema = Schema.learn(frame)
    assert len(caught) == 1
    assert schema.describe()["type"].tolist() == ["id", "id", "id", "free text", "number", "category"]


def test_stated_types_win():
    frame = pd.DataFrame({"row": np.arange(90), "floor": np.arange(90) % 3, "lists": [[1]] * 90})
    schema = Schema.learn(frame, {"row": "number", "Floor": "category", "lists": "drop"})
    assert schema.describe()["type"].tolist() == ["number", "category", "drop"]


@pytest.mark.parametrize(
    ("types", "message"),
    [
        ({"city": "text"}, "cannot have the type 'text'.*'category'"),
        ({"cty": "drop"}, "no column 'cty'.*'city'"),
        ({"city": "number"}, "'city' should hold numbers.*'Oslo'"),
        ({"city": "date"}, "'city' should hold dates.*'Bern'"),
        ({"height": "boolean"}, "'height' cannot be a boolean.*3 different"),
    ],
)
def test_types_that_cannot_hold(people, types, message):
    with pytest.raises(ValueError, match=message):
        Schema.learn(people, types)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"a": [1, 1], "b": [None, None]}), r"no usable.*'a' \(constant\), 'b' \(empty\)"),
        (pd.DataFrame(index=[0, 1]), "no usable"),
        (pd.DataFrame(np.zeros((2, 2_001))).add_prefix("x"), "2,001 feature columns.*2,000"),
        (table([["a"], ["b"]]), "'x' holds lists"),
        (table([1j, 2j]), "Complex data"),
    ],
)
def test_unusable_tables(frame, message):
    with pytest.raises(ValueError, match=message):
        Schema.learn(frame)


def test_codes_that_are_partly_numbers_are_categories():
    assert type_of([*map(str, range(200, 240)), "V57", "E909"] * 5) == "category"
    assert type_of(["0", "1", "2", "3+"] * 10) == "category"
    assert type_of(["9th", "10th", "11th", "Masters"] * 10) == "category"


@pytest.mark.parametrize("name", ["diag_1", "DX2", "icd9", "icd_code"])
def test_a_name_shows_codes_where_the_training_rows_do_not(name):
    codes = ["250.83", "428", "414", "38"] * 10
    assert type_of(codes, name) == type_of([*codes, "V57"], name) == "category"
    assert type_of(codes, "age_at_diagnosis") == "number"
