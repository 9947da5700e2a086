"""Sees each torch operation of a call, and changes none."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode

Result = TypeVar("Result")


class Observer(TorchDispatchMode):
    supports_higher_order_operators = True  # Otherwise torch.cond and its like raise.

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def call(self, function: Callable[[Any], Result], argument: object) -> Result:
        # A compiled function that meets a dispatch mode would give up compiling for good.
        with torch.compiler.set_stance("force_eager"), self:
            return function(argument)

    def observe(self, operation: Any, operands: Sequence[Any], result: object) -> None:
        raise NotImplementedError

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        self.observe(func, [*args, *(kwargs or {}).values()], result)
        return result
