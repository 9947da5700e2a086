import pickle

import numpy as np
import pandas as pd
import pytest

from lagopt import DescentAscent
from lagopt_fair import FairEncoder


@pytest.fixture(scope="session")
def population(make_people):
    def draw(rows, seed):
        """Each seed has people of its own, whose ids tell nothing."""
        table, hired = make_people(rows, seed)
        return table.assign(hired=hired, id=10**6 * seed + np.random.default_rng(seed).permutation(rows))

    return draw


@pytest.fixture(scope="session")
def fit(population):
    def fitted(limits=None, **params):
        table = population(6000, 0)
        params = {"objective": "label", "id_column": "id", "random_state": 0, **params}
        X = table.drop(columns=["hired", *["id"] * (params["id_column"] is None)])
        return FairEncoder("sex", limits or {"parity_gap": 0.15}, **params).fit(X, table.hired)

    return fitted


@pytest.fixture(scope="session")
def fits(fit):
    solver = DescentAscent(lr=2e-2, steps=300, repairs=1)
    return {
        "levels": fit(),
        "gaussian": fit({"leakage": 0.02, "rate": 3}, form="gaussian", n_components=2, solver=solver),
    }


@pytest.fixture
def anew(tmp_path):
    """The encoder with an empty ledger."""

    def loaded(encoder, name="own"):
        (tmp_path / name).mkdir()
        pickle.loads(pickle.dumps(encoder)).save(tmp_path / name / "encoder.safetensors")
        return FairEncoder.load(tmp_path / name / "encoder.safetensors")

    return loaded


@pytest.fixture
def levels(fits, anew):
    return anew(fits["levels"])


@pytest.fixture(params=["levels", "gaussian"])
def encoder(request, fits, anew):
    return anew(fits[request.param])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "z.csv"


@pytest.fixture(scope="session")
def skewed():
    def part(table):
        """Able men, and women who are not: people among whom any useful z tells the sex."""
        return table[(table.sex == "M") == (table.score > 0)].assign(hired="yes")

    return part


@pytest.fixture(scope="session")
def a_year_on():
    def changed(table):
        """The men's scores rise and the women's fall, while the whole keeps its spread."""
        rows = table.sort_values(["sex", "score"])
        swapped = [
            part.assign(**{name: np.roll(part[name], shift) for name in ("score", "graduate")})
            for (_, part), shift in zip(rows.groupby("sex"), (len(rows) // 8, -len(rows) // 8), strict=True)
        ]
        return pd.concat(swapped).loc[table.index]

    return changed
