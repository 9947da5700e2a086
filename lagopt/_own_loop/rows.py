"""Which parts of a model's outputs are rows, when the model cannot be run again.

A part is rows if its length follows the size of the batch. Where all batches have one size, that shows
nothing. Then the forward pass must have been seen, and must not have reduced the part over its rows.
"""

import os
import warnings
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from enum import Enum, auto
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef

from .._batches import are_equal, combine, concatenate, has_rows, leaves_of, longest, tensors_in
from .._evaluation.kept import Concatenated
from .._evaluation.observer import Observer, Result
from .._evaluation.ragged import Jagged
from .._evaluation.reads import version_of
from .._evaluation.variables import Unreadable

Lengths = tuple[int | None, ...]

_POOLS = {"index_add", "index_reduce", "scatter_add", "scatter_reduce", "bincount", "histc", "histogram"}
_PRODUCTS = {"mm", "mv", "addmm", "addmv", "bmm", "dot"}


class Origin(Enum):
    """What a tensor was computed from."""

    ROWS = auto()
    WEIGHTS = auto()
    REDUCTION = auto()


class ForwardPass(Observer):
    """Follows the origin of each tensor through a forward pass. Views share that of their storage.

    Attributes:
        ran_a_model: Whether any weight was read. If not, the output was computed beforehand.
        input_rows: Those of the batch that the first module with weights was called on, if there was one.
        may_branch: Whether Python read a value of the rows after that call had begun.
    """

    def __init__(self) -> None:
        super().__init__()
        self.ran_a_model = self.may_branch = False
        self._origins: dict[object, Origin] = {}
        self._process = os.getpid()
        self._batch_sizes: set[int] = set()
        self._has_met_weights = False
        self.input_rows: int | None = None
        self._hooks = ExitStack()

    def call(self, function: Callable[[Any], Result], argument: object) -> Result:
        with warnings.catch_warnings(), self._hooks:
            self._hooks.enter_context(nn.modules.module.register_module_forward_pre_hook(self._note_input))
            # That a hook fires twice for a compiled module does no harm here.
            warnings.filterwarnings("ignore", "Using `torch.compile.module.` when there are global hooks")
            return super().call(function, argument)

    def _note_input(self, module: nn.Module, args: tuple[Any, ...]) -> None:
        if self.input_rows is None and next(module.parameters(), None) is not None:
            self.input_rows = longest(args)
            # A global hook is shown no keywords, as in model(**batch). An outer module's hook fires last.
            if not (args or isinstance(module, torch.jit.ScriptModule)):
                self._hooks.enter_context(module.register_forward_hook(self._note_keywords, with_kwargs=True))

    def _note_keywords(self, module: nn.Module, args: object, keywords: object, output: object) -> None:
        self.input_rows = longest(keywords) or self.input_rows

    def origin_of_output(self, part: Tensor | np.ndarray) -> Origin:
        """Rows are as many as the model was given. That catches a reduction along any other dimension."""
        origin, may_be_rows = self.origin(part), part.ndim and part.shape[0] in self._batch_sizes
        return Origin.REDUCTION if origin is Origin.ROWS and not may_be_rows else origin

    def origin(self, part: object) -> Origin:
        if isinstance(part, nn.Parameter):
            return Origin.WEIGHTS
        return self._origins.get(_storage(part), Origin.ROWS) if isinstance(part, Tensor) else Origin.ROWS

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if layer := _in_training_mode(func, args):
            raise ValueError(
                f"The model runs {layer} in training mode, so these are not the outputs that it will give in "
                "use. Call model.eval() before judge, and model.train() afterwards."
            )
        # In inference mode, matmul, einsum and their like arrive whole, which would hide their sums.
        is_whole = torch.is_inference_mode_enabled() or any(
            it.is_inference() for it in tensors_in(list(args))
        )
        if is_whole and getattr(func, "namespace", None) == "aten":
            with self:
                if (result := func.decompose(*args, **(kwargs or {}))) is not NotImplemented:
                    return result
        return super().__torch_dispatch__(func, types, args, kwargs)

    def observe(self, operation: Any, operands: Sequence[Any], result: object) -> None:
        if os.getpid() != self._process:  # A loader's worker inherits this mode.
            return
        tensors = tensors_in(list(operands))
        for each in tensors:
            if isinstance(each, nn.Parameter) or (each.requires_grad and each.is_leaf and each._base is None):
                self._origins[_storage(each)] = Origin.WEIGHTS
        origins = [self.origin(each) for each in tensors]
        data = [each for each in tensors if self.origin(each) is Origin.ROWS]
        if self.input_rows is not None and set(origins) - {Origin.WEIGHTS}:
            has_own_shape = torch.Tag.dynamic_output_shape in getattr(operation, "tags", ())
            self.may_branch |= has_own_shape or isinstance(result, int | float)
        if Origin.WEIGHTS in origins or not self._has_met_weights:
            self._batch_sizes.update(each.shape[0] for each in data if each.dim() and not each.is_nested)
            self._has_met_weights |= bool(data) and Origin.WEIGHTS in origins
        if getattr(operation, "is_view", False) and operation is not torch.ops.aten.lift_fresh.default:
            return
        self.ran_a_model |= Origin.WEIGHTS in origins
        reduced = sum(each.numel() for each in tensors if self.origin(each) is Origin.REDUCTION)
        for made in tensors_in(result):
            if set(origins) == {Origin.WEIGHTS}:
                origin = Origin.WEIGHTS
            elif reduced and (not data or made.numel() <= reduced):  # It was not spread over the rows again.
                origin = Origin.REDUCTION
            else:
                origin = Origin.REDUCTION if _pools_rows(operation, operands, data, made) else Origin.ROWS
            self._origins[_storage(made)] = origin


