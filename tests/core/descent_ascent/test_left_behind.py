"""Verdicts where no batch shows what all rows do: `forward` leaves a figure behind, or takes one size."""

from collections import deque
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from lagopt import Problem, at_most

# Each batch holds one group, and the second group is neither first nor last.
GROUPS = torch.tensor([0.0, 0, 0, 3, 3, 0, 0, 0, 0]).split([3, 2, 4])
RAGGED = [torch.zeros(2, 3), torch.full((2, 5), 3.0), torch.zeros(2, 4)]
# Only the first row of the middle batch repeats one of another batch.
REPEATED = torch.tensor([1.0, 2, 3, 1, 4, 5, 6, 7]).split(3)
latest = 0


class Keeping(nn.Module):
    """Both returns and keeps a figure of its rows."""

    def __init__(self, figure):
        super().__init__()
        self.factor, self.figure, self.kept = nn.Parameter(torch.ones(())), figure, 0

    def forward(self, batch):
        self.kept = self.figure(rows := self.factor * batch)
        return rows, self.kept


def mean(output):
    return output[0].mean()


def judged(read, model, data, objective=mean):
    limit = at_most(lambda output: torch.as_tensor(read(output)).float(), 0.5, surrogate=mean, name="it")
    return Problem(objective, [limit], model=model, data=data).start().finish().constraints["it"].value


def repeats(rows):
    return len(rows) - len(set(rows.tolist()))


def spread_if_any(rows, otherwise):
    return rows.max() - rows.min() if rows.max() > rows.min() else otherwise


@pytest.mark.parametrize(
    "count",
    [
        repeats,
        lambda rows: len(rows) - len(rows.unique()),
        lambda rows: len(rows) - len(np.unique(rows.detach().numpy())),
        lambda rows: 1.0 if repeats(rows) else 0.0,
    ],
)
def test_a_number_that_is_equal_on_every_batch_is_no_constant(count):
    model = Keeping(count)
    assert judged(lambda _: model.kept, model, REPEATED) == 1


@dataclass(slots=True)
class Slotted:
    count: int = 0


class Shared:
    count = 0


def put_attribute(holder, count):
    holder.count = count


def put_global(_, count):
    globals()["latest"] = count


@pytest.mark.parametrize(
    ("holder", "put", "get"),
    [
        ({}, lambda holder, count: holder.update(count=count), lambda holder: holder["count"]),
        ([], list.append, lambda holder: holder[-1]),
        (deque(maxlen=1), deque.append, lambda holder: holder[0]),
        (SimpleNamespace(), put_attribute, lambda holder: holder.count),
        (Slotted(), put_attribute, lambda holder: holder.count),
        (Shared, put_attribute, lambda holder: holder.count),
        (None, put_global, lambda _: latest),
    ],
    ids=["dict", "list", "deque", "namespace", "slots", "class", "global"],
)
def test_a_number_is_found_wherever_a_hook_leaves_it(holder, put, get):
    model = Keeping(torch.clone)
    model.register_forward_hook(lambda module, inputs, output: put(holder, repeats(output[0])))
    assert judged(lambda _: get(holder), model, REPEATED) == 1


def test_a_check_leaves_the_users_numbers_as_they_were():
    model, log = Keeping(lambda rows: log.append(1)), list(range(100))
    model.top, model.weight = 2, (weight := 0.5)
    assert judged(lambda out: model.weight * out[0].topk(model.top).values.sum(), model, REPEATED) == 6.5
    assert model.weight is weight
    assert {type(each) for each in [model.top, *log]} == {int}


