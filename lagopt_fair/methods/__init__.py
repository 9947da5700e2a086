"""The earlier methods in Table 1 of Song et al. (2019), and the components that they are made of."""

from ._adversary_gap import AdversaryGap
from ._encoders import DeterministicEncoder, PrototypeEncoder
from ._method import Method, Representation
from ._mmd import MMD
from ._prototype_parity import PrototypeParity
from ._table_1 import edwards_storkey, laftr, vfae, zemel

__all__ = [
    "MMD",
    "AdversaryGap",
    "DeterministicEncoder",
    "Method",
    "PrototypeEncoder",
    "PrototypeParity",
    "Representation",
    "edwards_storkey",
    "laftr",
    "vfae",
    "zemel",
]
