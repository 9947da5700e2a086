"""The examples run, and what they print is checked from the model alone."""

import runpy
from pathlib import Path

import pytest
import torch

from lagopt_imitate import evaluate

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name):
    with torch.random.fork_rng():
        return runpy.run_path(str(EXAMPLES / name))


def test_on_paper():
    solution = run("on_paper.py")["solution"]
    assert solution.variables.tolist() == pytest.approx([0.5, 0.5], abs=1e-6)
    assert solution.constraints["budget"].multiplier == pytest.approx(1.0, abs=1e-6)


def test_recall_floor():
    example = run("recall_floor.py")
    logits, labels = map(torch.cat, zip(*map(example["model"], example["held_out"]), strict=True))
    recall = (logits[labels] > 0).double().mean().item()
    assert example["solution"].feasible
    assert example["solution"].constraints["recall"].value == pytest.approx(recall)
    assert 0.9 <= recall < 0.94
    # The classes' means are 1.79 deviations apart, so at this recall the best rule passes 69% of the rest.
    assert (logits[~labels] <= 0).double().mean() > 0.62


def test_sparse_network():
    example = run("sparse_network.py")
    assert example["solution"].feasible
    assert (example["model"].first.weight.abs() <= 0.05).double().mean() >= 0.8
    assert example["solution"].objective < 0.02, "the noise alone costs 0.01"


def test_group_dro():
    example = run("group_dro.py")
    assert example["robust"].max() < 0.8 * example["plain"].max()
    assert example["worst"].weights.logits.softmax(0)[1] > 0.6, "the small group is a tenth of the rows"


@pytest.mark.extras
def test_kl_budget():
    example = run("kl_budget.py")
    training, held_out = example["texts"]()
    model, held_out = example["with_lora"](), held_out[:8]
    with torch.no_grad():
        first_loss, reference = (model(held_out, labels=held_out)[part] for part in ("loss", "logits"))
    result = example["fine_tune"](model, training, held_out, budget=0.03, steps=12)
    with torch.no_grad():
        loss, logits = (model(held_out, labels=held_out)[part] for part in ("loss", "logits"))
    laws = (torch.distributions.Categorical(logits=each) for each in (logits, reference))
    assert result.value == pytest.approx(torch.distributions.kl_divergence(*laws).mean().item(), rel=0.01)
    assert result.met
    assert loss < first_loss


@pytest.mark.extras
def test_imitate_with_a_floor():
    example = run("imitate_with_a_floor.py")
    assert example["result"].solution.feasible
    assert evaluate(example["task"], example["result"].policy, 20_000, seed=1)["return"].mean() >= -13
