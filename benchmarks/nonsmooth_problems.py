"""Convex problems with kinks, each written as people write it in torch, and again for cvxpy."""

from collections.abc import Callable
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import torch
from torch import nn
from torch.nn import functional

from lagopt import Problem, at_least, at_most, equal_to


class Pair(NamedTuple):
    ours: Problem
    theirs: cp.Problem


PROBLEMS: dict[str, Callable[["Data"], Pair]] = {}


class Data:
    """Random tensors of one type. They are drawn in float32, so that both types hold the same numbers."""

    def __init__(self, seed=0, dtype=torch.float64):
        self._generator, self._dtype = torch.Generator().manual_seed(seed), dtype

    def normal(self, *shape):
        return torch.randn(shape, generator=self._generator).to(self._dtype)

    def zeros(self, *shape):
        return torch.zeros(shape, dtype=self._dtype)

    def regression(self, rows, columns):
        a = self.normal(rows, columns)
        return a, a[:, :5] @ self.normal(5) + 0.5 * self.normal(rows)

    def symmetric(self, *shape):
        a = self.normal(*shape, shape[-1])
        return (a + a.mT) / 2


def problem(build):
    PROBLEMS[build.__name__.replace("_", " ")] = build
    return build


def pair(ours, objective, *constraints):
    return Pair(ours, cp.Problem(cp.Minimize(objective), list(constraints)))


def n(tensor):
    return tensor.double().numpy()


@problem
def turnover_limit(data):
    factors, gain, held = 0.05 * data.normal(200, 10), 0.05 + 0.03 * data.normal(200), data.zeros(200) + 0.005
    risk = factors @ factors.T + torch.diag(0.01 + 0.04 * data.normal(200).sigmoid())
    limits = [equal_to(torch.sum, 1.0), at_most(lambda w: (w - held).abs().sum(), 0.3)]
    ours = Problem(lambda w: 5 * w @ risk @ w - gain @ w, limits, variables=held, bounds=(0.0, None))
    w = cp.Variable(200, nonneg=True)
    cost = 5 * cp.quad_form(w, n(risk)) - n(gain) @ w
    return pair(ours, cost, cp.sum(w) == 1, cp.norm1(w - n(held)) <= 0.3)


@problem
def lasso(data):
    (a, b), x = data.regression(60, 100), cp.Variable(100)
    ours = Problem(lambda x: (a @ x - b).square().sum() / 2 + 5 * x.norm(1), variables=data.zeros(100))
    return pair(ours, cp.sum_squares(n(a) @ x - n(b)) / 2 + 5 * cp.norm1(x))


@problem
def large_lasso(data):
    (a, b), x = data.regression(200, 1000), cp.Variable(1000)
    ours = Problem(lambda x: functional.mse_loss(a @ x, b) + 0.2 * abs(x).sum(), variables=data.zeros(1000))
    return pair(ours, cp.sum_squares(n(a) @ x - n(b)) / 200 + 0.2 * cp.norm1(x))


@problem
def least_absolute_deviations(data):
    (a, b), x = data.regression(200, 20), cp.Variable(20)
    ours = Problem(lambda x: functional.l1_loss(a @ x, b), variables=data.zeros(20))
    return pair(ours, cp.norm1(n(a) @ x - n(b)) / 200)


@problem
def basis_pursuit(data):
    a, x = data.normal(30, 80), cp.Variable(80)
    b = a[:, :5] @ data.normal(5)
    limits = [equal_to(lambda x: a @ x, b)]
    ours = Problem(lambda x: torch.linalg.vector_norm(x, 1), limits, variables=data.zeros(80))
    return pair(ours, cp.norm1(x), n(a) @ x == n(b))


@problem
def total_variation(data):
    y, x = data.normal(6).repeat_interleave(25) + 0.3 * data.normal(150), cp.Variable(150)
    ours = Problem(lambda x: (x - y).square().sum() / 2 + x.diff().abs().sum(), variables=y)
    return pair(ours, cp.sum_squares(x - n(y)) / 2 + cp.tv(x))


