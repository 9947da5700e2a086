"""Under FSDP a forward pass is a collective, so the ranks must run as many, whatever batches they have."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import _disable_current_modes

from .._processes import Communicator

_END = object()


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
            with self._hooks_on(self._modules):
                output = next(outputs, _END)
            if output is _END:
                break
            yield output
        with _disable_current_modes(), self._hooks_on(self._inner.intersection(self._modules)):
            while (running := self._agree(None)) is not None:
                list(self._last_calls.values())[running]()

    @contextmanager
    def _hooks_on(self, modules: Iterable[nn.Module]) -> Iterator[None]:
        with ExitStack() as hooks:
            for each in modules:
                hooks.enter_context(
                    each.register_forward_pre_hook(self._before, prepend=True, with_kwargs=True)
                )
            yield

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _before(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        # The observer of the forward pass would take the gathered bytes for rows.
        with _disable_current_modes():
            if module in self._inner:  # A rank that failed in the layer before would never send its shard.
                self._ranks.every("a sharded layer", None)
            else:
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
