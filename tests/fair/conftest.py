from importlib.metadata import entry_points

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner


def _people(rows, seed=0):
    generator = np.random.default_rng(seed)
    male = generator.random(rows) < 0.55
    skill = generator.normal(size=rows)
    table = pd.DataFrame(
        {
            "sex": np.where(male, "M", "F"),
            "region": generator.choice(["north", "south", "east"], rows),
            "height": (165 + 12 * male + 6 * generator.normal(size=rows)).round(1),
            "score": (skill + 0.3 * generator.normal(size=rows)).round(2),
            "job": np.where(generator.random(rows) < 0.15 + 0.6 * male, "builder", "nurse"),
            "graduate": skill + 0.5 * generator.normal(size=rows) > 0.3,
        }
    )
    return table, pd.Series(np.where(skill + 0.8 * male > 0.9, "yes", "no"), name="hired")


@pytest.fixture(scope="session")
def make_people():
    """A made-up table in which height and job give sex away, and a label that favours men."""
    return _people


@pytest.fixture(scope="session")
def command():
    """The installed command, run in this process."""
    main = entry_points(group="console_scripts")["lagopt-fair"].load()
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def own_registry(monkeypatch):
    """What a test registers is forgotten after it."""
    monkeypatch.setattr("lagopt._registry._registered", {})
