"""From a user's environment, of any kind, to whole episodes as tensors."""

from .episodes import Episodes
from .protocol import Actor, BatchedEnvironment, Step
from .spaces import ONLY_AGENT, Choices, Numbers, Space, Spaces
from .stage import Stage

__all__ = [
    "ONLY_AGENT",
    "Actor",
    "BatchedEnvironment",
    "Choices",
    "Episodes",
    "Numbers",
    "Space",
    "Spaces",
    "Stage",
    "Step",
]
