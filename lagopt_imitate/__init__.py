"""Imitate demonstrations, under limits: cloning, GAIL and multi-agent GAIL on the lagopt core."""

from ._cloning import clone
from ._comparison import Comparison
from ._demonstrations import Demonstrations
from ._environments import BatchedEnvironment, Step
from ._evaluation import evaluate, record
from ._gail.limits import Cost, Return
from ._imitate import Imitation, imitate
from ._policy import Policy

__all__ = [
    "BatchedEnvironment",
    "Comparison",
    "Cost",
    "Demonstrations",
    "Imitation",
    "Policy",
    "Return",
    "Step",
    "clone",
    "evaluate",
    "imitate",
    "record",
]
