"""What makes the report one to sign: the files that it names, and who is selected in each group."""

import hashlib
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from lagopt import DescentAscent
from lagopt_fair import FairEncoder, Table
from lagopt_fair._problem.config import Config
from lagopt_fair._problem.reading import read_sample
from lagopt_fair._release.report.page import report_page


def page_of(encoder, X, y, record=None, **changes):
    config = Config.of(encoder.get_params(deep=False))
    return report_page(replace(encoder.fitted_, **changes), config, read_sample(config, X, y), record)


def headings(page):
    return re.findall(r"<h2>Who is selected, by (.*?)</h2>", page)


@pytest.fixture(scope="module")
def rare(make_people):
    """A label that is positive for under a tenth of the rows, and most often for men."""
    X, _ = make_people(6000)
    chance = 0.02 + 0.3 * (X.score + 0.03 * (X.height - 165) > 1)
    y = pd.Series(np.where(np.random.default_rng(1).random(len(X)) < chance, "yes", "no"), name="hired")
    return FairEncoder("sex", {"parity_ratio": 0.7}, objective="label", random_state=0).fit(X, y), X, y


@pytest.fixture(scope="module")
def narrowed(make_people):
    X, y = make_people(3000)
    limits = {"parity_gap:SEX": 0.3, "leakage:region": 0.1}
    return FairEncoder(["sex", "region", "job"], limits, objective="label", random_state=0).fit(X, y), X, y


def test_a_rare_label_is_compared_where_rows_are_selected(rare, text_of):
    text = text_of(page_of(*rare))
    base_rate = float(re.search(r"base rate, ([\d.]+)%", text)[1])
    assert base_rate == pytest.approx(100 * (rare[2] == "yes").mean(), abs=1.5)
    assert f"Top {base_rate}% base rate Top 10% Top 50%" in text
    raw, z = map(float, re.search(r"Lowest impact ratio ▼?([\d.]+) ▼?([\d.]+)", text).groups())
    assert raw < 0.7 < z
    assert all(float(each) > 2 * base_rate for each in re.search(r"Precision (\S+)% (\S+)%", text).groups())
    assert "chosen at random" in text


def test_it_names_the_input_by_the_hash_of_its_bytes(rare, tmp_path, text_of):
    encoder, X, y = rare
    X.assign(hired=y).to_csv(tmp_path / "people.csv", index=False)
    text = text_of(page_of(encoder, Table(tmp_path / "people.csv"), "hired"))
    assert f"people.csvSHA-256 {hashlib.sha256((tmp_path / 'people.csv').read_bytes()).hexdigest()}" in text
    assert re.search(r"Date \d{4}-\d\d-\d\d", text)
    assert "approves no file" in text


def test_the_signature_is_for_one_file(rare, make_record, text_of):
    page = page_of(*rare, make_record(shuffled=True))
    assert "banner good" in page
    assert "Shuffled" in page
    assert f"approve handing out this file: march-z.csvSHA-256 {'ab' * 32} NameRole" in text_of(page)
    assert "Fitted on a table in memory" in text_of(page)


@pytest.mark.parametrize(
    ("changes", "banner", "expected"),
    [
        ({"checks": [], "notes": ["The order was not judged."]}, "care", "The order was not judged."),
        ({"value": 0.4, "over": True, "sha256": ""}, "bad", "approves no file"),
    ],
)
def test_a_doubt_about_the_file_reaches_the_headline(rare, make_record, changes, banner, expected):
    page = page_of(*rare, make_record(**changes))
    assert f'class="banner {banner}"' in page
    assert expected in page


def test_each_column_has_a_block_with_its_own_limits(narrowed, text_of):
    page = page_of(*narrowed)
    assert headings(page) == ["sex", "region", "job"]
    assert "by sex parity_gap:SEX, at most 0.3: met" in text_of(page)
    assert "by region leakage:region, at most 0.1: met" in text_of(page)
    assert "by job No limit on a gap" in text_of(page)


def test_many_tiny_intersections_are_shown_and_left_out_of_the_ratios(make_people, text_of):
    X, y = make_people(3000)
    X["sex"], X["region"] = np.tile(["F", "M"], 1500), [f"r{at // 2 % 100}" for at in range(3000)]
    encoder = FairEncoder(["sex", "region"], {"leakage": 6.0}, objective="label", random_state=0)
    page = page_of(encoder.fit(X, y), X, y)
    assert headings(page) == ["sex", "region", "sex and region together"]
    assert "By sex and region: too few rows for a ratio" in text_of(page)
    assert page.count('<tr class="small">') == 300
    assert not re.search(r"\bnan\b", page)


def test_a_tiny_group_is_named_as_left_out(make_people, text_of):
    X, y = make_people(1500)
    X.loc[:29, "sex"] = "X"
    encoder = FairEncoder("sex", {"leakage": 2.0}, objective="label", random_state=0)
    text = text_of(page_of(encoder.fit(X, y), X, y))
    assert "This leaves out 1 group with too few rows" in text
    assert "X too few rows" in text


def test_any_label_can_be_shown_by_a_continuous_column(make_people, text_of):
    X, _ = make_people(1500)
    solver = DescentAscent(lr=2e-2, steps=80, repairs=0)
    encoder = FairEncoder("height", {"rate": 20}, continuous="height", solver=solver, random_state=0).fit(X)
    for y, expected in [
        (X.score * 100.5, "cut in two here near its median"),
        (X.region, "The other 2 classes count as one"),
        (None, "no selection rate can be shown"),
    ]:
        page = page_of(encoder, X, None if y is None else y.rename("outcome"))
        assert expected in text_of(page)
        assert "height is a number" in page
        assert not re.search(r"\bnan\b", text_of(page))
