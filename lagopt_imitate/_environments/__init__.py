"""From a user's environment, of any kind, to whole episodes as tensors."""

from .episodes import Episodes
from .protocol import Actor, BatchedEnvironment, Step
from .runner import EnvironmentRunner
from .spaces import ONLY_AGENT, BoxSpace, DiscreteSpace, MultiDiscreteSpace, ProductSpace, Space, Spaces

__all__ = [
    "ONLY_AGENT",
    "Actor",
    "BatchedEnvironment",
    "BoxSpace",
    "DiscreteSpace",
    "EnvironmentRunner",
    "Episodes",
    "MultiDiscreteSpace",
    "ProductSpace",
    "Space",
    "Spaces",
    "Step",
]
