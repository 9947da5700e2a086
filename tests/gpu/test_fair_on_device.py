import numpy as np
import pandas as pd
import pytest

from lagopt import DescentAscent
from lagopt_fair import FairEncoder


@pytest.mark.parametrize(
    ("limits", "objective", "name", "kind"),
    [
        ({"rate": 3, "leakage": 0.1}, "reconstruction", "leakage", "audited"),
        ({"parity_gap": 0.4}, "label", "parity_gap", "certified"),
    ],
)
def test_an_encoder_meets_its_limit_on_the_device(device, limits, objective, name, kind):
    random = np.random.default_rng(0)
    tall, skill = random.random(2000) < 0.5, random.normal(size=2000)
    X = pd.DataFrame({"sex": np.where(tall, "m", "f"), "height": random.normal(3 * tall), "skill": skill})
    solver = DescentAscent(lr=2e-2, steps=200, repairs=1)
    encoder = FairEncoder(
        "sex", limits, objective=objective, n_components=1, solver=solver, device=device, random_state=0
    ).fit(X, skill + tall > 0.5)

    assert (encoder.verdict_[name].met, encoder.verdict_[name].kind) == (True, kind)
    z = np.asarray(encoder.transform(X))[:, 0]
    assert abs(np.corrcoef(z, tall)[0, 1]) < 0.55  # the height's is 0.83
