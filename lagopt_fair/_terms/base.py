"""What the fairness limits have in common."""

import copy
import math
from statistics import NormalDist
from typing import ClassVar, Literal, Self

from lagopt import ConstraintTerm

from .encoded import Encoded

Kind = Literal["measured", "audited", "certified"]


class Limit(ConstraintTerm[Encoded]):
    """A limit on a quantity that cannot be negative, judged at a one-sided `confidence`."""

    limit: float
    registered_as: ClassVar[str]
    kind: ClassVar[Kind]
    unit: ClassVar[Literal["nats", "share"]] = "nats"
    falls_with_noise: bool = True
    needs_label: bool = False
    ideal: float | None = 0.0
    headroom: float = 0.0
    tolerance: float = 0.0

    def __init__(self, limit: float, *, confidence: float = 0.95, name: str | None = None) -> None:
        super().__init__(limit, name=name or self.registered_as)
        self._checked(limit)
        if not 0.5 <= confidence < 1:
            raise ValueError(f"The confidence must be at least 0.5 and below 1, not {confidence}.")
        self.confidence = confidence

    @property
    def is_built_in(self) -> bool:
        """A subclass from another package may measure something else."""
        return type(self).__module__.startswith("lagopt_fair._")

    def restated(self, limit: float, name: str, tolerance: float) -> Self:
        """An independent copy, for a limit that was stated again by wrapping it in `at_most`."""
        changed = copy.deepcopy(self)
        changed.name, changed.tolerance = name, tolerance
        changed.limit = changed._checked(limit)
        return changed

    def _checked(self, limit: float) -> float:
        if not limit >= 0 and not (limit == -math.inf and not self.falls_with_noise):
            raise ValueError(f"The limit '{self.name}' must be 0 or more, not {limit}.")
        if self.unit == "share" and 1 < limit < math.inf:
            raise ValueError(
                f"The limit '{self.name}' is a share between 0 and 1, not {limit:g}. "
                f"For {limit:g}%, write {limit / 100:g}."
            )
        return limit

    def _interval_width(self, std: float, training_rows: float) -> float:
        """How far the audit's interval is expected to reach past its estimate: z_confidence std / sqrt(n).

        `std` is that of one row's figure, and n, the held-out rows, is about a quarter of the training rows.
        Training with this much headroom spares a repair.
        """
        n = max(training_rows / 4, 1.0)
        return NormalDist().inv_cdf(self.confidence) * std / math.sqrt(n) if math.isfinite(std) else 0.0
