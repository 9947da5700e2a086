"""Peers for a limit on a rate. Each gives a function from rows to each row's chance of a yes.

The torch ones train our network for 1,000 steps, and keep the best feasible of ten checks on the validation
rows, as a careful user would.
"""

import copy
import itertools
from typing import ClassVar

import cooper
import torch
from fairlearn.reductions import DemographicParity, ExponentiatedGradient
from fairret.loss import NormLoss
from fairret.statistic import PositiveRate
from sklearn.linear_model import LogisticRegression

from .populations import Network, Shuffled, figures, loss

STEPS = 1_000


def excess(kind, value, limit):
    return value - limit if kind == "gap" else limit - value


def violations(kind, yes, label, group, limit):
    """Linear in the decisions, with one side for each order of the two groups."""
    if kind == "recall":
        return limit - yes[label > 0].mean()[None]
    shares = torch.stack([yes[group == each].mean() for each in (0, 1)])
    return shares - shares.flip(0) - limit if kind == "gap" else limit * shares - shares.flip(0)


class Limited(cooper.ConstrainedMinimizationProblem):
    def __init__(self, kind, limit):
        super().__init__()
        self.kind, self.limit = kind, limit
        self.rate = cooper.Constraint(
            constraint_type=cooper.ConstraintType.INEQUALITY,
            multiplier=cooper.multipliers.DenseMultiplier(num_constraints=1 if kind == "recall" else 2),
        )

    def compute_cmp_state(self, output):
        score, *rest = output
        soft, hard = (
            violations(self.kind, it, *rest, self.limit) for it in (score.sigmoid(), (score > 0).float())
        )
        state = cooper.ConstraintState(violation=soft, strict_violation=hard)
        return cooper.CMPState(loss=loss(output), observed_constraints={self.rate: state})


class Cooper:
    kinds = ("recall", "gap", "ratio")
    grid: ClassVar = list(itertools.product((3e-3, 1e-2), (0.03, 0.1, 0.3)))

    @staticmethod
    def fit(kind, limit, training, validation, seed, setting):
        model, problem = Network(training[0].shape[1], seed), Limited(kind, limit)
        primal = torch.optim.Adam(model.parameters(), setting[0], fused=True)
        dual = torch.optim.SGD(problem.dual_parameters(), setting[1], maximize=True)
        both = cooper.optim.SimultaneousOptimizer(problem, primal, dual)

        def step(batch):
            both.roll(compute_cmp_state_kwargs={"output": model(batch)})

        return _trained(model, primal, step, kind, limit, training, validation)


class Fairret:
    """Its penalty has a strength and no limit, so the grid stands in for the limit."""

    kinds = ("gap", "ratio")
    grid: ClassVar = [(3e-3, strength) for strength in (0.02, 0.04, 0.06, 0.09, 0.13, 0.2)]

    @staticmethod
    def fit(kind, limit, training, validation, seed, setting):
        model, penalty = Network(training[0].shape[1], seed), NormLoss(PositiveRate())
        optimizer = torch.optim.Adam(model.parameters(), setting[0], fused=True)

        def step(batch):
            output, member = model(batch), torch.nn.functional.one_hot(batch[2], 2).float()
            optimizer.zero_grad()
            (loss(output) + setting[1] * penalty(output[0][:, None], member)).backward()
            optimizer.step()

        return _trained(model, optimizer, step, kind, limit, training, validation)


class Fairlearn:
    """ExponentiatedGradient on a logistic regression. Its limits are against the overall rate."""

    kinds = ("gap", "ratio")
    grid: ClassVar = [()]

    @staticmethod
    def fit(kind, limit, training, validation, seed, setting):
        x, label, group = (each.numpy() for each in training)
        larger = max(group.mean(), 1 - group.mean())
        if kind == "gap":
            moment = DemographicParity(difference_bound=limit * larger)
        else:
            higher = (group == (label[group == 1].mean() > label[group == 0].mean())).mean()
            moment = DemographicParity(ratio_bound=limit / (higher + (1 - higher) * limit))
        reduction = ExponentiatedGradient(LogisticRegression(solver="newton-cholesky"), moment)
        reduction.fit(x.astype(float), label.astype(int), sensitive_features=group)
        return lambda rows: torch.from_numpy(reduction._pmf_predict(rows[0].double().numpy())[:, 1])


def _trained(model, optimizer, step, kind, limit, training, validation):
    schedule, checks = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.02, STEPS), []
    batches = itertools.chain.from_iterable(itertools.repeat(Shuffled(training)))
    full = (batch for batch in batches if len(batch[0]) > 100)  # A short one may lack a group.
    for number, batch in enumerate(itertools.islice(full, STEPS), 1):
        step(batch)
        schedule.step()
        if number % 100 == 0:
            with torch.no_grad():
                output = model(validation)
            past = excess(kind, figures(output[0] > 0, validation)[kind], limit)
            checks.append(((max(past, 0.0), loss(output).item()), copy.deepcopy(model)))
    best = min(checks, key=lambda each: each[0])[1]
    return lambda rows: best(rows)[0] > 0
