import base64
import copy
import dataclasses
import html
import json
import re

import numpy as np
import pandas as pd
import pytest

from lagopt import DescentAscent
from lagopt_fair import FairEncoder, Leakage, ParityGap, write_report

MARKUP = "<img src=x onerror=alert(1)>"
FORMULA = r"pay $\nonsense{$ 性別"

# Runs in a page of its own, because the report allows no script.
INSPECTOR = """<iframe src="report.html" width="{width}"></iframe><pre></pre><script>
onload = () => {{
  const page = frames[0].document;
  document.querySelector("pre").textContent = JSON.stringify({{
    text: page.body.innerText,
    images: [...page.images].map(image => image.naturalWidth),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    requests: frames[0].performance.getEntriesByType("resource").length,
    banner: frames[0].getComputedStyle(page.querySelector(".banner")).borderLeftWidth,
  }});
}};
</script>"""


@pytest.fixture(scope="module")
def fit():
    generator, rows = np.random.default_rng(0), 1500
    male, skill = generator.integers(2, size=rows), generator.normal(size=rows)
    X = pd.DataFrame({"sex": np.array([MARKUP, "male"])[male], FORMULA: skill})
    X["height"] = 3 * male + generator.normal(size=rows)
    X["who"] = [f"person-{number}" for number in range(rows)]
    y = pd.Series(np.where(skill > 0.5, "<b>hired", "not"), name="outcome")
    limits = [ParityGap(0.6), Leakage(0.3, name=FORMULA)]
    solver = DescentAscent(steps=200, lr=2e-2, repairs=0)
    encoder = FairEncoder("sex", limits, objective="label", id_column="who", solver=solver, random_state=0)
    return encoder.fit(X, y), X, y


@pytest.fixture(scope="module")
def report(fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    write_report(*fit, path)
    return path


def words(path):
    return html.unescape(re.sub(r"<[^>]*>", "", path.read_text(encoding="utf-8")))


def figures(path, measure):
    return [
        float(each) for each in re.search(rf"{measure} .*\n(.{{5}})(.{{5}})(.{{5}})", words(path)).groups()
    ]


def test_it_states_the_promise_and_its_bounds(fit, report):
    text = words(report)
    points = float(re.search(r"more than ([\d.]+) percentage points", text)[1])
    assert 0 <= points - 100 * fit[0].verdict_["parity_gap"].value < 0.1
    for phrase in [
        "Every stated limit is met",
        "z alone",
        "joins other data",
        "independent rows from the same population",
        "Each file is judged before it is written",
        "this encoder and one recipient",
        "not anonymisation",
        "A better probe may recover more",
        "no certificate covers them",
        "positive class is <b>hired",
    ]:
        assert phrase in text


def test_the_classifier_is_scored_on_rows_that_were_not_trained_on(fit, report):
    assert f"come from {1500 - len(fit[0].fitted_.training_rows)} rows" in words(report)
    raw, z, blind = figures(report, "Accuracy")
    assert raw > 0.97
    assert z > blind + 0.1
    # z was trained on the label, so on a few hundred rows it can edge past trees on the raw table.
    assert z == pytest.approx(raw, abs=0.02)


def test_it_holds_nothing_that_removes_the_noise(fit, report):
    encoder, X, _ = fit
    page = re.sub(r'src="data:[^"]*"', "", report.read_text(encoding="utf-8"))
    key = encoder.fitted_.form.key
    for secret in [
        key.hex()[:12],
        base64.b64encode(key).decode()[:12],
        "person-",
        "<script",
        "http:",
        "https:",
    ]:
        assert secret not in page
    assert len(re.findall(r"\d+\.\d+", words(report).partition("Release report ·")[2])) < len(X) / 10


def test_with_no_label_it_shows_how_well_the_group_is_guessed(fit, tmp_path):
    write_report(*fit[:2], None, tmp_path / "report.html")
    assert "No label was given" in words(tmp_path / "report.html")
    raw, z, blind = figures(tmp_path / "report.html", "Averaged over groups")
    assert raw > 0.88
    assert z < 0.7
    assert blind == 0.5


@pytest.mark.parametrize(
    ("changes", "expected"),
    [({"met": False}, "Do not release"), ({"limit": float("inf")}, "Nothing here is certified")],
)
def test_the_headline_claims_no_more_than_the_verdict(fit, tmp_path, changes, expected):
    encoder = copy.copy(fit[0])
    changed = dataclasses.replace(encoder.verdict_["parity_gap"], **changes)
    encoder.verdict_ = encoder.verdict_ | {"parity_gap": changed}
    write_report(encoder, *fit[1:], tmp_path / "report.html")
    assert expected in words(tmp_path / "report.html")
    assert "banner good" not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_an_excess_on_the_training_rows_is_said_at_the_top(fit, tmp_path):
    encoder = copy.copy(fit[0])
    changed = dataclasses.replace(encoder.verdict_["parity_gap"], on_training_rows=0.9)
    encoder.verdict_ = {"parity_gap": changed}
    write_report(encoder, *fit[1:], tmp_path / "report.html")
    assert "outside the limit" in words(tmp_path / "report.html").partition("What this covers")[0]


@pytest.mark.parametrize(
    ("value", "sense", "expected"),
    [
        (0.100004, "<=", "reached 0.101,"),
        (0.84999, ">=", "reached 0.849,"),
        (0.1, "<=", "than 10.0 percentage"),
    ],
)
def test_figures_are_rounded_against_us(fit, tmp_path, value, sense, expected):
    encoder = copy.copy(fit[0])
    changed = dataclasses.replace(encoder.verdict_["parity_gap"], value=value, sense=sense)
    encoder.verdict_ = {"parity_gap": changed}
    write_report(encoder, *fit[1:], tmp_path / "report.html")
    assert expected in words(tmp_path / "report.html")


def test_another_table_is_refused(fit, tmp_path):
    encoder, X, y = fit
    for rows in (X.index[:-1], X.sort_values("sex").index):
        with pytest.raises(ValueError, match="the table that the encoder was fitted on"):
            write_report(encoder, X.loc[rows], y.loc[rows], tmp_path / "report.html")


def test_in_a_browser_on_a_narrow_screen(report, chromium):
    inspector = report.with_name("inspector.html")
    inspector.write_text(INSPECTOR.format(width=380))
    shown = chromium(inspector, "--allow-file-access-from-files", "--dump-dom")
    page = json.loads(html.unescape(re.search(r"<pre>(.*?)</pre>", shown, re.DOTALL)[1]))
    assert f"sex={MARKUP}" in page["text"]
    assert FORMULA in page["text"]
    assert len(page["images"]) == 2
    assert all(page["images"])
    assert (page["overflow"], page["requests"], page["banner"]) == (0, 0, "6px")
