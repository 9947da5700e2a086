"""Kinks that take two or more torch calls, as in eigvalsh(a)[-1], x.topk(5).values.sum() or (x @ x).sqrt().

The first call's result is noted as `Ranked` or `Squares`. A later call on it then completes the kink.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .sets import Ball, Largest, LargestEigenvalues, LargestSingularValues, Support
from .spellings import Dims, gathered, spelled


class Ranked(NamedTuple):
    """Sorted values of `source`, along the dimension `dim`, which counts from the end.

    Attributes:
        kind: Its support function is the sum of the k largest values.
        ranks: That of each position, with 0 for the largest of all values.
        in_order: False if the positions hold those ranks in some other order.
    """

    kind: type[Largest | LargestEigenvalues | LargestSingularValues]
    source: Tensor
    ranks: range
    dim: int = -1
    in_order: bool = True

    def sum(self, support: Support, ranks: range) -> Tensor:
        """The sum of the values that have these consecutive ranks."""
        total = self._largest(support, max(ranks) + 1)
        return total - self._largest(support, min(ranks)) if min(ranks) else total

    def _largest(self, support: Support, k: int) -> Tensor:
        if k < self.source.shape[-1] or self.kind is LargestSingularValues:
            return support(self.kind(k), self.source)
        return (self.source if self.kind is Largest else self.source.diagonal(0, -2, -1)).sum(dim=-1)


class Squares(NamedTuple):
    """Sums of squares: of the entries in the last dimension of `parts()`. Few ever reach a root."""

    parts: Callable[[], Tensor]


Note = Ranked | Squares
Notes = Callable[[object], Note | None]


def _sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Ranked:
    ranks = range(input.size(dim))
    return Ranked(
        Largest, input.movedim(dim, -1), ranks if descending else ranks[::-1], dim % input.dim() - input.dim()
    )


def _topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Ranked:
    whole = _sort(input, dim, descending=largest)
    return whole._replace(ranks=whole.ranks[:k], in_order=sorted)


def _eigenvalues(input: Tensor, UPLO: str = "L") -> Ranked:
    return Ranked(LargestEigenvalues, (input + input.mT) / 2, range(input.shape[-1])[::-1])


def _singular_values(A: Tensor, full_matrices: bool = True) -> Ranked:
    return Ranked(LargestSingularValues, A, range(min(A.shape[-2:])))


_SORTS: dict[str, Callable[..., Ranked]] = {
    "sort": _sort,
    "topk": _topk,
    "eigvalsh eigh": _eigenvalues,
    "svdvals svd": _singular_values,
}
SORTS = {function: rule for names, rule in _SORTS.items() for function in spelled(*names.split())}


def after_ranked(
    support: Support, note: Ranked, name: str, input: Tensor, dim: Any = None, keepdim: bool = False
) -> Tensor | Ranked | None:
    """The values of the method `name` on sorted values, or a note if they are still sorted values."""
    ranks = note.ranks
    if name == "__getitem__":
        index = _last_index(dim, input.dim()) if note.dim == -1 and note.in_order else None
        if isinstance(index, slice):
            return note._replace(ranks=ranks[index]) if ranks[index] and abs(ranks[index].step) == 1 else None
        return None if index is None else note.sum(support, range(ranks[index], ranks[index] + 1))
    if name == "flip" and input.dim() == 1 and dim in (0, -1, (0,), [0], (-1,), [-1]):
        return note._replace(ranks=ranks[::-1])
    if name == "abs" and note.kind is LargestEigenvalues and len(ranks) == note.source.shape[-1]:
        return _singular_values(note.source)._replace(in_order=False)
    if name not in ("sum", "mean", "max", "amax", "min", "amin") or not isinstance(dim, int | None):
        return None
    if dim is not None and dim % input.dim() - input.dim() != note.dim:
        return None
    if name in ("sum", "mean"):
        total = note.sum(support, ranks) / (len(ranks) if name == "mean" else 1)
        return total if dim is not None else getattr(total, name)()
    sign, rank = (1, min(ranks)) if name.endswith("max") else (-1, max(ranks))
    extreme = note.sum(support, range(rank, rank + 1))
    if dim is not None or extreme.numel() == 1:
        return extreme
    return sign * support(Largest(1), sign * extreme.reshape(-1))


def _last_index(index: object, ndim: int) -> int | slice | None:
    """What `index` picks from the last dimension, if it keeps the others whole."""
    *others, last = index if isinstance(index, tuple) and index else (index,)
    whole = all(each is ... or (isinstance(each, slice) and each == slice(None)) for each in others)
    reaches = whole and (... in others or len(others) == ndim - 1)
    return last if reaches and isinstance(last, int | slice) else None


def after_squares(
    support: Support, notes: Notes, name: str, input: object, other: Any = None, *_: Any, **named: Any
) -> Tensor | Squares | None:
    """A note if the function `name` gives sums of squares, and the values if it takes their root."""
    note, power = (
        notes(input),
        other if name in ("pow", "__pow__") and not isinstance(other, Tensor) else None,
    )
    if not isinstance(input, Tensor):
        return None
    if name == "square" or power == 2 or (name == "mul" and other is input):
        return Squares(lambda: input[..., None])
    if name in ("matmul", "dot") and other is input and input.dim() == 1:
        return Squares(lambda: input)
    if name == "mse_loss" and named.get("reduction") == "mean" and len(named) == 1:
        return Squares(lambda: _summed((input - other)[..., None], None, mean=True))
    if not isinstance(note, Squares):
        return None
    if name == "sqrt" or power == 0.5:
        return support(Ball(), note.parts())
    if name in ("sum", "mean"):
        return Squares(lambda: _summed(note.parts(), named.get("dim", other), mean=name == "mean"))
    second = notes(other)
    if name == "add" and isinstance(second, Squares) and other.shape == input.shape and not named:
        return Squares(lambda: torch.cat([note.parts(), second.parts()], dim=-1))
    return None


def _summed(parts: Tensor, dim: Dims, *, mean: bool) -> Tensor:
    ndim = parts.dim() - 1
    dims = (dim,) if isinstance(dim, int) else dim or range(ndim)
    joined = gathered(parts, [*(each % ndim for each in dims), ndim]) if ndim else parts
    scaled: Tensor = joined * (parts.shape[-1] / joined.shape[-1]) ** 0.5 if mean else joined
    return scaled
