import re
import subprocess
import sys

import pytest

from .reference import REFERENCE, ROOT, SNAPSHOT, flags, reference, snapshot


@pytest.mark.extras
def test_the_public_interface_is_the_recorded_one():
    """A line may gain an optional argument. If one goes or changes otherwise, users' programs break."""
    assert snapshot().splitlines() == SNAPSHOT.read_text().splitlines()


@pytest.mark.extras
def test_the_reference_is_made_from_todays_docstrings():
    assert reference() == REFERENCE.read_text(), "run: make reference"


def test_every_flag_is_in_the_manual():
    page = (ROOT / "docs" / "command-line.md").read_text()
    named = set(re.findall(r"--[\w-]+", page))
    assert {flag for _, flag, _ in flags() if flag.startswith("--")} <= named


def test_the_commands_that_are_only_shown_have_real_flags():
    real = {(command, flag) for command, flag, _ in flags()}
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md")).replace("\\\n", "")
    commands = re.findall(r"^\$ .*lagopt[-_]fair (\w+)(.*)", manual, re.MULTILINE)
    shown = {(command, flag) for command, rest in commands for flag in re.findall(r"--[\w-]+", rest)}
    assert shown
    assert shown <= real


@pytest.mark.parametrize(
    ("statement", "unloaded"),
    [
        pytest.param(
            "import lagopt",
            ["lagopt_fair", "lagopt_imitate", "lightning", "transformers", "accelerate"],
            marks=pytest.mark.extras,  # It says more where these are installed.
        ),
        ("import lagopt_fair._cli", ["torch", "pandas", "numpy", "sklearn"]),
        ("import lagopt_imitate", ["lagopt_fair", "gymnasium", "pettingzoo"]),
    ],
)
def test_an_import_loads_no_more_than_it_needs(statement, unloaded):
    script = f"{statement}; import sys; print([name for name in {unloaded} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize("plugin", ["lagopt_fair", "lagopt_imitate"])
def test_a_plugin_uses_only_the_cores_public_names(plugin):
    sources = "\n".join(path.read_text() for path in (ROOT / plugin).rglob("*.py"))
    assert re.findall(r"lagopt\._\w+|from lagopt import .*\b_\w+", sources) == []
