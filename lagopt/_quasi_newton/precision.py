"""The tolerances that suit each floating-point type."""

from typing import NamedTuple

import torch


class Precision(NamedTuple):
    """What can be asked of terms computed in one type.

    Attributes:
        eps: The type's relative rounding error.
        feasibility: How far a variable of size 1 may be from a point that meets the limits.
        smallest: `feasibility` counts smaller variables as this size, so that a limit of 0 can be met.
        largest: The allowance for rounding stops growing at this size. Otherwise large enough variables
            would meet any limit.
        optimality: The relative error in stationarity at which the solver stops.
        acceptable: The same, once no step improves the point.
        probe: The relative distance over which slopes and curvature are sampled.
        overflow: An objective this far below 0 is about to overflow, and counts as unbounded.
    """

    eps: float
    feasibility: float
    smallest: float
    largest: float
    optimality: float
    acceptable: float
    probe: float
    overflow: float


PRECISIONS = {
    torch.float64: Precision(2.0**-52, 1e-9, 1e-2, 1e9, 1e-8, 1e-5, 1e-4, 1e150),
    torch.float32: Precision(2.0**-23, 1e-5, 1e-1, 1e3, 1e-5, 1e-3, 1e-2, 1e30),
}
