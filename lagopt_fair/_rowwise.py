"""Slicing and joining records whose tensors each have one entry for each row."""

from collections.abc import Callable, Sequence
from typing import Self

import torch
from torch import Tensor


class RowWise:
    """The base of such a dataclass. Fields that are not tensors are the same for all rows."""

    def __len__(self) -> int:
        return len(self.tensors()[0][1])

    def __getitem__(self, which: Tensor | slice) -> Self:
        return self._mapped(lambda _, tensor: tensor[which])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return parts[0]._mapped(lambda name, _: torch.cat([vars(part)[name] for part in parts]))

    def tensors(self) -> list[tuple[str, Tensor]]:
        return [(name, value) for name, value in vars(self).items() if isinstance(value, Tensor)]

    def _mapped(self, change: Callable[[str, Tensor], Tensor]) -> Self:
        return type(self)(**vars(self) | {name: change(name, tensor) for name, tensor in self.tensors()})
