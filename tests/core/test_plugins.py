"""A stranger's package: installed, broken, type-checked, and tested with `check_constraint`."""

import shutil
import subprocess
import sys
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner

import lagopt
import lagopt_fair
from lagopt import Estimate, Problem, Sense, _registry, at_most, check_constraint
from lagopt_fair import FairEncoder

main = entry_points(group="console_scripts")["lagopt-fair"].load()
ROOT = Path(__file__).parents[2]
BRIEF = lagopt.DescentAscent(steps=300)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(ROOT / "examples" / "plugin", folder / "source")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet"]
    subprocess.run([*pip, "install", *offline, "--target", folder / "site", source], check=True)
    return folder / "site"


@pytest.fixture
def on_path(monkeypatch):
    _registry._advertised.cache_clear()
    yield monkeypatch.syspath_prepend
    _registry._advertised.cache_clear()


@pytest.fixture
def table():
    generator = np.random.default_rng(0)
    male, skill = generator.random(4000) < 0.5, generator.normal(size=4000)
    return pd.DataFrame({"sex": np.where(male, "m", "f"), "height": skill + 3 * male, "skill": skill})


def test_the_example_plugin_works_in_the_estimator_and_in_a_problem(installed, on_path, table, monkeypatch):
    on_path(installed)
    make, seen = lagopt.component("mean_gap"), []
    measure = make.__call__
    monkeypatch.setattr(make, "__call__", lambda self, output: seen.append(output) or measure(self, output))
    fitted = FairEncoder(["sex"], limits={"mean_gap": 0.05}, n_components=2, solver=BRIEF, random_state=0)
    assert fitted.fit(table).verdict_["mean_gap"].met

    constraint, rows = make(0.05), seen[0].rows
    check_constraint(constraint, seen[0])

    def apart(encoded):
        return (encoded.mean - encoded.rows.group[:, None]).square().mean()

    with lagopt.RandomStream(0, torch.device("cpu")):
        model = lagopt_fair.Encoder(rows.task, 1)
    solution = Problem(apart, [constraint], model=model, data=[rows]).solve(lagopt.DescentAscent(steps=600))
    assert solution.feasible
    assert 0.04 < solution.constraints["mean_gap"].value.max() <= 0.05


def test_the_example_plugin_works_on_the_command_line(installed, on_path, table, tmp_path, monkeypatch):
    on_path(installed)
    fit = FairEncoder.fit
    monkeypatch.setattr(FairEncoder, "fit", lambda self, *data: fit(self.set_params(solver=BRIEF), *data))
    table.to_csv(tmp_path / "table.csv", index=False)
    options = ["--sensitive", "sex", "--limit", "mean_gap=0.05", "--seed", "0", "--out", tmp_path / "out"]
    result = CliRunner().invoke(main, ["fit", *map(str, [tmp_path / "table.csv", *options])])
    assert result.exit_code == 0, result.output
    assert "mean_gap" in (tmp_path / "out" / "verdict.json").read_text()
    assert (tmp_path / "out" / "release.csv").exists()


def advertise(folder, entry_points):
    info = folder / "faulty-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: faulty\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[lagopt.components]\n{entry_points}\n")


@pytest.mark.parametrize(
    "source", ["raise RuntimeError('no')", "import sys; sys.exit(1)", "def (", "", "Term = 3"]
)
def test_a_broken_plugin_is_named_and_the_rest_still_load(tmp_path, on_path, source):
    advertise(tmp_path, "wobble = faulty_plugin:Term")
    (tmp_path / "faulty_plugin.py").write_text(source)
    on_path(tmp_path)
    try:
        with pytest.warns(lagopt.PluginWarning, match="plugin faulty could not load 'wobble'"):
            assert {"rate", "wobble"} & lagopt.components().keys() == {"rate"}
        with pytest.raises(ValueError, match="plugin faulty"):
            lagopt.component("wobble")
    finally:
        sys.modules.pop("faulty_plugin", None)


@pytest.mark.parametrize("entry_points", ["rate = faulty_plugin:Term", "a line that is no entry point"])
def test_a_plugin_cannot_take_a_name_or_hide_the_others(tmp_path, on_path, entry_points):
    advertise(tmp_path, entry_points)
    on_path(tmp_path)
    with pytest.warns(lagopt.PluginWarning, match="plugin faulty"):
        assert lagopt.component("rate") is lagopt_fair.Rate