def _in_training_mode(operation: Any, operands: Sequence[Any]) -> str:
    """The kind of layer that only training runs this operation for, if any."""
    name = str(operation.__name__)
    if name == "bernoulli_.float" or (name == "native_dropout.default" and operands[2]):
        return "dropout"
    # With no running statistics, as in instance normalisation, both modes are the same.
    if name.endswith("_batch_norm.default") and operands[3] is not None and operands[5]:
        return "batch normalisation"
    return ""


def _storage(tensor: Tensor) -> object:
    """A weak reference keeps a later storage from taking over a freed one's address, and so its origin."""
    with suppress(NotImplementedError, RuntimeError):
        return StorageWeakRef(tensor.untyped_storage())
    return id(tensor)


def _pools_rows(operation: Any, operands: Sequence[Any], data: Sequence[Tensor], made: Tensor) -> bool:
    name = str(operation.__name__).partition(".")[0].rstrip("_")
    if not data:
        return False
    if name in _POOLS or (
        name in ("index_put", "_index_put_impl") and any(each is True for each in operands)
    ):
        return True
    if name in _PRODUCTS:
        if name == "bmm" and len(made) > 1:
            return False
        # A product sums over the rows if its first factor is transposed, or a vector.
        left = tensors_in(list(operands))[-2]
        return len(data) > 1 and (left.dim() == 1 or left.shape[-2] == 1 or left.stride(-2) == 1)
    source = data[0]
    reduces = torch.Tag.reduction in getattr(operation, "tags", ()) or name in ("median", "nanmedian", "mode")
    if not (reduces and source.dim()):
        return made.dim() == 0
    dims = next((each for each in operands[1:] if isinstance(each, list)), None)
    if dims is None:
        dims = [each for each in operands[1:2] if type(each) is int]
    return made.shape[:1] != source.shape[:1] or any(dim % source.dim() == 0 for dim in dims)


def arrays_in(output: object) -> list[Any]:
    return [each for each in leaves_of(output) if isinstance(each, Tensor | np.ndarray)]


def lengths_of(output: object) -> Lengths:
    return tuple(each.shape[0] if each.ndim else None for each in arrays_in(output))


def rows_of(output: object, origins: Sequence[Origin] | None) -> int:
    """The commonest length among the parts that may be rows, or 0."""
    arrays = arrays_in(output)
    known = zip(arrays, origins or [Origin.ROWS] * len(arrays), strict=True)
    lengths = [it.shape[0] for it, origin in known if it.ndim and origin is not Origin.WEIGHTS]
    return max(lengths, key=lambda length: (lengths.count(length), length), default=0)


