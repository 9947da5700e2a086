"""How the multipliers answer a violation. Each rule drives Cooper's multipliers and formulations."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from cooper import ConstraintState, ConstraintType, formulations
from cooper.multipliers import DenseMultiplier
from cooper.optim import nuPI, nuPIInitType
from cooper.penalty_coefficients import DensePenaltyCoefficient
from torch import Tensor
from torch.optim import Optimizer

from .._layout import Layout


class Ascent:
    """A rule at work. This base climbs the plain Lagrangian with a torch optimiser.

    All constraints share one Cooper multiplier, whose range we project onto ourselves: Cooper has no cap,
    and orders several multipliers by a set, so that saved optimiser state can reload onto the wrong one.
    """

    def __init__(
        self, start: Tensor, floor: Tensor, cap: Tensor, optimizer: Callable[..., Optimizer]
    ) -> None:
        self.multiplier = DenseMultiplier(init=start.clone(), device=start.device, dtype=start.dtype)
        self.floor, self.cap = floor, cap
        self.position: Tensor = self._position()
        self.optimizer = optimizer([self.position])

    @property
    def values(self) -> Tensor:
        return self.multiplier.weight.detach()

    def weights(self, violation: Tensor) -> Tensor:
        """The Lagrangian's slope in each violation: the weight of its gradient in the model's step."""
        return self.values

    def ascend(self, violation: Tensor, seen: Tensor, lr_factor: float | Tensor) -> None:
        """One step. `violation` is 0 where not `seen`; `lr_factor` falls from 1 with the model's rate."""
        self.position.grad = violation
        self.optimizer.step()
        self.settle()

    @torch.no_grad()
    def settle(self) -> None:
        """Bring `position` into range, and the multipliers into line with it."""
        self.position.clamp_(self.floor, self.cap)

    def memory(self) -> list[Tensor]:
        """The tensors that later steps depend on, apart from the optimiser's."""
        return [self.position]

    def state(self) -> dict[str, Tensor]:
        """All tensors that a step changes, the optimiser's too. Writing to them undoes or resumes it."""
        memory = {f"memory_{index}": each.detach() for index, each in enumerate(self.memory())}
        return {"multipliers": self.values, **memory, **self.optimizer.state.get(self.position, {})}

    def _position(self) -> Tensor:
        return self.multiplier.weight


class Rule(Protocol):
    def start(self, start: Tensor, floor: Tensor, cap: Tensor, layout: Layout) -> Ascent: ...


@dataclass(frozen=True)
class DualAscent:
    """Plain ascent, as in Song et al. (2019): `multiplier += lr * violation` with the default optimiser."""

    lr: float = 1e-2
    optimizer: Callable[..., Optimizer] = torch.optim.SGD

    def start(self, start: Tensor, floor: Tensor, cap: Tensor, layout: Layout) -> Ascent:
        return Ascent(start, floor, cap, lambda weights: self.optimizer(weights, lr=self.lr, maximize=True))


@dataclass(frozen=True)
class PIControl:
    """Cooper's nuPI: `multiplier += integral * violation + proportional * (its smoothed change)`."""

    integral: float = 1e-2
    proportional: float = 0.5
    smoothing: float = 0.9

    def start(self, start: Tensor, floor: Tensor, cap: Tensor, layout: Layout) -> Ascent:
        return Ascent(start, floor, cap, self.make_optimizer)

    def make_optimizer(self, weights: list[Tensor]) -> Optimizer:
        # Left to nuPI, a gain's type would follow torch's default, or be an int that cannot be scaled.
        # It branches on the gains, so on a device they would make each step wait.
        gains: dict[str, Any] = {
            "Ki": torch.tensor(self.integral, dtype=torch.float32, device="cpu"),
            "Kp": torch.tensor(self.proportional, dtype=torch.float32, device="cpu"),
            "ema_nu": self.smoothing,
        }
        # With its default start, nuPI takes a wrong second step on dense multipliers.
        return nuPI(weights, lr=1.0, init_type=nuPIInitType.ZEROS, maximize=True, **gains)


@dataclass(frozen=True)
class AugmentedLagrangian:
    """Dual ascent with `penalty / 2 * violation ** 2` added to the objective, which damps oscillation.

    On minibatches the square also penalises the batches' noise, so limits are kept with room to spare.
    """

    penalty: float = 1.0
    lr: float = 1e-2

    def __post_init__(self) -> None:
        if not self.penalty > 0:
            raise ValueError(f"The penalty must be above 0, not {self.penalty}. DualAscent has none.")

    def start(self, start: Tensor, floor: Tensor, cap: Tensor, layout: Layout) -> Ascent:
        return _Augmented(start, floor, cap, self, layout)


class _Augmented(Ascent):
    def __init__(
        self, start: Tensor, floor: Tensor, cap: Tensor, rule: AugmentedLagrangian, layout: Layout
    ) -> None:
        super().__init__(start, floor, cap, lambda weights: torch.optim.SGD(weights, rule.lr, maximize=True))
        self._coefficient = DensePenaltyCoefficient(torch.full_like(start, rule.penalty))
        self._fixed = floor == cap
        self._kinds = [
            (formulations.AugmentedLagrangian(ConstraintType.EQUALITY), layout.equality & ~self._fixed),
            (formulations.AugmentedLagrangian(ConstraintType.INEQUALITY), ~layout.equality & ~self._fixed),
        ]

    def weights(self, violation: Tensor) -> Tensor:
        violation = violation.detach().requires_grad_()
        weights = self.values * self._fixed
        for formulation, where in self._kinds:
            added = formulation.compute_contribution_to_primal_lagrangian(
                ConstraintState(violation * where), self.multiplier, self._coefficient
            )
            assert added is not None
            weights = weights + torch.autograd.grad(added.lagrangian_contribution, violation)[0]
        return weights


