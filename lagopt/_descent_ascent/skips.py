"""Batches that are not finite are skipped for as long as they are rare."""

from dataclasses import dataclass, field

_LATEST, _RARE_SHARE, _ALWAYS_RARE = 100, 0.1, 3


@dataclass
class Skips:
    """Checkpoints hold these fields by name.

    Attributes:
        recent: The places of the latest skipped batches among all that were tried.
        culprit: What was not finite on the last of them.
    """

    count: int = 0
    recent: list[int] = field(default_factory=list)
    culprit: str = ""

    def admit(self, step: int, culprit: str) -> bool:
        """Count a batch that failed after `step` updates, unless that makes too many."""
        tried = step + self.count + 1
        recent = [*(each for each in self.recent if each > tried - _LATEST), tried]
        if len(recent) > max(_ALWAYS_RARE, _RARE_SHARE * min(tried, _LATEST)):
            return False
        self.count, self.recent, self.culprit = self.count + 1, recent, culprit
        return True

    @property
    def report(self) -> str:
        if not self.count:
            return ""
        if self.count == 1:
            return f"Skipped 1 batch that was not finite in {self.culprit}."
        return f"Skipped {self.count:,} batches that were not finite, the last in {self.culprit}."
