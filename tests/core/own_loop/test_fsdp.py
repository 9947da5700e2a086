import pytest
import torch
from torch.testing import assert_close

from tests.core.own_loop import sharded_ranks
from tests.core.own_loop.loops import Scorer
from tests.core.own_loop.two_ranks import BATCHES, HELD_OUT
from tests.core.processes.launching import run_together


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharded")
    assert run_together(*([sharded_ranks.__name__, rank, folder] for rank in range(2))) == [0, 0]
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("case", ["root and layer", "every layer"])
def test_training_and_verdicts_equal_those_of_one_process(ranks, case):
    """Rank 0 has no training row of one group, and one held-out batch to the other's four."""
    assert_close(ranks[0][case], ranks[1][case], rtol=0, atol=0, equal_nan=True)
    alone = sharded_ranks.trained(Scorer(), BATCHES, HELD_OUT)
    assert all(alone[name] < 0.9 * alone["untrained"][name] for name in ("norm", "root", "all", "held"))
    assert_close(ranks[0][case], alone, rtol=1e-3, atol=1e-5, equal_nan=True)


def test_a_number_read_from_sharded_weights_is_that_of_all_shards(ranks):
    for each in ranks:
        assert_close(each["numbers"], sharded_ranks.as_numbers(Scorer(), HELD_OUT))


def test_a_resumed_loop_has_the_bits_of_an_unbroken_one(ranks):
    for each in ranks:
        assert_close(*each["resumed"], rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("case", "text"),
    [
        ("rows and weights in training", "from the weights alone"),
        ("rows and weights in judge", "from the weights alone"),
        ("a hook and weights in training", "depends on the rank"),
        ("a hook and weights in judge", "from the weights alone"),
        ("a local part in training", "one rank's part"),
        ("a local part in judge", "one rank's part"),
        ("a local part of a result", "one rank's part"),
        ("an error between layers", "No such token"),
        ("an audit of weights", "which one rank runs"),
        ("a reduced figure", "is not rows"),
        ("a sharded output", "holds a sharded tensor"),
        ("no batch", "at least one batch on every rank"),
        ("solve", "whose weights are sharded"),
    ],
)
def test_what_cannot_be_right_is_refused_on_both(ranks, case, text):
    for each in ranks:
        assert text in each["refusals"][case]
