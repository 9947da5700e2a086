import functools
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

from lagopt import DescentAscent
from lagopt_fair import FairEncoder


@pytest.fixture(scope="session")
def run(command):
    """The command with a short training."""
    usual = FairEncoder.__init__

    def run(*arguments, steps=100):
        @functools.wraps(usual)
        def brief(self, *given, solver=None, **params):
            usual(self, *given, solver=solver or DescentAscent(steps=steps, lr=2e-2, repairs=0), **params)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(FairEncoder, "__init__", brief)
            return command(*arguments)

    return run


@pytest.fixture(scope="session")
def people():
    generator, rows = np.random.default_rng(0), 600
    male, skill = generator.random(rows) < 0.6, generator.normal(size=rows)
    return pd.DataFrame(
        {
            "person": ["=1+1", "007", *(f"P{number}" for number in range(2, rows))],
            "sex": np.where(male, "male", "female"),
            "age": generator.integers(18, 70, rows),
            "score": np.where(generator.random(rows) < 0.1, -999, skill.round(2)),
            "height": (165 + 12 * male + generator.normal(0, 6, rows)).round(),
            "town": generator.choice(["Ayr", "Bath", "Cork"], rows),
            "hired": np.where(skill + generator.normal(0, 0.5, rows) > 0.3, "yes", "no"),
        }
    )


@pytest.fixture(scope="session")
def table(people, tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "people.csv"
    people.to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def first_fit(run, table, tmp_path_factory):
    out = tmp_path_factory.mktemp("fit") / "new" / "out"
    options = (
        "--sensitive SEX --label hired --id person --drop town --missing -999 --components 3 --seed 0 "
        "--objective reconstruction --objective label=2 --limit leakage:sex=0.3 --limit rate=inf"
    )
    result = run("fit", table, *options.split(), "--out", out)
    assert result.exit_code == 0, result.output
    return out, result


@pytest.fixture
def released(first_fit, tmp_path):
    """A copy of a finished fit's folder."""
    return shutil.copytree(first_fit[0], tmp_path / "released")


@pytest.fixture
def contents():
    """Each file's bytes, and the same for each folder inside."""

    def of(folder):
        return {path.name: of(path) if path.is_dir() else path.read_bytes() for path in folder.iterdir()}

    return of


@pytest.fixture
def no_training(monkeypatch):
    for gradient in ("backward", "grad"):
        monkeypatch.setattr(torch.autograd, gradient, lambda *_, **__: pytest.fail("Training began."))
