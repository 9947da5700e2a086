"""Several processes on torch.distributed. `communicator.py` lists what a run asks of them."""

from .communicator import Communicator, Forward, communicator_on
from .joining import device_for
from .processes import Processes
from .shards import AllShards

__all__ = ["AllShards", "Communicator", "Forward", "Processes", "communicator_on", "device_for"]
