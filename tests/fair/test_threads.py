import numpy as np
import pandas as pd
import pytest
import torch
from threadpoolctl import threadpool_limits

from lagopt import DescentAscent
from lagopt_fair import FairEncoder


@pytest.mark.parametrize(
    "settings",
    [
        {"limits": {"parity_gap": 0.4}, "objective": "label"},
        {"limits": {"leakage": 1.0}, "solver": DescentAscent(steps=60, repairs=0)},
    ],
    ids=["levels", "gaussian"],
)
def test_a_fit_does_not_depend_on_the_threads_and_leaves_them_alone(settings):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"sex": random.choice(["f", "m"], 1500), "pay": random.normal(size=1500)})
    label = table["pay"] + random.normal(size=1500) > 0

    def fitted():
        encoder = FairEncoder("sex", random_state=0, **settings).fit(table, label)
        return repr(encoder.verdict_), encoder.transform(table).tolist()

    alone = fitted()
    try:
        with threadpool_limits(2):
            torch.set_num_threads(2)
            assert fitted() == alone
            assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
