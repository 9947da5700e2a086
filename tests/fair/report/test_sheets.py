import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from lagopt_fair import FairEncoder
from lagopt_fair._features.label import Label
from lagopt_fair._features.task import Task
from lagopt_fair._release.record import FileCheck
from lagopt_fair._release.report.sheets import data_sheet, record_page

STORED = Path(__file__).parents[1] / "stored"
MARKUP = "<script>alert(1)</script>"


def stored(name):
    return FairEncoder.load(STORED / f"{name}.safetensors").fitted_


@pytest.fixture(scope="module")
def levels():
    return stored("format_2_levels")


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        (
            "format_1_groups",
            ["ordinary numbers", "50 percentage points", "0.02 nats about the groups by sex."],
        ),
        ("format_1_continuous", ["at most 3 nats", "A nat is", "Audited:", "no guarantee"]),
        ("format_2_levels", ["choose at random", "at least 40% as often", "Certified:"]),
    ],
)
def test_the_data_sheet_says_what_z_is_and_what_voids_the_promise(name, phrases, text_of):
    fitted = stored(name)
    text = text_of(data_sheet(fitted))
    always = ["any order", "Joining other data", "another encoder's files", "subpopulation", "not anonymous"]
    for phrase in [fitted.form.summary().z, *phrases, *always]:
        assert phrase in text


@pytest.mark.parametrize("name", ["format_1_groups", "format_2_levels"])
def test_the_data_sheet_does_not_depend_on_anything_private(name):
    fitted = stored(name)
    verdict = {
        name: replace(each, value=0.123, estimate=0.045, interval=(0.01, 0.123), on_training_rows=0.067)
        for name, each in fitted.verdict.items()
    }
    task = Task(fitted.task.schema, fitted.task.groups, fitted.task.label)
    other = replace(fitted, task=task, verdict=verdict, seed=987, rows=654, persons=321, group_rows={})
    assert data_sheet(other) == data_sheet(fitted)
    assert not any(group in data_sheet(fitted) for group in fitted.task.groups.names)


def test_the_data_sheet_owns_up_to_small_groups_without_naming_them(levels):
    verdict = {"parity_gap": replace(levels.verdict["parity_gap"], measured={"sex=X": 0.777})}
    page = data_sheet(replace(levels, verdict=verdict))
    assert "not covered one by one" in page
    assert not re.search(r"sex=X|777", page)


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        (Label(("bad", "good"), positive=0), "likelier to be “good”"),
        (Label(("a", "b", "c"), positive=0), "have no order"),
        (Label(("about 1", "about 9"), 1, (5.0,), (1.0, 9.0)), "a higher expected value"),
    ],
)
def test_the_data_sheet_says_which_way_the_levels_run(levels, label, expected):
    assert expected in data_sheet(replace(levels, task=Task(levels.task.schema, levels.task.groups, label)))


def test_a_missed_limit_is_not_promised(levels):
    page = data_sheet(
        replace(levels, verdict={"parity_gap": replace(levels.verdict["parity_gap"], met=False)})
    )
    assert "nothing is promised" in page
    assert "percentage points" not in page


@pytest.mark.parametrize("name", ["format_1_continuous", "format_2_levels"])
def test_a_record_names_the_file_and_its_input(name, make_record, text_of):
    text = text_of(record_page(stored(name), make_record(recipient="Acme")))
    for phrase in ["2031-03-04 05:06 UTC", "march.csv", "cd" * 32, "march-z.csv", "ab" * 32, "Acme", "634"]:
        assert phrase in text
    assert "parity_gap z and the ids at most 0.1 0.05 exact" in text


@pytest.mark.parametrize(
    ("changes", "banner", "expected"),
    [
        ({}, "good", "passed its checks"),
        ({"value": 0.12}, "care", "outside, within chance"),
        ({"checks": [FileCheck("ratio", 0.8, ">=", ["z"], 0.7, 0.9, True, False)]}, "care", "within chance"),
        ({"value": 0.4, "over": True, "sha256": ""}, "bad", "do not hand out"),
        ({"checks": [], "notes": ["The table lacks sex."]}, "care", "Written, but not judged"),
        ({"notes": ["The ids were not judged."]}, "care", "The ids were not judged."),
        ({"shuffled": True}, "good", "Shuffled"),
        ({"pseudonyms": True}, "good", "Replaced by pseudonyms"),
        ({"changed": 7}, "good", "7 changed. Those who changed get a new z"),
        ({"changed": 7, "kept_earlier": True}, "good", "keep the z that they had"),
    ],
)
def test_a_record_claims_no_more_than_was_found(levels, make_record, text_of, changes, banner, expected):
    page = record_page(levels, make_record(**changes))
    assert f'class="banner {banner}"' in page
    assert expected in text_of(page)
    assert ("Signature" in page) == (banner != "bad")


def test_a_users_text_stays_text(levels, make_record, text_of):
    fitted = replace(levels, verdict={MARKUP: levels.verdict["parity_gap"]})
    record = make_record(file=MARKUP, table=MARKUP, recipient=MARKUP, notes=[MARKUP], groups={MARKUP: 1})
    for page in (data_sheet(fitted), record_page(fitted, record)):
        assert "<script" not in page
        assert MARKUP in text_of(page)


def test_the_sheets_do_not_import_matplotlib():
    code = "import sys, lagopt_fair._release.report.sheets; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_each_prints_on_one_page(levels, make_record, chromium, tmp_path, paper):
    for page in (data_sheet(stored("format_1_groups")), record_page(levels, make_record())):
        (tmp_path / "page.html").write_text(page.replace("@page {", f"@page {{ size: {paper};"), "utf-8")
        chromium(tmp_path / "page.html", f"--print-to-pdf={tmp_path / 'page.pdf'}")
        assert len(re.findall(rb"/Type /Page\b", (tmp_path / "page.pdf").read_bytes())) == 1
