"""Frozen weights are known by their digests, so that nothing has to copy or save them."""

from collections.abc import Iterable

from torch import Tensor

from ._checkpoint import digest


class FrozenWeights:
    """Parameters that no optimiser moves. Other code may, as it does a moving average of the weights."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self._unchanged = {id(each): (each, digest(each)) for each in parameters}

    def unchanged(self) -> dict[int, tuple[Tensor, str]]:
        """By id, those that have always had their first value, each with its digest.

        They are read again, since a write through `.data` leaves no other trace.
        """
        self._unchanged = {key: it for key, it in self._unchanged.items() if digest(it[0]) == it[1]}
        return self._unchanged
