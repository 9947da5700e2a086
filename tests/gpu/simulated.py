"""A stand-in for a CUDA or an MPS device, for machines that have neither.

Inside `with simulated("cuda"):` a tensor that is sent to that device stays in the CPU's memory, with a mark
on its storage. It reports the device, draws from the device's own generator, and is refused where the real
one would be: beside a CPU tensor, by NumPy, and on MPS in float64. Kernels and their rounding are the CPU's,
and code that runs inside a backward pass is not checked. Calls at which CUDA would wait are listed.
"""

import re
from contextlib import ExitStack, contextmanager
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_CPU = torch.device("cpu")
_GENERATOR = torch.Generator
_DRAWS = re.compile("rand|dropout|bernoulli|multinomial|normal_?$|uniform_|exponential_")
_TRANSFERS = {"to", "cpu", "cuda", "type_as", "as_tensor", "asarray", "tensor", "new_tensor"}
_UNCHECKED = {"device", "_parse_to", "_has_compatible_shallow_copy_type", "__set__", "backward"}
_FOLLOW_THE_FIRST = {"copy_", "expand_as", "view_as", "reshape_as", "tensor_split"}
_INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}
_PACKING = {"_pack_padded_sequence", "_pad_packed_sequence"}
_RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu"}
_READS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "equal", "allclose"}
_SIZED_BY_VALUES = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"}


@contextmanager
def simulated(kind, count=1):
    """`kind` is "cuda" or "mps". Yields the `Backend`. Only this thread sees the `count` devices."""
    backend = Backend(kind, count)
    replaced = ["get_rng_state", "set_rng_state", "device_count"]
    if kind == "cuda":
        replaced += [
            "init",
            "current_device",
            "set_device",
            "default_generators",
            "is_current_stream_capturing",
        ]
    with ExitStack() as stack:
        for name in replaced:
            stack.enter_context(mock.patch.object(getattr(torch, kind), name, getattr(backend, name)))
        stack.enter_context(mock.patch.object(torch, "Generator", _AnyGenerator))
        stack.enter_context(_Placement(backend))
        yield backend


class Backend:
    """What `torch.cuda` or `torch.mps` keeps.

    `used` holds each device that a tensor was put on, and `waits` the name of each call that would wait.
    """

    def __init__(self, kind, count):
        self.kind, self.used, self._current = kind, set(), 0
        self.waits = []
        self.default_generators = tuple(_GENERATOR().manual_seed(index) for index in range(count))

    def init(self):
        pass

    def is_current_stream_capturing(self):
        return False

    def device_count(self):
        return len(self.default_generators)

    def current_device(self):
        return self._current

    def set_device(self, device):
        self._current = self.resolve(device).index

    def get_rng_state(self, device=None):
        return self.default_generators[self.resolve(device or self.kind).index].get_state()

    def set_rng_state(self, state, device=None):
        self.default_generators[self.resolve(device or self.kind).index].set_state(state)

    def resolve(self, device):
        device = torch.device(self.kind, device) if isinstance(device, int) else torch.device(device)
        if device.type == "cpu":
            return _CPU
        if device.type != self.kind or (device.index or 0) >= self.device_count():
            raise RuntimeError(f"There is no device {device}.")
        return torch.device(self.kind, self._current) if device.index is None else device


class _LikeGenerator(type):
    def __call__(cls, device="cpu"):
        return _GENERATOR()

    def __instancecheck__(cls, instance):
        return isinstance(instance, _GENERATOR)


class _AnyGenerator(metaclass=_LikeGenerator):
    """`torch.Generator`, which gives a CPU generator for every device."""