@pytest.mark.parametrize("is_returned", [True, False])
@pytest.mark.parametrize("otherwise", [lambda: None, lambda: 0.0, lambda: torch.zeros(())])
def test_a_gap_that_no_batch_has_is_judged_on_all_rows_or_refused(otherwise, is_returned):
    model = Keeping(lambda rows: spread_if_any(rows.view(len(rows), -1)[:, 0], otherwise()))

    def gap(output):
        found = output[1] if is_returned else model.kept
        return 0.0 if found is None else found

    assert judged(gap, model, GROUPS) == 3
    with pytest.raises(ValueError, match="cannot be judged on all rows"):
        judged(gap, model, RAGGED)


def test_a_number_that_forward_only_logs_does_not_refuse_differing_sequences():
    model = Keeping(lambda rows: rows.mean().item())
    assert judged(lambda output: model.factor * output[0].max(), model, RAGGED) == 3


def test_a_returned_constant_does_not_refuse_differing_sequences():
    assert judged(lambda output: output[1] * output[0].max(), Keeping(lambda _: 2.0), RAGGED) == 6


def test_a_figure_that_the_objective_leaves_is_judged_on_all_rows():
    left = {"peak": torch.zeros(())}

    def peak(output):
        left["peak"] = output[0].max()
        return left["peak"]

    assert judged(lambda _: left["peak"], Keeping(torch.clone), GROUPS, peak) == 3


@pytest.mark.parametrize(
    ("size", "figure", "expected"),
    [
        (4, lambda rows: rows.view(4), 1128),
        (1, lambda rows: rows.view(1), 1128),
        (4, lambda rows: rows.view(4, -1).mean(1), 1128),
        (4, lambda rows: rows + 1e-5 * torch.randn(4), 1128),
        (4, lambda rows: 0 * rows.view(4) + 1, 48),
        (4, lambda rows: (rows.view(4) == 5).long(), 1),
        (4, lambda rows: rows.view(4).tolist(), 1128),
    ],
    ids=["a view", "one row", "pooled", "noise", "constant", "rare", "a list"],
)
def test_a_model_of_one_batch_size_is_judged_on_its_rows(size, figure, expected):
    found = judged(lambda output: sum(output[1]), Keeping(figure), torch.arange(48.0).split(size))
    assert found == pytest.approx(expected, abs=1e-2)


def test_a_model_of_one_batch_size_may_carry_a_state():
    model = Keeping(lambda rows: rows.view(4) + 1e-3 * torch.as_tensor(model.kept).detach())
    assert judged(lambda out: out[1].max(), model, torch.arange(12.0).split(4)) == pytest.approx(11, abs=0.02)


def test_a_model_of_one_batch_size_may_return_a_figure_of_its_weights():
    model = Keeping(lambda rows: (rows.view(4), 2 * model.factor))
    assert judged(lambda output: output[1][0].max() + output[1][1], model, torch.arange(12.0).split(4)) == 13


@pytest.mark.parametrize(
    "reduce", [lambda x: x.sum(0), lambda x: x.amax(0), lambda x: (x >= 0).sum(0), lambda x: x.T]
)
def test_a_width_does_not_pass_for_rows_in_a_model_of_one_batch_size(reduce):
    model, batches = Keeping(lambda rows: reduce(rows.view(4, 4))), torch.arange(192.0).view(48, 4).split(4)
    assert judged(lambda output: output[0].max(), model, batches) == 191
    with pytest.raises(ValueError, match="take any number of rows"):
        judged(lambda output: output[1].max(), model, batches)


def test_a_maximum_that_follows_its_rows_by_chance_does_not_pass_for_rows():
    batches = torch.tensor([[3.0, 1], [1, 3], [2, 2], [2, 2]]).split(2)
    assert judged(lambda output: output[1].sum(), Keeping(lambda rows: rows.amax(0)), batches) == 6


def test_a_key_that_no_batch_gives_is_judged_on_all_rows():
    model = Keeping(lambda rows: {"rows": rows} | ({"gap": rows.max()} if rows.std() > 0 else {}))
    batches = torch.arange(12.0).repeat_interleave(4).split(4)
    assert judged(lambda output: output[1].get("gap", 0.0), model, batches) == 11
