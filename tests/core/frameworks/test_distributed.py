import socket

import pytest
import torch
from torch.testing import assert_close

from tests.core.frameworks import lightning_runs, two_ranks
from tests.core.frameworks.parts import UNMET, assert_same, near
from tests.core.own_loop.loops import gap, power
from tests.core.processes.launching import run_together


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    assert run_together(*([two_ranks.__name__, rank, port, folder] for rank in range(2))) == [0, 0]
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("case", ["transformers", "lightning", "subset"])
def test_both_ranks_hold_the_same_multipliers_and_verdict(ranks, case):
    assert ranks[0][case]["state"]["constraints.counted.multipliers"] > 0
    assert_same(ranks[0][case], ranks[1][case])


@pytest.mark.filterwarnings(UNMET)
def test_two_trainers_equal_one_on_the_global_batches(ranks, tmp_path):
    found = ranks[0]["transformers"]
    assert (found["rows"], found["training"]) == (13, 64)
    assert_close(found, two_ranks.under_transformers(tmp_path, 16), rtol=1e-3, atol=1e-5, equal_nan=True)


@pytest.mark.parametrize(("case", "rows"), [("lightning", slice(45)), ("subset", slice(10, 41))])
def test_lightning_judges_the_saved_model_on_each_row_once(ranks, case, rows):
    found, module = ranks[0][case], two_ranks.with_batch_norm()
    module.load_state_dict(found["saved"])
    with torch.no_grad():
        output = module.eval().scorer([column[rows] for column in lightning_runs.HELD_OUT])
    assert (found["rows"], found["training"]) == (len(output[0]), 200)
    assert (found["values"]["power"], found["values"]["gap"]) == (
        near(power(output).value),
        near(gap(output)),
    )
