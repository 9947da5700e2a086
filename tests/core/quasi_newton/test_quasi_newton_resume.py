"""A search restored between any two steps goes on to the same bits."""

import io

import pytest
import torch

from lagopt import QuasiNewton, at_least, at_most, equal_to
from lagopt._solver import ProblemSpec

CONSTRAINTS = {
    "solvable": [at_least(torch.prod, 0.2), equal_to(lambda x: x @ x, 2.0)],
    "in conflict": [at_least(torch.sum, 1.0), at_most(torch.sum, 0.0)],
    "not finite": [at_least(lambda x: (-x).log(), 1.0)],
}


def new_search(constraints):
    start = torch.tensor([0.5, 2.0, 1.0], dtype=torch.float64)
    named = {f"c{index}": each for index, each in enumerate(constraints)}
    lower, upper = torch.full_like(start, -3.0), torch.full_like(start, 2.0)
    return QuasiNewton().start(
        ProblemSpec(
            lambda x: x[0].exp() + x[1:].square().sum(), named, {}, None, start.device, start, lower, upper
        )
    )


def saved(search):
    file = io.BytesIO()
    torch.save(search.state_dict(), file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.usefixtures("either_model")
@pytest.mark.parametrize("constraints", CONSTRAINTS.values(), ids=CONSTRAINTS)
def test_restored_before_every_step(constraints):
    whole, restored, ending = new_search(constraints), new_search(constraints), None
    while ending is None:
        state = saved(restored)
        restored = new_search(constraints)
        restored.load_state_dict(state)
        ending = whole.step(None)
        assert restored.step(None) == ending
    assert repr(restored.history) == repr(whole.history)
    torch.testing.assert_close(
        *(each.state_dict()["record"]["best"] for each in (restored, whole)), rtol=0, atol=0, equal_nan=True
    )
