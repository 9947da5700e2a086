"""Ready-made terms, and typed bases for terms that hold torch modules."""

from .constraints import ConstraintTerm, at_least, at_most, equal_to, with_limit
from .objectives import ObjectiveTerm, weighted_sum

__all__ = ["ConstraintTerm", "ObjectiveTerm", "at_least", "at_most", "equal_to", "weighted_sum", "with_limit"]