@problem
def quantile_regression(data):
    (a, b), x = data.regression(150, 8), cp.Variable(8)
    ours = Problem(
        lambda x: torch.maximum(0.9 * (b - a @ x), 0.1 * (a @ x - b)).mean(), variables=data.zeros(8)
    )
    return pair(ours, cp.sum(cp.maximum(0.9 * (n(b) - n(a) @ x), 0.1 * (n(a) @ x - n(b)))) / 150)


@problem
def chebyshev_fit(data):
    (a, b), x = data.regression(100, 15), cp.Variable(15)
    ours = Problem(lambda x: (a @ x - b).abs().max(), variables=data.zeros(15))
    return pair(ours, cp.norm_inf(n(a) @ x - n(b)))


@problem
def dantzig_selector(data):
    (a, b), x = data.regression(40, 20), cp.Variable(20)
    limits = [at_most(lambda x: torch.linalg.norm(a.T @ (a @ x - b), torch.inf), 5.0)]
    ours = Problem(lambda x: torch.norm(x, p=1), limits, variables=data.zeros(20))
    return pair(ours, cp.norm1(x), cp.norm_inf(n(a).T @ (n(a) @ x - n(b))) <= 5)


@problem
def matrix_game(data):
    a, x = data.normal(30, 20), cp.Variable(20, nonneg=True)
    limits = [equal_to(torch.sum, 1.0)]
    ours = Problem(lambda x: -(a @ x).min(dim=0).values, limits, variables=data.zeros(20), bounds=(0.0, None))
    return pair(ours, -cp.min(n(a) @ x), cp.sum(x) == 1)


@problem
def enclosing_ball(data):
    points, x = data.normal(50, 5), cp.Variable(5)
    ours = Problem(lambda x: (points - x).norm(dim=1).amax(), variables=data.zeros(5))
    return pair(ours, cp.max(cp.norm(n(points) - np.ones((50, 1)) @ x[None, :], axis=1)))


@problem
def support_vector_machine(data):
    (a, b), w, offset = data.regression(200, 20), cp.Variable(20), cp.Variable()
    y, model = b.sign(), nn.Linear(20, 1)

    def loss(weights):
        scores = torch.func.functional_call(model, weights, (a,))[:, 0]
        return torch.relu(1 - y * scores).mean() + 0.01 * weights["weight"].square().sum()

    ours = Problem(loss, variables={"weight": data.zeros(1, 20), "bias": data.zeros(1)})
    return pair(
        ours, cp.sum(cp.pos(1 - cp.multiply(n(y), n(a) @ w + offset))) / 200 + 0.01 * cp.sum_squares(w)
    )


@problem
def hinge_limit(data):
    (a, b), x = data.regression(100, 10), cp.Variable(10)
    limits = [at_most(lambda x: (1 - b.sign() * (a @ x)).clamp(min=0).mean(), 0.5)]
    ours = Problem(lambda x: x.abs().sum(), limits, variables=data.zeros(10))
    return pair(ours, cp.norm1(x), cp.sum(cp.pos(1 - cp.multiply(n(b.sign()), n(a) @ x))) <= 50)


@problem
def multiclass_hinge(data):
    a, w = data.normal(60, 5), cp.Variable((5, 3))
    label = functional.one_hot((a[:, :3] + 0.5 * data.normal(60, 3)).argmax(1)).to(a.dtype)

    def loss(w):
        worst, _ = torch.max(a @ w + 1 - label, 1)
        return (worst - (a @ w * label).sum(1)).mean() + 0.05 * w.square().sum()

    hinges = cp.max(n(a) @ w + 1 - n(label), axis=1) - cp.sum(cp.multiply(n(a) @ w, n(label)), axis=1)
    return pair(Problem(loss, variables=data.zeros(5, 3)), cp.sum(hinges) / 60 + 0.05 * cp.sum_squares(w))


