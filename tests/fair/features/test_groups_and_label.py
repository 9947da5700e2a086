import json

import numpy as np
import pandas as pd
import pytest

from lagopt_fair._features.groups import Groups
from lagopt_fair._features.label import Label


def tenfold(**columns):
    return pd.DataFrame({name: list(values) * 10 for name, values in columns.items()})


@pytest.fixture
def people():
    return tenfold(sex=["Male", "Female", "Male"], race=["White", "White", "Black"])


def test_groups_are_the_observed_intersections(people):
    groups = Groups.learn(people)
    assert groups.columns == ("sex", "race")
    assert groups.members == (("Female", "White"), ("Male", "Black"), ("Male", "White"))
    assert groups.names[0] == "sex=Female, race=White"
    assert groups.encode(people[["race", "sex"]])[:3].tolist() == [2, 0, 1]


def test_projection(people):
    races, coarser = Groups.learn(people).project(["Race"])
    assert races.names == ("race=Black", "race=White")
    assert coarser.tolist() == [1, 0, 1]
    assert races.encode(people)[:3].tolist() == [1, 1, 0]
    with pytest.raises(ValueError, match=r"'age'.*'sex', 'race'"):
        Groups.learn(people).project(["age"])


def test_spellings_are_one_group_shown_by_the_commonest():
    groups = Groups.learn(tenfold(sex=["Male", " Male", "male", "FEMALE"]))
    assert groups.members == (("FEMALE",), ("Male",))


def test_values_that_collide_when_joined_stay_apart():
    groups = Groups.learn(tenfold(a=["x, b=y", "x"], b=["z", "y, b=z"]))
    assert len(groups) == len(set(groups.names)) == 2


def test_numeric_codes_sort_by_value_whatever_their_type():
    groups = Groups.learn(tenfold(region=["10", "9.0"]))
    assert groups.members == (("9",), ("10",))
    assert groups.encode(pd.DataFrame({"region": [10.0, 9.0]})).tolist() == [1, 0]


def test_a_value_on_a_cut_is_in_the_lower_group():
    frame = tenfold(age=[25, 25.5, 60, 61, None])
    groups = Groups.learn(frame, cuts={"age": [60, 25]}, keep_missing=True)
    assert groups.members == (("25 or under",), ("over 25 to 60",), ("over 60",), ("(missing)",))
    assert groups.encode(frame)[:5].tolist() == [0, 1, 1, 2, 3]
    assert Groups.from_json(json.loads(json.dumps(groups.to_json()))) == groups


@pytest.mark.parametrize(
    ("frame", "cuts", "message"),
    [
        (
            tenfold(sex=["F", "M", "?"]),
            None,
            r"'sex' is missing in 10 of 30.*keep_missing=True",
        ),
        (tenfold(sex=["M", "m"]), None, r"only one group \('sex=m'\)"),
        (pd.DataFrame({"sex": ["F", "M"] * 10 + ["X"] * 3}), None, r"sex=X \(3\).*Merge.*drop"),
        (tenfold(age=range(20, 61)), None, r'continuous.*cuts=\{"age": \[40\]\}'),
        (tenfold(town=[f"t{n}" for n in range(201)]), None, "201 groups.*200"),
        (tenfold(age=[20, 30]), {"age": [99]}, "only one group"),
        (tenfold(age=[20, 30]), {"age": [np.nan]}, "finite numbers"),
        (tenfold(age=[20, 30]), {"aeg": [25]}, "'aeg'.*'age'"),
        (tenfold(age=["young", "old"]), {"age": [25]}, "'age' should hold numbers"),
    ],
)
def test_unusable_groups(frame, cuts, message):
    with pytest.raises(ValueError, match=message):
        Groups.learn(frame, cuts)


@pytest.mark.parametrize(
    ("sex", "race", "message"),
    [
        ("Other", "White", "'sex' holds 'Other' in 1 of"),
        ("Female", "Black", "not fitted on.*sex=Female, race=Black"),
        ("Male", None, "'race' is missing in 1 of"),
    ],
)
def test_a_group_first_seen_at_encode_is_named(people, sex, race, message):
    with pytest.raises(ValueError, match=message):
        Groups.learn(people).encode(pd.DataFrame({"sex": [sex], "race": [race]}))


@pytest.mark.parametrize(
    ("values", "classes", "positive"),
    [
        (["<=50K", ">50K.", "<=50K.", "<=50K", ">50K"], ("<=50K", ">50K"), 1),
        ([1, 1, 0], ("0", "1"), 1),
        ([True, True, False], ("False", "True"), 1),
        (["Yes", "Yes", "No"], ("No", "Yes"), 1),
        ([1.0, 2.0, 2.0], ("1", "2"), 0),
        (["NO", "NO", ">30", ">30", "<30"], ("<30", ">30", "NO"), 0),
    ],
)
def test_classes_and_the_default_positive(values, classes, positive):
    assert Label.learn(pd.Series(values)) == Label(classes, positive)


def test_a_stated_positive_and_other_spellings():
    label = Label.learn(pd.Series(["good", "good", "bad"]), positive="Good")
    assert label.positive == 1
    assert Label.from_json(json.loads(json.dumps(label.to_json()))) == label
    assert label.encode(pd.Series([" BAD", "good."])).tolist() == [0, 1]
    assert Label.learn(pd.Series([1, 2, 2]), positive="2").positive == 1


@pytest.mark.parametrize(
    ("values", "positive", "message"),
    [
        (["a", "b", None], None, "'paid' is missing in 1 of 3"),
        (["0", "1", "NA"], None, "'paid' is missing in 1 of 3"),
        (["a", "A"], None, "only one class"),
        (np.linspace(0, 1, 101), None, "101 different values.*100"),
        (["a", "b"], "c", "'c' is not a class.*'a', 'b'"),
    ],
)
def test_unusable_labels(values, positive, message):
    with pytest.raises(ValueError, match=message):
        Label.learn(pd.Series(values, name="paid"), positive)


def test_a_class_first_seen_at_encode_is_named():
    with pytest.raises(ValueError, match="holds 'c'"):
        Label.learn(pd.Series(["a", "b"])).encode(pd.Series(["a", "c"]))


@pytest.mark.parametrize(
    "values",
    [["M", "F", "male", "female"], ["m", "Male", "Female"], ["Y", "N", "yes", "no"], ["1", "0", "true"]],
)
def test_two_spellings_of_one_group_or_class_are_refused(values):
    with pytest.raises(ValueError, match="same groups in two spellings"):
        Groups.learn(tenfold(x=values))
    with pytest.raises(ValueError, match="same classes in two spellings"):
        Label.learn(tenfold(x=values).x)


@pytest.mark.parametrize("values", [["A", "B", "C", "absent"], ["M", "F", "other"], ["A", "AB", "B", "O"]])
def test_letters_that_stand_for_no_other_value_are_groups(values):
    assert len(Groups.learn(tenfold(x=values))) == len(values)