class _Placement(TorchFunctionMode):
    def __init__(self, backend):
        super().__init__()
        self._backend = backend

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name == "__get__":
            return self._attribute(func, args[0])
        if name in _UNCHECKED:
            return func(*args, **kwargs)
        if name in _TRANSFERS:
            return self._transfer(func, name, args, kwargs)
        inputs = _tensors((*args, *kwargs.values()))
        if kwargs.get("device") is not None:
            device, kwargs = self._backend.resolve(kwargs["device"]), {**kwargs, "device": _CPU}
        else:
            device = _common_device(name, args, inputs)
        if device is _CPU:
            return func(*args, **kwargs)
        if _waits(name, args, kwargs):
            self._backend.waits.append(name)
        if name in ("numpy", "__array__"):
            raise TypeError(f"can't convert {device} device type tensor to numpy. Use Tensor.cpu() first.")
        if name != "copy_":
            _refuse_float64(device, inputs)
        if _DRAWS.search(name):
            with drawing_from(self._backend.default_generators[device.index]):
                result = func(*args, **kwargs)
        else:
            result = func(*args, **kwargs)
        # A view of a CPU tensor stays there, as do the lengths of a packed sequence.
        on_cpu = [_holder(each) for each in inputs if _device_of(each) is _CPU]
        for tensor in _tensors(result[:1] if name in _PACKING else [result]):
            if not any(_holder(tensor) is each for each in on_cpu):
                self._put(tensor, device)
        return result

    def _attribute(self, getter, tensor):
        name, device = getattr(getter.__self__, "__name__", ""), _device_of(tensor)
        if name == "device":
            return device
        if name in ("is_cpu", "is_cuda", "is_mps"):
            return name == f"is_{device.type}"
        value = getter(tensor)
        return self._put(value, device) if isinstance(value, Tensor) else value

    def _transfer(self, func, name, args, kwargs):
        source, rest = (args[1], args[2:]) if name == "new_tensor" else (args[0], args[1:])
        origin = _device_of(source) if isinstance(source, Tensor) else _CPU
        wanted = {"cpu": _CPU, "cuda": "cuda", "new_tensor": args[0]}.get(name, origin)
        for each in (*rest, kwargs.get("device")):
            wanted = each if isinstance(each, Tensor | str | torch.device) else wanted
        device = _device_of(wanted) if isinstance(wanted, Tensor) else self._backend.resolve(wanted)
        if device != origin and not kwargs.get("non_blocking"):
            self._backend.waits.append(name)
        args = [_CPU if isinstance(each, str | torch.device) else each for each in args]
        kwargs = {key: _CPU if key == "device" else each for key, each in kwargs.items()}
        result = source if name == "cuda" else func(*args, **kwargs)
        _refuse_float64(origin, [result])  # Even on the way out: the conversion may run on the device.
        return self._put(result if device == origin else result.clone(), device)

    def _put(self, tensor, device):
        if device is not _CPU:
            _refuse_float64(device, [tensor])
            _holder(tensor).simulated_device = device
            self._backend.used.add(device)
        return tensor


def _waits(name, args, kwargs):
    """For a call on the device: whether it reads a value, needs one for a shape, or copies from the CPU."""
    if name in _INDEXING:
        indices = args[1] if isinstance(args[1], tuple) else [args[1]]
        return any(isinstance(each, list) for each in indices) or any(
            each.dtype is torch.bool or (_device_of(each) is _CPU) == (each.dim() > 0)
            for each in _tensors(indices)
        )
    if name == "copy_":
        return _device_of(args[0]) != _device_of(args[1]) and not kwargs.get("non_blocking")
    if name == "repeat_interleave":
        return len(_tensors(args)) > 1 and "output_size" not in kwargs
    return name in _READS | _SIZED_BY_VALUES or (name == "where" and len(args) == 1)


def _common_device(name, args, inputs):
    places = [_device_of(each) for each in inputs]
    device = next((each for each in places if each is not _CPU), _CPU)
    if all(each == device for each in places):
        return device
    if name in _FOLLOW_THE_FIRST:
        return places[0]
    # A CPU tensor may be a scalar operand, an index, or the lengths of a packed sequence.
    allowed = [each for each in inputs if each.dim() == 0 and name not in ("cat", "stack")]
    if name in _INDEXING:
        indices = _tensors([args[1]])
        if all(each.dim() == 0 for each in indices):
            return places[0]
        allowed += indices
    elif name in _PACKING | _RECURRENT:
        allowed.append(args[1])
    elif name.endswith("_") and not name.endswith("__") and not name.startswith("_foreach"):
        allowed = [each for each in allowed if each is not inputs[0]]
    for tensor, place in zip(inputs, places, strict=True):
        if place != device and not (place is _CPU and any(tensor is each for each in allowed)):
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {name} found {device} and {place}."
            )
    return device


def _refuse_float64(device, tensors):
    if device.type == "mps" and any(each.dtype == torch.float64 for each in tensors):
        raise TypeError("Cannot convert a MPS Tensor to float64 dtype, as MPS doesn't support float64.")


@contextmanager
def drawing_from(generator):
    previous = torch.get_rng_state()
    torch.set_rng_state(generator.get_state())
    try:
        yield
    finally:
        generator.set_state(torch.get_rng_state())
        torch.set_rng_state(previous)


def _tensors(items):
    found = []
    for item in items:
        if isinstance(item, Tensor):
            found.append(item)
        elif isinstance(item, tuple | list):
            found += _tensors(item)
    return found


def _holder(tensor):
    """The storage carries the mark, so that views and parameters share it. A sparse tensor has none."""
    try:
        return tensor.untyped_storage()
    except NotImplementedError:
        return tensor


def is_on_device(tensor):
    return _device_of(tensor) is not _CPU


def _device_of(tensor):
    return getattr(_holder(tensor), "simulated_device", _CPU)
