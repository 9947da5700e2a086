import gzip
import hashlib
from importlib.resources import files

import pytest

from lagopt_fair import Task
from lagopt_fair.datasets import load_adult, load_german, load_paper_adult


@pytest.mark.parametrize(
    ("name", "sha256"),
    [
        ("adult.data", "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d"),
        ("adult.test", "a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05"),
        ("german.data", "b21f3d81db8071257d5ff1deaeba1fd4303b62712e6fcc9715c7a86202cb5871"),
    ],
)
def test_files_are_as_published(name, sha256):
    content = gzip.decompress(files("lagopt_fair.datasets").joinpath(f"{name}.gz").read_bytes())
    assert hashlib.sha256(content).hexdigest() == sha256


def test_adult():
    train, test = load_adult()
    assert train["income"].value_counts().to_dict() == {"<=50K": 24_720, ">50K": 7_841}
    assert test["income"].value_counts().to_dict() == {"<=50K": 12_435, ">50K": 3_846}
    assert [table.isna().any(axis="columns").sum() for table in (train, test)] == [2_399, 1_221]
    assert test.loc[0, ["age", "workclass", "fnlwgt", "sex"]].tolist() == [25, "Private", 226802, "Male"]


def test_german():
    table = load_german()
    assert table.shape == (1_000, 21)
    assert table["credit"].value_counts().to_dict() == {"good": 700, "bad": 300}
    assert (table["age"] <= 25).sum() == 190


def test_the_papers_task_is_102_flags():
    train, test = load_paper_adult()
    assert (train.shape, test.shape) == ((30_162, 104), (15_060, 104))
    assert train.columns.equals(test.columns)
    features = test.drop(columns=["sex", "income"])
    assert not features["native-country=Holand-Netherlands"].any()
    assert (features.filter(like="=").sum(axis="columns") == 7).all()
    assert features["age>37"].head(3).tolist() == [False, True, False]
    task = Task.learn(test.drop(columns="income"), ["sex"])
    schema = task.schema
    assert (schema.n_flags, schema.category_sizes, schema.bin_shares) == (102, (), ())
    assert (task.rows(test).flags.numpy() == features.to_numpy()).all()
