"""A stand-in for CUDA graphs on the simulated device.

A capture records the aten calls on the device's tensors and then undoes their effects, since a real one runs
no kernel. A replay repeats those calls on the same memory, with no Python and with the CPU's numbers as they
were. As on CUDA, a capture fails if it reads a value, or steps an Adam that is not capturable, or meets a
gradient accumulator from an earlier step. Streams do nothing.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.gpu.simulated import drawing_from, is_on_device, simulated


@contextmanager
def simulated_graphs():
    """Yields a list of all the graphs that are captured."""
    graphs, trained, recorders = [], set(), []

    def before_step(optimizer, *_):
        if isinstance(optimizer, torch.optim.Adam):
            trained.update(optimizer.param_groups[0]["params"])
            if optimizer.param_groups[0]["capturable"] != bool(recorders):
                raise RuntimeError("Adam must be capturable in a capture, and warns of it outside.")

    @contextmanager
    def capture(graph, **_):
        if any(map(_has_live_accumulator, trained)):
            raise RuntimeError("An autograd node has a stale reference to the default stream.")
        graph.generator = backend.default_generators[0]
        recorders.append(recorder := _Recorder(graph.calls))
        state, waits = graph.generator.get_state(), len(backend.waits)
        try:
            with recorder:
                yield
        finally:
            recorders.pop().undo()
            graph.generator.set_state(state)
        if backend.waits[waits:]:
            raise RuntimeError(f"Not permitted when the stream is capturing: {backend.waits[waits:]}")
        graphs.append(graph)

    doubles = {
        "CUDAGraph": _Graph,
        "graph": capture,
        "Stream": mock.Mock(),
        "current_stream": mock.Mock(),
        "is_current_stream_capturing": lambda: bool(recorders),
        "stream": nullcontext,
    }
    with ExitStack() as stack:
        backend = stack.enter_context(simulated("cuda"))
        stack.enter_context(mock.patch.multiple(torch.cuda, **doubles))
        stack.enter_context(register_optimizer_step_pre_hook(before_step))
        yield graphs


class _Graph:
    def __init__(self):
        self.calls, self.replays = [], 0

    def replay(self):
        self.replays += 1
        with torch._C.DisableTorchFunction(), torch.no_grad(), drawing_from(self.generator):
            for operation, args, kwargs, made in self.calls:
                found = tree_leaves(operation(*args, **kwargs))
                for index, fixed in made:
                    fixed.copy_(found[index])


class _Recorder(TorchDispatchMode):
    def __init__(self, calls):
        super().__init__()
        self._calls, self._made, self._earlier = calls, set(), {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        given = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        on_host = given and not any(map(self._is_on_device, given))
        if on_host or func.is_view or func.namespace == "profiler":
            return func(*args, **kwargs)
        if torch.Tag.data_dependent_output in func.tags:
            raise RuntimeError(f"Not permitted when the stream is capturing: {func}")
        memory = {each.untyped_storage() for each in given}
        for storage in memory - self._made - self._earlier.keys():
            self._earlier[storage] = storage.clone()
        fixed = tree_map_only(Tensor, self._fixed, (args, kwargs))
        result = func(*args, **kwargs)
        made = [
            (index, _alias(each))
            for index, each in enumerate(tree_leaves(result))
            if isinstance(each, Tensor) and each.untyped_storage() not in memory
        ]
        self._made.update(each.untyped_storage() for _, each in made)
        self._calls.append((func, *fixed, made))
        return result

    def undo(self):
        with torch._C.DisableTorchFunction():
            for storage, earlier in self._earlier.items():
                storage.copy_(earlier)
            for storage in self._made:
                storage.fill_(255)  # NaN, so that nothing can use a result before a replay

    def _is_on_device(self, tensor):
        return is_on_device(tensor) or tensor.untyped_storage() in self._made

    def _fixed(self, tensor):
        return _alias(tensor) if self._is_on_device(tensor) else tensor.clone()


def _alias(tensor):
    """The same memory, with no part in autograd."""
    return tensor.new_empty(0).set_(
        tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
    )


def _has_live_accumulator(parameter):
    """One that no graph holds is made anew each time, and so forgets the mark."""
    get_gradient_edge(parameter).node.metadata["seen"] = True
    return "seen" in get_gradient_edge(parameter).node.metadata
