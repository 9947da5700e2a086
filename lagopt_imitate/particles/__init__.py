"""Four particle tasks of `mpe2`, with its default settings, as batched torch environments.

Each has a method `expert`, a script from observations to actions, and gives the cost "collisions".
"""

from ._competitive import KeepAway, PredatorPrey
from ._cooperative import SpeakerListener, Spread

__all__ = ["KeepAway", "PredatorPrey", "SpeakerListener", "Spread"]
