"""Several processes on torch.distributed. `team.py` lists what a run asks of them."""

from .joining import device_for
from .processes import Processes
from .shards import AllShards
from .team import Forward, Solo, team_on

__all__ = ["AllShards", "Forward", "Processes", "Solo", "device_for", "team_on"]
