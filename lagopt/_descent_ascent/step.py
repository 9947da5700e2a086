"""One step of descent-ascent."""

from collections.abc import Callable

import torch

from .._gradients import all_finite
from .._lagrangian import DualUpdate, StepPlan
from .primal import Primal


class NotFinite(Exception):
    """A step was not taken. The argument names the terms."""


def step(
    primal: Primal,
    lagrangian: DualUpdate,
    batch: object,
    plan: StepPlan,
    number: int,
    before_update: Callable[[], None] = lambda: None,
) -> None:
    """Update the multipliers m, the model's weights w and the adversaries' weights a, on one batch.

        v  = sign * (c(w, a) - limit) + tightening      the violation
        m <- clamp(rule(m, v), floor, cap)              ascent; m + lr * v for `DualAscent`
        w <- w - lr * grad_w [f(w, a) + m . sign * s(w, a)]
        a <- a - lr * grad_a loss(a)                    on the same output, `steps` times

    f is the objective, c the constraints, and s their surrogates, or else c again. sign is -1 for `at_least`,
    and otherwise 1. Each "- lr * grad" stands for an optimiser's step. In the order "simultaneous", w takes
    the m from before its update. `number` keys the noise of each process.
    """
    output = primal.forward(batch, number)
    primal.backward(lagrangian(primal.objective(output), output, plan))
    if not all_finite([lagrangian.reading.objective_value, lagrangian.violation, *primal.gradients()]):
        raise NotFinite(primal.culprits(batch, lagrangian.reading))
    before_update()
    primal.step(plan.lr_factor)
    lagrangian.step()


def extragradient_step(
    primal: Primal, lagrangian: DualUpdate, batch: object, plan: StepPlan, number: int
) -> None:
    """Take a trial step, and then a step from the first point with the gradients of the second."""
    moving = [*primal.parameters, lagrangian.ascent.position]
    origin = [tensor.detach().clone() for tensor in moving]

    @torch.no_grad()
    def go_back() -> None:
        for tensor, saved in zip(moving, origin, strict=True):
            tensor.copy_(saved)

    step(primal, lagrangian, batch, plan._replace(moves_adversaries=False), number + 1)
    try:
        step(primal, lagrangian, batch, plan, number, before_update=go_back)
    except NotFinite:
        go_back()
        raise
