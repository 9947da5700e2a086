import pytest
import torch
from torch.testing import assert_close

from tests.core.own_loop import two_ranks
from tests.core.processes.launching import run_together


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    assert run_together(*([two_ranks.__name__, rank, folder] for rank in range(2))) == [0, 0]
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("case", ["shared", "one has no rows"])
def test_both_ranks_equal_one_process_on_the_global_batches(ranks, case):
    assert not any(batch[2][:40].any() for batch in two_ranks.BATCHES[:1])
    assert_close(ranks[0][case], ranks[1][case], rtol=0, atol=0, equal_nan=True)
    alone = two_ranks.outcome(two_ranks.BATCHES, two_ranks.HELD_OUT)
    assert_close(ranks[0][case], alone, rtol=1e-3, atol=1e-5, equal_nan=True)


@pytest.mark.parametrize("case", ["hook", "reduced"])
def test_what_one_rank_alone_can_read_is_refused_on_both(ranks, case):
    assert all("rows of all processes" in each[case] for each in ranks)
