import pytest
import torch

from tests.core.own_loop import same_rows_ranks
from tests.core.processes.launching import run_together


def test_ranks_that_judge_the_same_rows_count_them_once(tmp_path):
    assert run_together(*([same_rows_ranks.__name__, rank, tmp_path] for rank in range(2))) == [0, 0]
    alone = same_rows_ranks.bounds(same_rows_ranks.SCORES)
    for rank in range(2):
        of_copies, of_halves = torch.load(tmp_path / f"{rank}.pt")
        assert of_copies == pytest.approx(alone)
        assert of_halves["rate"] == pytest.approx(alone["rate"])
