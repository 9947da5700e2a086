"""One step of descent-ascent."""

from collections.abc import Callable, Sequence

import torch

from .._gradients import all_finite, flag_unless_finite
from .._lagrangian import DualUpdate, StepPlan
from .._processes import rows_in
from .primal import Primal


class NotFinite(Exception):
    """A step was not taken. The argument names the terms."""


def step(
    primal: Primal,
    lagrangian: DualUpdate,
    batches: Sequence[object],
    plan: StepPlan,
    number: int,
    before_update: Callable[[], None] = lambda: None,
) -> None:
    """Update the multipliers m, the model's weights w and the adversaries' weights a.

        v  = sign * (c(w, a) - limit) + tightening      the violation
        m <- clamp(rule(m, v), floor, cap)              ascent; m + lr * v for `DualAscent`
        w <- w - lr * grad_w [f(w, a) + m . sign * s(w, a)]
        a <- a - lr * grad_a loss(a)                    on the same output, `steps` times

    f is the objective, c the constraints, and s their surrogates, or else c again. sign is -1 for `at_least`,
    and otherwise 1. Each "- lr * grad" stands for an optimiser's step. In the order "simultaneous", w takes
    the m from before its update. Several batches count by their rows. `number` keys each process's noise.
    """
    count, readings, values = len(batches), [], []
    rows = [rows_in(batch) for batch in batches] if count > 1 else []
    for index, batch in enumerate(batches):
        output = primal.forward(batch, number * count + index)
        loss = lagrangian(primal.objective(output), output, plan)
        if rows:
            loss = loss * (rows[index] / sum(rows))
            lagrangian.keep(rows[index], is_first=index == 0)
        primal.backward(loss, index, count)
        readings.append(lagrangian.reading)
        values += [lagrangian.reading.objective_value, lagrangian.violation]
    if plan.found_inf is not None:
        # A surrogate of 0 / 0 is flagged too, as only a step that waits keeps it out of the gradient.
        surrogates = (each.surrogates for each in readings)
        flag_unless_finite(plan.found_inf, [*surrogates, *values, *primal.gradients()])
    elif not all_finite([*values, *primal.gradients()]):
        raise NotFinite(primal.culprits(batches, readings))
    before_update()
    primal.step(plan.lr_factor)
    lagrangian.step()


def extragradient_step(
    primal: Primal, lagrangian: DualUpdate, batches: Sequence[object], plan: StepPlan, number: int
) -> None:
    """Take a trial step, and then a step from the first point with the gradients of the second."""
    moving = [*primal.parameters, lagrangian.ascent.position]
    origin = [tensor.detach().clone() for tensor in moving]

    @torch.no_grad()
    def go_back() -> None:
        for tensor, saved in zip(moving, origin, strict=True):
            tensor.copy_(saved)

    step(primal, lagrangian, batches, plan._replace(moves_adversaries=False), number + 1)
    try:
        step(primal, lagrangian, batches, plan, number, before_update=go_back)
    except NotFinite:
        go_back()
        raise
