"""A contract test for the authors of constraints."""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from ._batches import combine, count_rows, map_tensors
from ._evaluation import watched
from ._inspection import adversaries_of, inspect_term, misspelt, opposed_parameters, walk
from ._layout import Layout, measure
from ._problem import by_name
from ._protocols import Constraint, Estimate, Measurement
from ._randomness import RandomStream

Output = TypeVar("Output")


def check_constraint(constraint: Constraint[Output], output: Output) -> None:
    """Raise ValueError unless a solver could use `constraint` on this example of a model's output.

    It checks the name, sense and limit, the shapes, that the value and its gradient are finite, that the
    gradient reaches `output`, that `output` is not changed in place, that a value with `rows` is a mean
    over them, any adversaries and audit, and that no hook or hint is misspelt.

    >>> from lagopt import at_most
    >>> check_constraint(at_most(torch.sum, 1.0, name="budget"), torch.ones(3))
    """
    (name,) = by_name([constraint])
    leaves: list[Tensor] = []
    copies: list[Tensor] = []

    def traced(found: Sequence[Any]) -> Any:
        if not (isinstance(found[0], Tensor) and found[0].is_floating_point()):
            return found[0]
        leaves.append(found[0].detach().requires_grad_())
        copies.append(leaves[-1].clone())
        return copies[-1]

    def require(holds: object, fault: str) -> None:
        if not holds:
            raise ValueError(f"Constraint '{name}' {fault}.")

    with RandomStream(0, torch.device("cpu")), torch.enable_grad():
        example = combine([output], traced)
        require(leaves, "needs an example output that holds a floating-point tensor")
        for info in walk([inspect_term(constraint)]):
            if info.prepare:
                info.prepare(example)
        prepared = inspect_term(constraint)
        for info in prepared.walk():
            for given, meant in misspelt(info.term).items():
                raise ValueError(
                    f"Constraint '{name}' has '{given}', which is never read. Did you mean '{meant}'?"
                )
        found = measure(name, watched(prepared, name, opposed_parameters(prepared)), example)
        Layout({name: prepared}, [found], leaves[0])
        unchanged = (
            torch.allclose(*pair, rtol=0, atol=0, equal_nan=True) for pair in zip(leaves, copies, strict=True)
        )
        require(all(unchanged), "changes the output in place, which the other terms share")
        require(
            found.value.isfinite().all(),
            "is not finite on this output. Give rows for every entry, and check any log, root or division",
        )

        slope = found.value if found.surrogate is None else found.surrogate
        no_gradient = "has no gradient. Remove any .detach(), or give a surrogate"
        require(slope.requires_grad, no_gradient)
        gradients = torch.autograd.grad(slope.sum(), leaves, retain_graph=True, allow_unused=True)
        reached = [gradient for gradient in gradients if gradient is not None]
        require(reached, no_gradient)
        require(all(each.isfinite().all() for each in reached), "has a gradient that is not finite")

        for adversary in adversaries_of(prepared.walk()):
            loss = adversary.loss(example)
            require(adversary.steps >= 1, "has an adversary that takes no steps")
            require(
                loss.numel() == 1 and loss.isfinite() and loss.requires_grad,
                "has an adversary whose loss is not one finite, differentiable number",
            )
        if prepared.audit:
            estimate = prepared.audit([output], [output])
            require(isinstance(estimate, Estimate), "has an audit that does not return an Estimate")
            ordered = torch.as_tensor(estimate.low) <= torch.as_tensor(estimate.high)
            require(ordered.all(), "has an audit whose low end is not at most its high end")
        elif found.rows is not None:
            require(
                _is_a_mean(name, constraint, output),
                "states rows, but its value is not the mean of its values on parts of them, and could be "
                "called met when it is not. Return a plain tensor",
            )


@torch.no_grad()
def _is_a_mean(name: str, constraint: Constraint[Output], output: Output) -> bool:
    count = count_rows(output)

    def on(rows: slice) -> Measurement:
        part = map_tensors(output, lambda tensor: tensor[rows] if tensor.shape[:1] == (count,) else tensor)
        return measure(name, constraint, part)

    whole = on(slice(None))
    if count < 2 or not torch.equal(whole.value, on(slice(None)).value):
        return True  # It draws at random, so its parts tell nothing.
    halves = on(slice(count // 2)), on(slice(count // 2, None))
    weights = [
        torch.as_tensor(0 if half.rows is None else half.rows).to(whole.value.double()) for half in halves
    ]
    total = sum((half.value * rows).where(rows > 0, 0) for half, rows in zip(halves, weights, strict=True))
    return bool(
        torch.allclose(total / (weights[0] + weights[1]), whole.value.to(weights[0]), rtol=1e-3, atol=1e-6)
    )