@dataclass(frozen=True)
class AdaptivePI:
    """The default: PI control that is free of the constraint's units, so that it needs no tuning.

        error = violation / (its recent mean size)
        position += integral * error + proportional * (change of the smoothed error)
        multiplier = knee * sinh(position)

    The multiplier moves by factors, so 1e-3 and 1e3 are equally near, yet it passes through 0. The error is
    about 1 in size on either side of a limit, so a multiplier comes down as fast as it went up.
    """

    integral: float = 0.01
    proportional: float = 0.5
    smoothing: float = 0.3

    def start(self, start: Tensor, floor: Tensor, cap: Tensor, layout: Layout) -> Ascent:
        return _Adaptive(start, floor, cap, self, layout)


class _Adaptive(Ascent):
    KNEE = 1e-3  # below this share of the default start, the multiplier moves by steps and not by factors
    FORGETTING = 0.02
    LARGEST_ERROR = 4.0

    def __init__(self, start: Tensor, floor: Tensor, cap: Tensor, rule: AdaptivePI, layout: Layout) -> None:
        self._knee = self.KNEE / layout.limit.abs().clamp(min=1.0)
        self._integral, self._proportional = rule.integral, rule.proportional
        control = PIControl(rule.integral, rule.proportional, rule.smoothing)
        super().__init__(start, floor, cap, control.make_optimizer)
        self._lowest, self._highest = (floor / self._knee).asinh(), (cap / self._knee).asinh()
        self._size = torch.zeros_like(start)
        # Without a least size, ever smaller violations would keep moving the multiplier at full speed.
        self._least_size = (0.01 * layout.limit.abs()).clamp(min=torch.finfo(start.dtype).tiny ** 0.5)

    def ascend(self, violation: Tensor, seen: Tensor, lr_factor: float | Tensor) -> None:
        size = violation.abs()
        self._size.copy_(torch.where(self._size > 0, self._size, size))
        # Dividing by the size before this batch keeps the mean error at 0 when the mean violation is.
        error = (violation / (self._size + self._least_size)).clamp_(-self.LARGEST_ERROR, self.LARGEST_ERROR)
        self._size.lerp_(torch.where(seen, size, self._size), self.FORGETTING)
        self._follow(error, seen, lr_factor)

    def _follow(self, error: Tensor, seen: Tensor, lr_factor: float | Tensor) -> None:
        # Only the integral slows down with the model. The proportional part is the damping, and must stay.
        gain = self._integral * lr_factor
        if isinstance(gain, Tensor):  # nuPI branches on its gains, which a captured step cannot.
            self.position.add_(gain * error)
            gain = 0.0
        self.optimizer.param_groups[0]["Ki"].fill_(gain)
        super().ascend(error, seen, lr_factor)

    @torch.no_grad()
    def settle(self) -> None:
        # Only the integral is held in range: clamping the sum lets noise lift a multiplier off its floor.
        proportional = self._proportional * self.optimizer.state[self.position].get("xi", 0.0)
        self.position.clamp_(self._lowest + proportional, self._highest + proportional)
        inside = torch.where(self.position > self._lowest, self._knee * self.position.sinh(), self.floor)
        torch.where(self.position < self._highest, inside, self.cap, out=self.multiplier.weight)

    def memory(self) -> list[Tensor]:
        return [self.position, self._size]

    def state(self) -> dict[str, Tensor]:
        # nuPI would make its smoothed error only in the first step.
        if "xi" not in (state := self.optimizer.state[self.position]):
            state["xi"] = torch.zeros_like(self.position)
        return super().state()

    def _position(self) -> Tensor:
        return (self.values / self._knee).asinh()


@dataclass(frozen=True)
class SettlingPI(AdaptivePI):
    """`AdaptivePI` for a model whose learning rate may never fall, so that the multiplier must settle alone.

        gain = clamp(|recent mean of the error|, 0.02, 1)
        near = (size + |limit| / 100) / (size + |limit| / 10)      size is the violation's recent mean size
        position += integral * gain * error + proportional * (change of the smoothed near * gain * error)

    An error is about 1 in size however small the violation, so at full gain the multiplier circles its
    optimum for ever. The gain is low while the error keeps changing its sign, and comes back when it keeps
    one. `near` stops the proportional part from overshooting with a model that answers within a step.
    """

    integral: float = 0.02
    proportional: float = 1.0

    def start(self, start: Tensor, floor: Tensor, cap: Tensor, layout: Layout) -> Ascent:
        return _Settling(start, floor, cap, self, layout)


class _Settling(_Adaptive):
    LEAST_GAIN = 0.02
    RATE = 0.01

    def __init__(self, start: Tensor, floor: Tensor, cap: Tensor, rule: AdaptivePI, layout: Layout) -> None:
        super().__init__(start, floor, cap, rule, layout)
        self._trend = torch.zeros_like(start)

    def _follow(self, error: Tensor, seen: Tensor, lr_factor: float | Tensor) -> None:
        scaled = self._trend.abs().clamp(self.LEAST_GAIN, 1.0) * error
        self._trend.lerp_(torch.where(seen, error, self._trend), self.RATE)
        near = (self._size + self._least_size) / (self._size + 10 * self._least_size)
        # nuPI has one error for both parts, so the integral is given the rest here.
        self.position.add_((1 - near) * scaled, alpha=self._integral * float(lr_factor))
        super()._follow(near * scaled, seen, lr_factor)

    def memory(self) -> list[Tensor]:
        return [*super().memory(), self._trend]
