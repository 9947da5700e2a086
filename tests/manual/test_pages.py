"""Every `python` and `sh` block of the manual runs as written, a page at a time, in a scratch folder."""

import os
import re
import shutil
import socket
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.core.processes.launching import run_together

ROOT = Path(__file__).parents[2]
PAGES = {page.name: page for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
RUN = ("python", "sh")
EXTRAS = re.compile(r"^(from|import) (cvxpy|dask|lagopt_imitate|lightning|peft|transformers)\b", re.MULTILINE)


def blocks(name):
    return FENCE.findall(PAGES[name].read_text())


def made_up_people(rows):
    generator = np.random.default_rng(rows)
    male, skill = generator.random(rows) < 0.5, generator.normal(size=rows)
    return pd.DataFrame(
        {
            "person": np.arange(rows),
            "sex": np.where(male, "male", "female"),
            "height": (165 + 12 * male + generator.normal(0, 6, rows)).round(),
            "score": skill.round(2),
            "hired": np.where(skill + generator.normal(0, 0.5, rows) > 0.3, "yes", "no"),
        }
    )


@pytest.fixture
def folder(tmp_path):
    """With the files that the pages speak of."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    made_up_people(3_000).to_csv(tmp_path / "people.csv", index=False)
    made_up_people(20_000).to_csv(tmp_path / "applicants.csv", index=False)
    (tmp_path / "claims").mkdir()
    claims = made_up_people(2_000).rename(columns={"person": "member", "hired": "paid"})
    claims.to_parquet(tmp_path / "claims" / "part-0.parquet")
    return tmp_path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def pages_with_examples():
    for name in PAGES:
        if code := "".join(code for kind, code in blocks(name) if kind in RUN):
            yield pytest.param(name, marks=[pytest.mark.extras] if EXTRAS.search(code) else [])


@pytest.mark.parametrize("name", list(pages_with_examples()))
def test_the_examples_on_a_page_run(name, folder):
    script = [
        code
        if kind == "python"
        else f"subprocess.run(['sh', '-ec', {code!r}], check=True); importlib.invalidate_caches()"
        for kind, code in blocks(name)
        if kind in RUN
    ]
    (folder / "page.py").write_text("\n".join(["import importlib, subprocess", *script]))
    environment = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PET_MASTER_PORT": free_port(),
        "PYTHONPATH": str(folder / "site"),
        "PIP_TARGET": str(folder / "site"),
        "PIP_NO_INDEX": "1",
        "PIP_NO_DEPS": "1",
        "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this one the other way round
    }
    assert run_together(["page.py"], folder=folder, environment=environment) == [0]


@pytest.mark.parametrize("name", PAGES)
def test_every_block_says_whether_it_runs_and_every_link_leads_somewhere(name):
    assert {kind for kind, _ in blocks(name)} <= {*RUN, "console", "text", "toml"}
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", FENCE.sub("", PAGES[name].read_text())):
        path, _, anchor = link.partition("#")
        target = PAGES[name].parent / path if path else PAGES[name]
        assert target.exists(), link
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in titles], link


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\((?:docs/)?([\w-]+\.md)", PAGES["README.md"].read_text()))
    assert linked == set(PAGES) - {"README.md"}


def test_each_job_shows_an_example_with_its_output():
    jobs = re.findall(r"^\d\. \[.*\]\(docs/(.*)\)$", PAGES["README.md"].read_text(), re.MULTILINE)
    assert len(jobs) == 5
    for name in jobs:
        kinds = [kind for kind, _ in blocks(name)]
        assert any(first in RUN and then == "text" for first, then in pairwise(kinds)), name
