"""The solver as a user sees it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from .._solution import Solution
from .._solver import ProblemSpec, SolverState
from .autocast import UnderAutocast
from .settings import Settings
from .state import DescentAscentState


@dataclass(frozen=True, kw_only=True)
class DescentAscent(Settings):
    """Gradient descent on the model and ascent on the multipliers, a minibatch at a time.

    Attributes:
        lr: The full step size of the model's default optimiser, AdamW.
        adversary_lr: The same for the adversaries.
        weight_decay: For the model's default optimiser.
        steps: The most steps before repairs. The run ends sooner if the objective levels off.
        rule: How the multipliers move: `AdaptivePI`, `DualAscent`, `PIControl` or `AugmentedLagrangian`.
        order: "alternating" moves the multipliers and then the model, "simultaneous" moves both from the
            same point, and "extragradient" looks one step ahead, at twice the cost.
        primal_steps: Steps of the model for each step of the multipliers.
        optimizer: An optimiser, or a function from the trained parameters to one.
        scheduler: A scheduler, or a function from the optimiser to one. It replaces the built-in cooling.
        adversary_optimizer: A function from the adversaries' parameters to their optimiser.
        check_every: Steps between passes over the validation data.
        tolerance: The relative gain under which the objective has levelled off; None to take all `steps`.
        repairs: The most extra rounds, when a limit is missed or an audit leaves much of it unused.
        accumulate: The batches whose gradients and values make one step. With several, the multipliers move
            after the model.
        max_grad_norm: The model's gradient of the Lagrangian is scaled down to this norm, if it is longer.
        autocast: `torch.bfloat16` trains in mixed precision. An inequality must then hold both with and
            without it, and an equality without.
        capture: On a CUDA device, replay the training steps as CUDA graphs. Checks and audits stay eager.
    """

    def continued(self, solution: Solution, share: float) -> Self:
        """For a run that goes on from `solution`: this `share` of its steps, and a smaller `lr`."""
        steps = min(max(2 * self.check_every, round(share * min(solution.steps, self.steps))), self.steps)
        lr = max(share, 0.25) * self.lr if self.optimizer is None else self.lr
        return replace(self, lr=lr, steps=steps, repairs=min(self.repairs, 1))

    def start(self, spec: ProblemSpec) -> SolverState:
        if self.autocast is None:
            return DescentAscentState(self, spec)
        return UnderAutocast(partial(DescentAscentState, self, spec), spec.device, self.autocast)
