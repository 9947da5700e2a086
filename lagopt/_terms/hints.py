"""How a term that is made of others shows their hints as its own."""

from dataclasses import replace

from .._inspection import Composed, TermInfo, inspect_term
from .._protocols import Hints


class Hinted(Composed):
    """Shows the hints of a term that is made of others as its attributes. They are read when asked for."""

    def _hints(self) -> Hints:
        return inspect_term(self).hints

    tolerance = property(lambda self: self._hints().tolerance)
    ideal = property(lambda self: self._hints().ideal)
    headroom = property(lambda self: self._hints().headroom)
    falls_with_noise = property(lambda self: self._hints().falls_with_noise)
    needs_rate = property(lambda self: self._hints().needs_rate)
    needs_label = property(lambda self: self._hints().needs_label)


def inherited(info: TermInfo) -> Hints:
    """On a measure that is no constraint, an attribute named `tolerance` or `ideal` means something else."""
    if info.sense is not None or isinstance(info.term, Hinted):
        return info.hints
    hints = replace(info.hints, tolerance=None)
    return hints if info.audit else replace(hints, ideal=None, headroom=None)
