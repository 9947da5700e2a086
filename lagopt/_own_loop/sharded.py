"""FSDP, under which running the model or reading its weights is a collective that all ranks must join."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import _disable_current_modes

from .._batches import SHAPE_ERRORS, tensors_in
from .._evaluation.observer import Observer
from .._evaluation.variables import Unreadable
from .._gradients import is_sharded
from .._layout import measure
from .._processes import Communicator
from .._protocols import Constraint, Measurement
from .._randomness import RandomStream

_END = object()


class NeedsAllRanks(Exception):
    pass


class OnOneRank(Observer):
    """Raises `NeedsAllRanks` before an operation that could wait for the others."""

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if "c10d" in getattr(func, "namespace", "") or any(map(is_sharded, tensors_in([list(args), kwargs]))):
            raise NeedsAllRanks
        return func(*args, **(kwargs or {}))


@torch.no_grad()
def on_sharded_weights(
    constraints: Mapping[str, Constraint[Any]], output: object, ranks: Communicator
) -> list[str]:
    """The constraints that no rank can measure alone."""
    if ranks.count == 1:
        return []
    tensors = tensors_in(output)
    if any(map(is_sharded, tensors)):
        raise ValueError("The output holds a sharded tensor. Let the constraint read the weights itself.")
    found = []
    for name, constraint in constraints.items():
        try:
            with RandomStream(0, tensors[0].device if tensors else ranks.device):
                OnOneRank().call(lambda each: measure(name, each, output), constraint)  # noqa: B023
        except NeedsAllRanks:
            found.append(name)
    return found


def measure_weights(name: str, constraint: Constraint[Any]) -> Measurement:
    """On all ranks together. They have different rows, so the constraint may read none."""
    try:
        return measure(name, constraint, Unreadable())
    except SHAPE_ERRORS as error:
        raise ValueError(
            f"Constraint '{name}' reads sharded weights, and cannot be computed from the weights alone. "
            "State a limit on the weights apart from one on the rows, and run any sharded network outside it."
        ) from error


def sharded_modules() -> list[Any]:
    """All to which `fully_shard` was applied. A generator of outputs does not show which it will run."""
    if (fsdp := sys.modules.get("torch.distributed.fsdp")) is None:
        return []
    from torch.distributed._composable_state import _module_state_mapping

    return [each for each in list(_module_state_mapping) if isinstance(each, fsdp.FSDPModule)]


def in_step(outputs: Iterable[Any], ranks: Communicator) -> Iterable[Any]:
    """The outputs. A rank that has no more repeats its last forward pass for as long as another runs one."""
    modules = sharded_modules() if ranks.count > 1 else []
    return _InStep(modules, ranks).over(iter(outputs)) if modules else outputs


class _InStep:
    def __init__(self, modules: list[Any], ranks: Communicator) -> None:
        self._modules, self._ranks = modules, ranks
        self._inner = {part for each in modules for part in each.modules() if part is not each}
        self._last_calls: dict[nn.Module, Callable[[], object]] = {}

    def over(self, outputs: Iterator[Any]) -> Iterator[Any]:
        while True:
            with ExitStack() as hooks:
                for each in self._modules:
                    hooks.enter_context(
                        each.register_forward_pre_hook(self._before, prepend=True, with_kwargs=True)
                    )
                output = next(outputs, _END)
            if output is _END:
                break
            yield output
        with _disable_current_modes():
            while (running := self._agree(None)) is not None:
                list(self._last_calls.values())[running]()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _before(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        # The observer of the forward pass would take the gathered bytes for rows.
        with _disable_current_modes():
            if module not in self._inner:
                self._last_calls[module] = lambda: module(*args, **kwargs)
                self._agree(list(self._last_calls).index(module))
            module.unshard()

    def _agree(self, mine: int | None) -> int | None:
        """The number of the module that runs next, or None once all ranks have ended."""
        told = self._ranks.every("a sharded model's forward pass", (mine, len(self._last_calls)))
        running = {each for each, _ in told if each is not None}
        if len(running) > 1 or any(each >= known for each in running for _, known in told):
            raise ValueError(
                "A sharded model runs on all ranks together. Give judge at least one batch on every rank, "
                "and run the same modules on each."
            )
        return running.pop() if running else None
