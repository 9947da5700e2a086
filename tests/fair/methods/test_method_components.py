"""The components of the earlier methods, against values worked out on paper."""

import math
from dataclasses import replace

import pandas as pd
import pytest
import torch
from torch import nn

import lagopt
from lagopt_fair import Encoded, Task
from lagopt_fair.methods import MMD, AdversaryGap, DeterministicEncoder, PrototypeEncoder, PrototypeParity


@pytest.fixture(autouse=True)
def seeded():
    with lagopt.RandomStream(0, torch.device("cpu")):
        yield


def coded(groups, labels=None, n_groups=2):
    """Rows of these groups and labels, from a task that knows `n_groups`."""
    known = pd.DataFrame(
        {"u": list("abc"[:n_groups]) * 20, "x": [True] * 10 * n_groups + [False] * 10 * n_groups}
    )
    task = Task.learn(known, ["u"], known.x)
    table = pd.DataFrame({"u": list(groups), "x": True})
    return task.rows(table, pd.Series([bool(each) for each in labels or [0] * len(groups)]))


def exact(z, groups, labels=None, n_groups=2):
    z = torch.as_tensor(z, dtype=torch.float32).reshape(len(groups), -1).requires_grad_()
    return Encoded(z, z, torch.full_like(z, -torch.inf), coded(groups, labels, n_groups))


def measure(term, output):
    term.prepare(output)
    return term(output)


def reads_z_as_its_guess(n_inputs, n_outputs):
    network = nn.Linear(n_inputs, n_outputs, bias=False)
    nn.init.ones_(network.weight)
    return network


def test_prototype_parity_is_the_l1_distance_between_the_shares_of_each_pair():
    chances = [[1.0, 0.0], [0.5, 0.5], [0.25, 0.75], [0.75, 0.25]]
    found = measure(PrototypeParity(0), exact(chances, "aabc", n_groups=3))
    assert found.value.tolist() == pytest.approx([1.0, 0.0, 1.0])


def test_prototype_parity_refuses_a_z_that_is_not_of_prototypes():
    with pytest.raises(ValueError, match="Use a PrototypeEncoder"):
        PrototypeParity(0).prepare(exact([[0.2, 0.3], [1.0, 1.0]], "ab"))


def test_prototype_parity_is_judged_with_mcdiarmids_allowance():
    output, term = exact([[0.6, 0.4]] * 200 + [[0.5, 0.5]] * 200, "a" * 200 + "b" * 200), PrototypeParity(0)
    term.prepare(output)
    assert term.audit([output], []).high.item() == pytest.approx(
        0.2 + 2 * math.sqrt(math.log(20) / 200), 1e-4
    )


@pytest.mark.parametrize("scale", [1e-3, 1.0, 1e3])
def test_mmd_of_two_points_whatever_their_scale(scale):
    # Standardised, they lie at -1 and 1, so the kernel between them is exp(-2).
    found = measure(MMD(0), exact([0, 0, scale, scale], "aabb"))
    assert found.value.item() == pytest.approx(2 - 2 * math.exp(-2), rel=1e-4)


def test_mmd_leaves_out_each_rows_kernel_with_itself():
    found = measure(MMD(0), exact([0, 1, 0, 1], "aabb"))
    assert found.value.item() == pytest.approx(2 * math.exp(-2) - (1 + math.exp(-2)))


def test_mmds_interval_holds_the_value_for_two_normal_laws():
    # Means of -1 and 1 make a variance of 2, and so the kernel exp(-(a - b) ** 2 / 4).
    truth = 2 * (1 - math.exp(-0.5)) / math.sqrt(2)
    output, term = exact(torch.randn(2_000) + torch.tensor([-1.0, 1.0]).repeat(1_000), "ab" * 1_000), MMD(1)
    term.prepare(output)
    found = term.audit([output], [output])
    assert found.value.item() == pytest.approx(truth, abs=0.06)
    assert truth < found.high.item() < truth + 0.25


