import numpy as np
import pandas as pd
import pytest
from scipy.special import expit


def _applicants(rows, seed):
    """Men are favoured, and height tells who they are."""
    random = np.random.default_rng(seed)
    male = random.random(rows) < 0.5
    skill = random.normal(size=rows) + 0.8 * male
    X = pd.DataFrame(
        {
            "sex": np.where(male, "M", "F"),
            "region": random.choice(["north", "south", "east"], rows),
            "skill": skill,
            "height": random.normal(165 + 12 * male, 6),
        }
    )
    return X, pd.Series(np.where(random.random(rows) < expit(3 * skill - 2), "yes", "no"), name="hired")


@pytest.fixture(scope="session")
def applicants():
    return _applicants(2_500, 0)


@pytest.fixture(scope="session")
def newcomers():
    return _applicants(20_000, 1)
