"""Each way to write a kink is recognised, and keeps its value and gradient when it is rewritten."""

import math

import pytest
import torch
from torch import linalg
from torch.nn import functional

from lagopt._quasi_newton.kinks.rewriting import Rewriting

X = torch.linspace(0, 40, 16, dtype=torch.float64).square().sin().reshape(4, 4) * 2 - 0.1
LABELS = torch.tensor([1.0, -1.0, -1.0, 1.0], dtype=torch.float64)


def eigenvalues(x):
    return linalg.eigvalsh(x + x.T)


def changed_after_comparing(x):
    y = x + 0
    mask = y > 0
    return torch.where(mask, y.sub_(1), 0.0)


SPELLINGS = [
    lambda x: torch.where(x > 0, x, -x),
    lambda x: x.where(x <= 0, torch.zeros_like(x)),
    lambda x: torch.where(x[0] >= x[1], x[0], x[1]),
    lambda x: torch.where(x @ X - LABELS < 0, (LABELS - x @ X) * 0.1, 0.9 * (x @ X - LABELS)),
    lambda x: torch.where(x > 0.5, 0.5, x),
    lambda x: torch.where(x < 1, (1 - x) / 2, 0),
    lambda x: torch.where(x[0] > 0, x[0] + x, x),
    lambda x: torch.where(x.abs() > 1, x.abs() - 1, 0.0),
    lambda x: x * (x > 0),
    lambda x: (x > 1).double() * (x - 1),
    lambda x: x.masked_fill(x < -1, -1),
    lambda x: abs(x),
    lambda x: torch.absolute(x),
    lambda x: (x + 0).abs_(),
    lambda x: x.relu(),
    lambda x: torch.nn.ReLU()(x),
    lambda x: torch.nn.ReLU(inplace=True)(x + 0),
    lambda x: torch.nn.LeakyReLU(0.2)(x),
    lambda x: torch.nn.Hardtanh()(x),
    lambda x: functional.relu6(5 * x),
    lambda x: x.clamp(min=0),
    lambda x: x.clamp(None, 0.5),
    lambda x: torch.clip(x, -LABELS.abs(), LABELS.abs()),
    lambda x: x.clamp(0, math.inf),
    lambda x: (x + 0).clamp_(min=0),
    lambda x: x.clamp_min(0) + x.clamp_max(1),
    lambda x: torch.maximum(x, torch.tensor(0)),
    lambda x: torch.minimum(LABELS, x),
    lambda x: torch.max(x[0], x[1]),
    lambda x: x[0].min(other=x[1]),
    lambda x: x.max(),
    lambda x: torch.min(input=x),
    lambda x: x.max(dim=0, keepdim=True).values,
    lambda x: x.min(1)[0] * x.min(1).indices,
    lambda x: x.amax(dim=(0, 1)),
    lambda x: x.amin(axis=0),
    lambda x: x.masked_fill(x > 1, -math.inf).max(),
    lambda x: x.norm(),
    lambda x: x.norm(1),
    lambda x: x.norm(dim=0, keepdim=True),
    lambda x: torch.norm(x, p=math.inf, dim=1),
    lambda x: torch.norm(x, "nuc"),
    lambda x: linalg.norm(x),
    lambda x: linalg.norm(x[0], 1),
    lambda x: linalg.norm(x, 1),
    lambda x: linalg.norm(x, ord=2),
    lambda x: linalg.norm(x, ord=2, axis=1),
    lambda x: linalg.vector_norm(x, math.inf),
    lambda x: linalg.matrix_norm(x),
    lambda x: linalg.matrix_norm(x[:3], math.inf),
    lambda x: linalg.matrix_norm(x.view(2, 2, 4), "nuc"),
    lambda x: torch.dist(x[0], x[1], 1),
    lambda x: torch.cdist(x[:2], x[2:]),
    lambda x: functional.pdist(x),
    lambda x: functional.pairwise_distance(x, x.T + 1),
    lambda x: torch.hypot(x[0], x[1]),
    lambda x: (x**2).sum(1, keepdim=True).sqrt(),
    lambda x: (x[0].square() + x[1].pow(2)) ** 0.5,
    lambda x: (x * x).mean(dim=0).sqrt(),
    lambda x: functional.mse_loss(x, x.T).sqrt(),
    lambda x: functional.l1_loss(x[0], LABELS),
    lambda x: torch.nn.L1Loss(reduction="sum")(x[0], x[1]),
    lambda x: functional.margin_ranking_loss(x[0], x[1], LABELS, margin=0.3),
    lambda x: functional.hinge_embedding_loss(x[0], LABELS),
    lambda x: functional.multi_margin_loss(x, torch.tensor([0, 2, 1, 1])),
    lambda x: x.flatten().topk(3).values.sum(),
    lambda x: torch.topk(x, 2, dim=0, largest=False)[0].mean(),
    lambda x: x.topk(k=2, sorted=False).values.sum(dim=1),
    lambda x: x.flatten().sort().values[-5:].mean(),
    lambda x: x.sort(descending=True).values[:, 1],
    lambda x: eigenvalues(x)[-1],
    lambda x: eigenvalues(x)[0],
    lambda x: eigenvalues(x).min(),
    lambda x: eigenvalues(x)[-2:].sum(),
    lambda x: eigenvalues(x).abs().max(),
    lambda x: eigenvalues(x).flip(0)[0],
    lambda x: linalg.eigh(x @ x.T).eigenvalues.max(),
    lambda x: linalg.eigvalsh(torch.stack([x + x.T, x @ x.T]))[..., -1],
    lambda x: linalg.eigvalsh(torch.stack([x + x.T, x @ x.T])).min(),
    lambda x: linalg.svdvals(x[:3])[0],
    lambda x: linalg.svdvals(x).sum(),
    lambda x: linalg.svd(x, full_matrices=False).S.max(),
]


