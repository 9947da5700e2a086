"""Training steps as CUDA graphs, which launch all of a step's kernels in one call.

A graph repeats the same kernels on the same memory, and runs no Python. So the batches and the learning-rate
factor are copied into fixed tensors, and all else that may change at a check leads to a new capture.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Number
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from .._batches import leaves_of, map_tensors, tensors_in
from .._evaluation.observer import Observer
from .._lagrangian import StepPlan

Results = tuple[Tensor, ...]
Step = Callable[[list[object], StepPlan], Results]

_MOST_GRAPHS = 4  # Each holds the memory of a whole step.


def refusal(reason: str) -> ValueError:
    return ValueError(f"The training step cannot be captured: {reason}. Change that, or set capture=False.")


@dataclass
class _Slot:
    """For steps of one kind. `inputs` are the batches' tensors, and each replay overwrites `results`."""

    inputs: list[Tensor]
    is_warm: bool = False
    calls: list[object] | None = None
    graph: torch.cuda.CUDAGraph | None = None
    results: Results = ()


class CapturedSteps:
    """The first step of each kind is eager, the second is captured, and the rest are replays.

    Before a run's first capture, two further eager steps must make the same calls.
    """

    def __init__(self, step: Step, optimizers: Sequence[Optimizer], device: torch.device) -> None:
        self._step, self._optimizers, self._device = step, optimizers, device
        self._stream = torch.cuda.Stream(device)
        self._lr_factor = torch.zeros((), dtype=torch.float32, device=device)
        self._slots: dict[Hashable, _Slot] = {}
        self._repeats_itself = False

    def forget(self) -> None:
        """Drop the graphs. A check, a callback or a rollback may replace whatever they use."""
        self._slots = {}

    def take(self, batches: list[object], plan: StepPlan, settings: Hashable) -> Results:
        """Steps are of one kind if they agree in `settings`, and their batches in all but tensors' values."""
        tensors = tensors_in(batches)
        if any(each.requires_grad or each.layout is not torch.strided for each in tensors):
            raise refusal("a batch holds a tensor that is sparse or requires a gradient")
        kind = (settings, *map(_kind_of, leaves_of(batches)))
        if (slot := self._slots.get(kind)) is None:
            slot = self._slots[kind] = _Slot([torch.empty_like(each) for each in tensors])
        for fixed, given in zip(slot.inputs, tensors, strict=True):
            fixed.copy_(given)
        self._lr_factor.fill_(plan.lr_factor)
        if slot.graph is None:
            inputs = iter(slot.inputs)
            batches = map_tensors(batches, lambda _: next(inputs).detach())
            step = partial(self._step, batches, plan._replace(lr_factor=self._lr_factor))
            graphs = sum(each.graph is not None for each in self._slots.values())
            if not (slot.is_warm and self._repeats_itself) or graphs == _MOST_GRAPHS:
                return self._warm_up(step, slot)
            slot.graph, slot.results = self._capture(step)
        slot.graph.replay()
        return tuple(each.clone() for each in slot.results)

    def _warm_up(self, step: Callable[[], Results], slot: _Slot) -> Results:
        """On the capture's stream, so that libraries set up their work spaces outside the graph."""
        main = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(main)
        try:
            with torch.cuda.stream(self._stream):
                results = self._compared(step, slot) if slot.is_warm and not self._repeats_itself else step()
        finally:
            main.wait_stream(self._stream)
        slot.is_warm = True
        return results

    def _compared(self, step: Callable[[], Results], slot: _Slot) -> Results:
        """CUDA itself would not object to a step that Python changes, and would repeat one version of it."""
        trace, before = _Trace(), torch.get_rng_state()
        results = trace.call(lambda _: step(), None)
        if not torch.equal(before, torch.get_rng_state()):
            raise refusal("it draws random numbers on the CPU")
        if slot.calls is not None and slot.calls != trace.calls:
            raise refusal(
                "it differs from one step to the next, as when the model or a term counts its calls in "
                "Python, branches on a value, or replaces a tensor instead of changing it in place"
            )
        self._repeats_itself, slot.calls = slot.calls is not None, trace.calls
        return results

    def _capture(self, step: Callable[[], Results]) -> tuple[torch.cuda.CUDAGraph, Results]:
        """It runs the step's Python, and none of its kernels."""
        graph = torch.cuda.CUDAGraph()
        # Fused Adam is the same either way, but requires the flag in a capture and warns of it outside.
        groups = [group for each in self._optimizers for group in each.param_groups]
        try:
            for group in groups:
                group["capturable"] = True
            with (
                torch.cuda.stream(self._stream),  # A capture that fails does not switch back by itself.
                # A loader's thread may pin memory meanwhile.
                torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"),
            ):
                return graph, step()
        except RuntimeError as error:
            raise refusal(
                "CUDA refused it with the error above, as it does when the model or a term calls .item(), "
                "selects by a mask, copies from the CPU, or keeps an earlier step's autograd graph"
            ) from error
        finally:
            for group in groups:
                group["capturable"] = False


def _kind_of(leaf: object) -> Hashable:
    if isinstance(leaf, Tensor):
        return leaf.shape, leaf.dtype
    return leaf if isinstance(leaf, Number | str) else id(leaf)


class _Trace(Observer):
    """Lists a step's calls with their numbers, and with the memory that they take from before the step."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[object] = []
        self._made: set[torch.UntypedStorage] = set()

    def observe(self, operation: Any, operands: Sequence[Any], result: object) -> None:
        if operation is torch.ops.aten.lift_fresh.default:  # torch.tensor(numbers)
            self.calls.append(repr(operands[0].tolist()))
            self._made.update(_storages(result))
            return
        used = _storages(operands)
        numbers = [repr(each) for each in leaves_of(operands) if isinstance(each, Number)]
        self.calls.append((operation, numbers, [each for each in used if each not in self._made]))
        self._made.update(each for each in _storages(result) if each not in used)


def _storages(values: object) -> list[torch.UntypedStorage]:
    return [each.untyped_storage() for each in tensors_in(values) if each.layout is torch.strided]