MISFIT = """\
import torch
from lagopt import Problem, at_most
from lagopt_fair import Encoder, Reconstruction
from lagopt_mean_gap import MeanGap

def of_a_tensor(x: torch.Tensor) -> torch.Tensor:
    return x.sum()

def state(encoder: Encoder, x: torch.Tensor) -> None:
    Problem(Reconstruction(), [MeanGap(0.1)], model=encoder, data=[])
    Problem(of_a_tensor, [at_most(of_a_tensor, 1.0)], variables=x)
    Problem(of_a_tensor, model=encoder, data=[])  # misfit
    Problem(Reconstruction(), [at_most(of_a_tensor, 1.0)], model=encoder, data=[])  # misfit
    Problem(of_a_tensor, [MeanGap(0.1)], variables=x)  # misfit
"""


@pytest.mark.extras
def test_mypy_passes_the_examples_and_catches_a_term_that_does_not_fit_the_model(tmp_path):
    (tmp_path / "misfit.py").write_text(MISFIT)
    files = [tmp_path / "misfit.py", "examples/plugin/lagopt_mean_gap", *ROOT.glob("examples/*.py")]
    # With no option that changes the analysis, so that the cache of `make lint` serves.
    command = [sys.executable, "-m", "mypy", "--no-error-summary"]
    found = subprocess.run([*command, *files], cwd=ROOT, capture_output=True, text=True, check=False)
    # A user's mypy reports nothing inside an installed package.
    shown = [line for line in found.stdout.splitlines() if not line.startswith("lagopt")]
    errors = {tuple(Path(line.split(": ")[0]).name.split(":")) for line in shown}
    lines = enumerate(MISFIT.splitlines(), start=1)
    assert errors == {("misfit.py", str(n)) for n, line in lines if "# misfit" in line}, found.stdout


class Backwards:
    name, sense, limit = "term", Sense.AT_MOST, 1.0

    def __call__(self, output):
        return output.sum()

    def audit(self, validation, training):
        return Estimate(0.5, 1.0, 0.0)


@pytest.mark.parametrize(
    ("constraint", "fault"),
    [
        (torch.sum, "no name, sense or limit"),
        (at_most(lambda x: x.sum().item(), 1.0), "not a tensor"),
        (at_most(lambda x: x, torch.ones(2)), "limit of shape"),
        (at_most(lambda x: x.sum().detach(), 1.0), "no gradient"),
        (at_most(lambda x: x.log().sum(), 1.0), "not finite on this output"),
        (at_most(lambda x: x.sqrt().sum(), 1.0), "gradient that is not finite"),
        (at_most(lambda x: x.add_(1).sum(), 1.0), "in place"),
        (Backwards(), "low end"),
    ],
)
def test_check_constraint_names_the_fault(constraint, fault):
    with pytest.raises(ValueError, match=fault):
        check_constraint(constraint, torch.zeros(3))


def test_rows_are_refused_on_a_value_that_is_no_mean():
    def with_rows(reduce):
        return lagopt.at_most(lambda rows: lagopt.Measurement(reduce(rows), rows=len(rows)), 1.0)

    lagopt.check_constraint(with_rows(torch.mean), torch.arange(5.0))
    lagopt.check_constraint(with_rows(lambda rows: (rows + torch.rand(())).mean()), torch.arange(5.0))
    with pytest.raises(ValueError, match="not the mean of its values"):
        lagopt.check_constraint(with_rows(torch.max), torch.arange(5.0))


@pytest.mark.parametrize(
    ("given", "value", "meant"),
    [
        ("adversary", lambda self: [], "adversaries"),
        ("get_adversaries", lambda self: [], "adversaries"),
        ("audits", lambda self, validation, training: None, "audit"),
        ("prepair", lambda self, output: None, "prepare"),
        ("tolerence", 0.1, "tolerance"),
        ("needs_labels", True, "needs_label"),
    ],
)
def test_check_constraint_names_a_misspelt_hook(given, value, meant):
    members = {"__call__": lambda self, output: output.sum(), "part": 3, given: value}
    term = type("Term", (lagopt.ConstraintTerm,), members)(1.0, name="term")
    with pytest.raises(ValueError, match=f"has '{given}'.*Did you mean '{meant}'"):
        check_constraint(term, torch.zeros(3))
