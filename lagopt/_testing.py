"""A contract test for the authors of constraints."""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from ._batches import combine
from ._layout import Layout, measure
from ._problem import by_name
from ._protocols import Audited, Constraint, Estimate, OwnsAdversaries, Prepared, with_parts
from ._randomness import RandomStream

Output = TypeVar("Output")


def check_constraint(constraint: Constraint[Output], output: Output) -> None:
    """Raise ValueError unless a solver could use `constraint` on this example of a model's output.

    It checks the name, sense and limit, the shapes, that the value and its gradient are finite, that the
    gradient reaches `output`, that `output` is not changed in place, and any adversaries and audit.

    >>> from lagopt import at_most
    >>> check_constraint(at_most(torch.sum, 1.0, name="budget"), torch.ones(3))
    """
    named = by_name([constraint])
    (name,) = named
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
        terms = list(with_parts([constraint]))
        for term in terms:
            if isinstance(term, Prepared):
                term.prepare(example)
        found = measure(name, constraint, example)
        Layout(named, [found], leaves[0])
        unchanged = (
            torch.allclose(*pair, rtol=0, atol=0, equal_nan=True) for pair in zip(leaves, copies, strict=True)
        )
        require(all(unchanged), "changes the output in place, which the other terms share")
        require(found.value.isfinite().all(), "is not finite on this output. Give rows for every entry")

        slope = found.value if found.surrogate is None else found.surrogate
        no_gradient = "has no gradient. Remove any .detach(), or give a surrogate"
        require(slope.requires_grad, no_gradient)
        gradients = torch.autograd.grad(slope.sum(), leaves, retain_graph=True, allow_unused=True)
        reached = [gradient for gradient in gradients if gradient is not None]
        require(reached, no_gradient)
        require(all(each.isfinite().all() for each in reached), "has a gradient that is not finite")

        for owner in terms:
            for adversary in owner.adversaries() if isinstance(owner, OwnsAdversaries) else ():
                loss = adversary.loss(example)
                require(adversary.steps >= 1, "has an adversary that takes no steps")
                require(
                    loss.numel() == 1 and loss.isfinite() and loss.requires_grad,
                    "has an adversary whose loss is not one finite, differentiable number",
                )
        if isinstance(constraint, Audited):
            estimate = constraint.audit([output], [output])
            require(isinstance(estimate, Estimate), "has an audit that does not return an Estimate")
            ordered = torch.as_tensor(estimate.low) <= torch.as_tensor(estimate.high)
            require(ordered.all(), "has an audit whose low end is not at most its high end")