def test_mmd_counts_a_person_once():
    output, term = exact(torch.randn(2_000), "ab" * 1_000), MMD(1)
    few_persons = replace(output, rows=replace(output.rows, person=torch.arange(2_000) % 20))
    term.prepare(output)
    assert term.audit([output], [output]).high < 0.03
    assert term.audit([few_persons], [output]).high > 0.5


@pytest.mark.parametrize("make", [MMD, PrototypeParity])
def test_a_pair_with_an_absent_group_sits_out_the_batch_and_fails_the_audit(make):
    output, term = exact(torch.rand(40, 3).softmax(1), "ab" * 20, n_groups=3), make(0.1)
    found = measure(term, output)
    assert found.rows.tolist() == [20, 0, 0]
    assert found.value[1:].tolist() == [0, 0]
    assert torch.autograd.grad(found.value.sum(), output.z)[0].isfinite().all()
    assert term.audit([output], [output]).high[1:].tolist() == [2, 2]


@pytest.mark.parametrize(
    ("notion", "gap"),
    [("parity", 0.75 - 0.3), ("opportunity", 0.9 - 0.5), ("odds", (0.6 - 0.2) + (0.9 - 0.5))],
)
def test_the_adversarys_gap_weighs_each_group_alike(notion, gap):
    output = exact(torch.tensor([0.1, 0.3, 0.5, 0.6, 0.9]).logit(), "aaabb", [0, 0, 1, 0, 1])
    found = measure(AdversaryGap(0, notion, adversary=reads_z_as_its_guess), output)
    assert found.value.item() == pytest.approx(gap)


@pytest.mark.parametrize("notion", ["parity", "odds", "opportunity"])
def test_the_adversary_sits_out_a_batch_of_one_group(notion):
    output, term = exact([1.0, 2.0], "aa", [0, 1]), AdversaryGap(0, notion)
    found = measure(term, output)
    assert (found.value.item(), found.rows.item()) == (0, 0)
    assert term.adversaries()[0].loss(output).isfinite()


@pytest.mark.parametrize(("notion", "gap"), [("parity", 1), ("odds", 2)])
def test_the_gap_is_judged_by_fresh_classifiers_and_not_by_its_adversary(notion, gap):
    output, term = exact([0.0, 1.0] * 200, "ab" * 200, [0, 0, 1, 1] * 100), AdversaryGap(0.1, notion)
    assert abs(measure(term, output).value) < 0.1
    assert term.audit([output], []).value == pytest.approx(gap)


def test_the_gap_is_unknown_where_a_class_has_no_held_out_rows():
    output, term = exact([0.0, 1.0] * 20, "ab" * 20), AdversaryGap(0.1, "opportunity")
    term.prepare(output)
    assert term.audit([output], []).high == 1


@pytest.mark.parametrize("make", [MMD, PrototypeParity, AdversaryGap])
def test_each_keeps_the_contract_of_a_constraint(make):
    lagopt.check_constraint(make(0.1), exact(torch.rand(40, 3).softmax(1), "ab" * 20))


def test_a_prototype_is_drawn_with_the_softmax_of_minus_the_weighted_distance():
    rows = coded("a" * 20_000)
    encoder = PrototypeEncoder(rows.task, 3).eval()
    # The inputs are the flag and the one-hot group, (1, 1, 0), so the distances are 0, 1 and 2.
    with torch.no_grad():
        encoder.network.prototypes.copy_(torch.tensor([[1, 1, 0], [0, 1, 0], [1, 1, 1]]))
        encoder.network.log_alpha.copy_(torch.tensor([1.0, 1.0, 2.0]).log())
    output, chances = encoder(rows), torch.tensor([0.0, -1.0, -2.0]).softmax(0)
    assert torch.allclose(output.mean[0], chances)
    assert output.z.unique().tolist() == [0, 1]
    assert torch.allclose(output.z.mean(0), chances, atol=0.01)


def test_the_deterministic_encoder_adds_no_noise():
    rows = coded("ab")
    encoder = DeterministicEncoder(rows.task, 3)
    assert torch.equal(encoder(rows).z, encoder(rows).mean)
