"""Files that declare their categories, and damaged files of any binary format."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from lagopt_fair import Table
from lagopt_fair._features.schema import Schema
from lagopt_fair._table.chunks import Chunks
from lagopt_fair._table.sample import TableSample

PEOPLE = pd.DataFrame(
    {
        "town": ["Köln", "Ulm", "Bad Ems"] * 20,
        "job": [1, 2, 9, 2] * 15,
        "pay": [np.nan, *(np.arange(59) ** 2 / 4)],
        "born": pd.date_range("1951-01-01", periods=60, freq="200D"),
    }
)
JOBS = {"job": {1: "clerk", 2: "cook", 9: "none"}}


def read(path):
    return TableSample.of(Chunks(Table(path))).kept.frame


def types_in(path):
    return Schema.learn(read(path)).describe().set_index("column")["type"].to_dict()


@pytest.mark.parametrize(
    ("name", "write"),
    [("t.dta", pyreadstat.write_dta), ("t.sav", pyreadstat.write_sav), ("t.xpt", pyreadstat.write_xport)],
)
def test_a_statistics_file_codes_as_its_frame_does(tmp_path, name, write):
    write(PEOPLE, tmp_path / name)
    schema = Schema.learn(PEOPLE)
    assert Schema.learn(read(tmp_path / name)) == schema
    for ours, theirs in zip(schema.encode(read(tmp_path / name)), schema.encode(PEOPLE), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("name", "write"), [("t.dta", pyreadstat.write_dta), ("t.sav", pyreadstat.write_sav)]
)
def test_labelled_values_are_categories_and_a_label_among_numbers_is_missing(tmp_path, name, write):
    write(PEOPLE, path := tmp_path / name, variable_value_labels=JOBS)
    assert read(path).job[:3].tolist() == ["clerk", "cook", "none"]
    assert types_in(path)["job"] == "category"
    ages = PEOPLE.assign(age=[99, 99, *range(20, 49), *range(20, 49)])
    write(ages, path, variable_value_labels={"age": {99: "refused"}})
    assert Schema.learn(read(path)[["age"]]).encode(read(path)).bins[:3, 0].tolist() == [-1, -1, 0]


def test_arff_declares_its_categories(tmp_path):
    attributes = ["town {Köln,Ulm,'Bad Ems'}", "job {1,2,9}", "pay real"]
    head = "".join(["@relation r\n", *(f"@attribute {each}\n" for each in attributes), "@data\n"])
    rows = (
        PEOPLE.drop(columns="born")
        .to_csv(index=False, header=False, na_rep="?")
        .replace("Bad Ems", "'Bad Ems'")
    )
    (path := tmp_path / "t.arff").write_text(head + rows, encoding="utf-8")
    assert types_in(path) == {"town": "category", "job": "category", "pay": "number"}
    assert read(path).town.tolist() == PEOPLE.town.tolist()
    np.testing.assert_array_equal(read(path).pay, PEOPLE.pay)


@pytest.mark.parametrize(("ordered", "kind"), [(False, "category"), (True, "number")])
def test_a_parquet_dictionary_of_numbers_is_a_category_in_all_chunks(tmp_path, ordered, kind):
    for part in (0, 1):
        jobs = pd.Categorical(PEOPLE.job + part, ordered=ordered)
        PEOPLE.assign(job=jobs).to_parquet(tmp_path / f"{part}.parquet")
    assert types_in(tmp_path)["job"] == kind


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.dta"])
def test_a_damaged_file_is_read_or_named(tmp_path, name):
    path = tmp_path / name
    {"t.xlsx": PEOPLE.to_excel, "t.parquet": PEOPLE.to_parquet, "t.dta": PEOPLE.to_stata}[name](path)
    whole, messages = path.read_bytes(), []
    for start in range(0, len(whole), len(whole) // 40):
        path.write_bytes(
            whole[:start] + bytes(255 - each for each in whole[start : start + 6]) + whole[start + 6 :]
        )
        try:
            list(Table(path))
        except ValueError as error:
            messages.append(str(error))
    assert messages
    assert all(str(path) in each for each in messages)


@pytest.mark.parametrize(
    ("name", "message"),
    [("t.rds", "file of R"), ("t.arff", "not a readable ARFF"), ("t.sav", "not a readable SPSS")],
)
def test_another_format_is_named(tmp_path, name, message):
    (tmp_path / name).write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match=message):
        list(Table(tmp_path / name))


def test_a_console_that_cannot_show_a_name_ends_no_command():
    program = (
        "import sys, click; from lagopt_fair._cli.console import plain_messages\n"
        "sys.stdout.reconfigure(encoding='cp1252')\n"
        "with plain_messages(): click.echo('class \\u662f')"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.startswith(
        b"class \\u662f"
    )
