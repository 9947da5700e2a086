"""Minimising a convex, piecewise quadratic function within bounds, by an active-set Newton method."""

from typing import NamedTuple

import torch
from torch import Tensor

from .merit import Merit

_ITERATIONS = 100


class BoxQuadratic(NamedTuple):
    """model(d) = gradient @ d + d @ hessian @ d / 2 + merit.constraint_part(violation + jacobian @ d)

    It is convex and piecewise quadratic. It knows each penalty's exact curvature and where an inequality
    starts to bind, so large penalties and active sets cost linear algebra, not evaluations.
    """

    gradient: Tensor
    hessian: Tensor
    violation: Tensor
    jacobian: Tensor
    merit: Merit
    lower: Tensor
    upper: Tensor

    def linearised(self, step: Tensor) -> Tensor:
        return torch.addmv(self.violation, self.jacobian, step)

    def value(self, step: Tensor) -> float:
        smooth = float(step @ torch.addmv(self.gradient, self.hessian, step, alpha=0.5))
        return smooth + self.merit.constraint_part(self.linearised(step))

    def minimiser(self) -> Tensor:
        """Each Newton step fixes which entries bind and which bounds are active, and lowers the model."""
        merit = self.merit
        step = torch.zeros_like(self.gradient)
        solved = None
        for _ in range(_ITERATIONS):
            unclamped = merit.unclamped(self.linearised(step))
            binding = (merit.floor < unclamped) & (unclamped < merit.cap)
            smooth = torch.addmv(self.gradient, self.hessian, step)
            slope = torch.addmv(smooth, self.jacobian.T, unclamped.clamp(merit.floor, merit.cap))
            low, high = step <= self.lower, step >= self.upper
            free = ~((low & (slope >= 0)) | (high & (slope <= 0)))
            piece = torch.cat([binding, free])
            if solved is not None and torch.equal(piece, solved):
                break
            direction = self._newton(slope, binding, free, low, high)
            if not float(slope @ direction) < 0:
                break

            bound = torch.where(direction > 0, self.upper, self.lower)
            to_bound = ((bound - step) / direction).masked_fill(direction == 0, torch.inf)
            length = self._exact_line_search(direction, smooth, unclamped, min(1.0, float(to_bound.min())))
            moved = torch.where(to_bound <= length, bound, step + length * direction)
            if (to_bound <= length).any() and length < 1:
                # Projection may reach many bounds at once.
                projected = (step + direction).clamp(self.lower, self.upper)
                moved = min(moved, projected, key=self.value)
            if torch.equal(moved, step):
                break
            solved = piece if length > 1 - 1e-6 else None
            step = moved
        return step

    def _newton(self, slope: Tensor, binding: Tensor, free: Tensor, low: Tensor, high: Tensor) -> Tensor:
        rows = self.jacobian[binding]
        hessian = torch.addmm(self.hessian, rows.T * self.merit.penalty[binding], rows)
        while True:
            direction = torch.zeros_like(slope)
            direction[free] = -_solve(hessian[free][:, free], slope[free])
            leaving = (low & (direction < 0)) | (high & (direction > 0))
            if not leaving.any():
                return direction
            free = free & ~leaving

    def _exact_line_search(
        self, direction: Tensor, smooth: Tensor, unclamped: Tensor, longest: float
    ) -> float:
        """The zero of the slope along `direction`, which rises and is linear between breakpoints."""
        merit = self.merit
        change = self.jacobian @ direction
        rate = merit.penalty * change
        breaks = torch.cat([(merit.floor - unclamped) / rate, (merit.cap - unclamped) / rate])
        breaks = breaks[(breaks > 0) & (breaks < longest)]
        lengths = torch.cat([breaks, breaks.new_tensor([0.0, longest])]).sort().values
        multipliers = torch.addr(unclamped, lengths, rate).clamp(merit.floor, merit.cap)
        slopes = multipliers @ change + smooth @ direction + lengths * (direction @ self.hessian @ direction)
        falling = int((slopes < 0).sum())
        if falling in (0, len(lengths)):
            return longest if falling else 0.0
        (near, far), (down, up) = (each[falling - 1 : falling + 1].tolist() for each in (lengths, slopes))
        return float(near + (far - near) * down / (down - up) if down < 0 <= up else near)


def _solve(matrix: Tensor, vector: Tensor) -> Tensor:
    """By Cholesky, with as little added to the diagonal as rounding makes necessary."""
    for ridge in (0.0, 1e-14, 1e-11, 1e-8, 1e-4, 1.0):
        factor, failed = torch.linalg.cholesky_ex(
            matrix + (ridge * matrix.diag()).diag() if ridge else matrix
        )
        if not failed:
            return torch.cholesky_solve(vector[:, None], factor)[:, 0]
    return torch.zeros_like(vector)
