"""Several processes on torch.distributed. A run and a `Lagrangian` share `Communicator` and `GlobalBatch`."""

from .alike import require_same_data, require_same_settings, require_same_values
from .communicator import Communicator, communicator_on
from .global_batch import GlobalBatch
from .interrupts import deferring_ctrl_c
from .joining import device_for
from .processes import Processes
from .shards import Part, batches_of, for_training, rows_in, whole
from .split import SplitModel

__all__ = [
    "Communicator",
    "GlobalBatch",
    "Part",
    "Processes",
    "SplitModel",
    "batches_of",
    "communicator_on",
    "deferring_ctrl_c",
    "device_for",
    "for_training",
    "require_same_data",
    "require_same_settings",
    "require_same_values",
    "rows_in",
    "whole",
]