@problem
def group_lasso(data):
    (a, b), x = data.regression(80, 60), cp.Variable(60)
    ours = Problem(
        lambda x: (a @ x - b).square().mean() + 0.5 * x.view(12, 5).norm(dim=1).sum(),
        variables=data.zeros(60),
    )
    groups = cp.norm(cp.reshape(x, (12, 5), order="C"), axis=1)
    return pair(ours, cp.sum_squares(n(a) @ x - n(b)) / 80 + 0.5 * cp.sum(groups))


@problem
def image_denoising(data):
    y, x = data.normal(2, 2).kron(data.zeros(6, 6) + 1) + 0.3 * data.normal(12, 12), cp.Variable((12, 12))

    def cost(x):
        down, across = x[1:, :-1] - x[:-1, :-1], x[:-1, 1:] - x[:-1, :-1]
        return ((x - y) ** 2).sum() + 0.5 * torch.sqrt(down**2 + across**2).sum()

    return pair(Problem(cost, variables=y), cp.sum_squares(x - n(y)) + 0.5 * cp.tv(x))


@problem
def expected_shortfall(data):
    returns, w = 0.01 + 0.01 * data.normal(20) + 0.05 * data.normal(200, 20), cp.Variable(20, nonneg=True)
    limits = [equal_to(torch.sum, 1.0), at_most(lambda w: (-returns @ w).topk(10).values.mean(), 0.02)]
    ours = Problem(
        lambda w: -(returns @ w).mean(), limits, variables=data.zeros(20) + 0.05, bounds=(0.0, None)
    )
    return pair(ours, -n(returns).mean(0) @ w, cp.sum(w) == 1, cp.sum_largest(-n(returns) @ w, 10) <= 0.2)


@problem
def largest_eigenvalue(data):
    base, parts, x = data.symmetric(10), data.symmetric(15, 10), cp.Variable(15)
    ours = Problem(
        lambda x: torch.linalg.eigvalsh(base + torch.einsum("i,ijk->jk", x, parts))[-1],
        variables=data.zeros(15),
    )
    return pair(ours, cp.lambda_max(n(base) + sum(x[i] * n(parts[i]) for i in range(15))))


@problem
def maximum_cut_bound(data):
    a, x = data.symmetric(20), cp.Variable(20)
    limits = [at_most(lambda x: torch.linalg.eigvalsh(a - x.diag()).max(), 0.0)]
    return pair(Problem(torch.sum, limits, variables=data.zeros(20)), cp.sum(x), cp.diag(x) - n(a) >> 0)


@problem
def nearest_correlation(data):
    a, x = data.symmetric(8), cp.Variable((8, 8), PSD=True)
    limits = [at_least(lambda x: torch.linalg.eigvalsh((x + x.T) / 2), 0.0), equal_to(torch.diag, 1.0)]
    ours = Problem(lambda x: (x - a).square().sum(), limits, variables=torch.eye(8, dtype=a.dtype))
    return pair(ours, cp.sum_squares(x - n(a)), cp.diag(x) == 1)


@problem
def spectral_norm_limit(data):
    a, b, x = data.normal(30, 8), 3 * data.normal(30, 6), cp.Variable((8, 6))
    limits = [at_most(lambda x: torch.linalg.matrix_norm(x, 2), 1.0)]
    ours = Problem(lambda x: (a @ x - b).square().mean(), limits, variables=data.zeros(8, 6))
    return pair(ours, cp.sum_squares(n(a) @ x - n(b)) / 180, cp.sigma_max(x) <= 1)


@problem
def matrix_completion(data):
    full, seen, x = data.normal(15, 2) @ data.normal(2, 12), data.normal(15, 12) > 0, cp.Variable((15, 12))
    ours = Problem(
        lambda x: (x - full)[seen].square().sum() + torch.linalg.norm(x, "nuc"), variables=data.zeros(15, 12)
    )
    return pair(ours, cp.sum_squares(cp.multiply(n(seen), x - n(full))) + cp.normNuc(x))