def rewritten_memory(output: object) -> set[tuple[int, int]]:
    """The address and version of each array, weights apart, that may have been written more than once.

    NumPy's writes leave no trace, so any array in its memory may have been.
    """
    found = set()
    for each in arrays_in(output):
        if isinstance(each, np.ndarray):
            found |= {(each.ctypes.data, 0)} if each.ndim and each.size else set()
        elif each.layout is torch.strided and not each.is_nested and each.dim() and each.numel():
            is_weight = isinstance(each if each._base is None else each._base, nn.Parameter)
            may_be_rewritten = version_of(each) > 1 or not each.untyped_storage().resizable()
            if may_be_rewritten and not is_weight and not (each.is_leaf and each.requires_grad):
                found.add((each.data_ptr(), version_of(each)))
    return found


def all_nan(output: object) -> set[int]:
    """The places, among the output's tensors, of those that hold nothing but NaN."""
    dense = [(place, each) for place, each in enumerate(tensors_in(output)) if each.layout is torch.strided]
    return {
        place
        for place, each in dense
        if each.dim() and each.numel() and each.reshape(-1)[0].isnan() and each.isnan().all()
    }


def _repeats_one_figure(array: Any) -> bool:
    return bool(array.ndim and (array == array[:1]).all())


def concatenated(
    outputs: Sequence[Any],
    origins: Sequence[Origin] | None,
    in_training: Collection[Lengths],
    input_rows: int | None,
    *,
    may_branch: bool,
) -> Concatenated | None:
    """The output for all rows, in which a part that is not known to be rows is unreadable.

    Args:
        outputs: Of each batch.
        origins: Of each array in an output, if a forward pass was seen.
        in_training: The arrays' lengths in some training batches, which may have other sizes.
        input_rows: Of the first batch, if they were seen.
        may_branch: Whether the rows may have decided a None or a text, which is then no constant.
    """
    table = [lengths_of(each) for each in outputs]
    if len(set(map(len, table))) > 1:
        return None
    columns = list(zip(*table, *(each for each in in_training if len(each) == len(table[0])), strict=True))
    known: Sequence[Origin | None] = origins or [None] * len(columns)
    sized = [(each, origin) for each, origin in zip(columns, known, strict=True) if None not in each]
    varying = [(each, origin) for each, origin in sized if len(set(each)) > 1]
    unreduced = {each for each, origin in sized if origin is Origin.ROWS}
    rows = next((each for each, origin in varying if origin is not Origin.REDUCTION), None)
    if rows is None and len(unreduced) == 1:
        (rows,) = unreduced
    elif rows is None and varying and not unreduced:  # As when an ensemble's members are averaged.
        rows = varying[0][0]

    arrays = arrays_in(outputs[0])
    of_weights = {id(each) for each, origin in zip(arrays, known, strict=True) if origin is Origin.WEIGHTS}
    not_rows = {
        id(each)
        for each, column, origin in zip(arrays, columns, known, strict=True)
        if column != rows or (len(set(column)) == 1 and origin is not Origin.ROWS)
    }
    not_rows |= {
        id(each[0])
        for each, origin in zip(zip(*map(arrays_in, outputs), strict=True), known, strict=True)
        if origin is Origin.REDUCTION and all(map(_repeats_one_figure, each))
    }
    sizes, jagged = list(rows[: len(outputs)]) if rows else [], Jagged()

    def join(leaves: Sequence[Any]) -> object:
        first = leaves[0]
        if sizes and id(first) not in not_rows and all(map(has_rows, leaves, sizes)):
            return concatenate(leaves, sizes, as_sequences)
        is_constant = isinstance(first, nn.Parameter) or id(first) in of_weights
        is_constant |= isinstance(first, str | None) and not may_branch
        return first if is_constant and are_equal(leaves) else Unreadable()

    def as_sequences(leaves: Sequence[Any]) -> object:
        are_alike = isinstance(leaves[0], Tensor) and len({each.shape[2:] for each in leaves}) == 1
        return jagged.of(leaves) if are_alike else Unreadable()

    # A list as long as every batch may as well be a figure for each class.
    output = combine(outputs, join, sizes if len(set(sizes)) > 1 else ())
    flattened_from = input_rows if sizes and input_rows and sizes[0] > input_rows else None
    return Concatenated(output, jagged if jagged.offsets else None, sum(sizes), flattened_from)