def rewritten(function, x):
    """The function's value with exact support functions, and how many it called."""
    calls = []

    def support(convex, u):
        calls.append(convex)
        y = convex.project(1e9 * u.detach())
        products = y * u.masked_fill(y == 0, 0.0)
        return products.flatten(-convex.ndim).sum(dim=-1) if convex.ndim else products

    with Rewriting(support):
        return function(x), len(calls)


@pytest.mark.parametrize("function", SPELLINGS, ids=range(len(SPELLINGS)))
def test_a_kink_is_recognised_and_unchanged(function):
    x = X.clone().requires_grad_()
    value, calls = rewritten(function, x)
    assert calls
    torch.testing.assert_close(value, function(x))
    seed = X.flatten()[: value.numel()].reshape(value.shape)
    torch.testing.assert_close(*(torch.autograd.grad(each, x, seed) for each in (value, function(x))))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.norm(p=3),
        lambda x: torch.where(x < 1, x**2 / 2, x - 0.5),
        lambda x: torch.where(x > 0, x + 1, -x),
        lambda x: torch.where(x[0] > 0, x[1], -x[1]),
        lambda x: torch.where(X > 0, x, -x),
        lambda x: torch.where(x > 0, x, -math.inf),
        lambda x: x * (x > 1),
        changed_after_comparing,
        lambda x: torch.vmap(lambda row: torch.where(row > 0, row, 0.0))(x),
        lambda x: (x.square().sum() + 1).sqrt(),
        lambda x: x.square().add_(1).sqrt(),
        lambda x: x * X.abs(),
        lambda x: torch.fft.fft(x).abs(),
        lambda x: eigenvalues(x)[::2].sum(),
        lambda x: x.sort(dim=0).values[:, 1],
        lambda x: torch.vmap(torch.abs)(x),
    ],
)
def test_anything_else_is_left_as_written(function):
    x = X.clone().requires_grad_()
    value, calls = rewritten(function, x)
    assert not calls
    assert torch.equal(value, function(x))
