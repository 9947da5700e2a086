"""Table 1 of Song et al. (2019). Each method minimises `objective + lambda1 C1 + lambda2 C2`.

`objective` is as for `FairEncoder`: a name, or names with weights.
"""

from .._forms.gaussian.encoder import Encoder
from .._problem.terms import Objectives
from .._terms.leakage import Leakage
from .._terms.measured import Rate
from ._adversary_gap import AdversaryGap, Notion
from ._encoders import DeterministicEncoder, PrototypeEncoder
from ._method import Method
from ._mmd import MMD
from ._prototype_parity import PrototypeParity


def zemel(lambda2: float, *, objective: Objectives = "reconstruction") -> Method:
    """Zemel et al. (2013): lambda1 = 0, lambda2 = A_z / A_x. z is one of `n_components` prototypes."""
    return Method(PrototypeEncoder, objective, [(lambda2, PrototypeParity(0))])


def edwards_storkey(lambda2: float, *, objective: Objectives = "reconstruction") -> Method:
    """Edwards and Storkey (2015): lambda1 = 0, lambda2 = alpha / beta."""
    return Method(DeterministicEncoder, objective, [(lambda2, Leakage(0))], lr=2e-3)


def laftr(lambda2: float, notion: Notion = "parity", *, objective: Objectives = "label") -> Method:
    """Madras et al. (2018): lambda1 = 0, lambda2 = gamma over the objective's weight. Two groups only."""
    return Method(DeterministicEncoder, objective, [(lambda2, AdversaryGap(0, notion))], lr=2e-3)


def vfae(lambda2: float, *, objective: Objectives = "reconstruction") -> Method:
    """Louizos et al. (2015): lambda1 = 1, lambda2 = beta."""
    return Method(Encoder, objective, [(1.0, Rate(0)), (lambda2, MMD(0))])
