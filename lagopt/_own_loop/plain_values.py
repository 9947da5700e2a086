"""A constraint that is no rate and has no audit, on the outputs that a pass has kept."""

from contextlib import nullcontext

import torch
from torch import Tensor

from .._batches import SHAPE_ERRORS, has_rows, moved
from .._evaluation.intervals import too_few_rows
from .._evaluation.kept import Concatenated
from .._evaluation.reads import Reads
from .._evaluation.variables import unreadable_except
from .._layout import measure, require_shape
from .one_pass import GENERATOR, LEFT_BEHIND, OnePass, Share, refusal
from .rows import Origin, arrays_in, rows_of

_NOT_ROWS = (
    "it reads a part of the output that is not rows, such as a figure that forward has reduced, or a None or "
    "a text that forward may have chosen by its batch's values"
)
_UNSEEN = "it reads a part of the output that is not known to be rows"
_BY_POSITION = (
    "its value changes with the order of the batches, as when the first dimension is time, or is cut in two"
)
_RETURN_ROWS = (
    "If it is a mean, return Measurement(value, rows=...). Otherwise have the model return what the "
    "constraint needs with one entry for each row and the rows first, or give all rows as one batch."
)


@torch.no_grad()
def resample_one_batch(seen: OnePass, name: str, value: Tensor, share: Share) -> None:
    """The constraint may read only the output's rows, and what is known to come from the weights."""
    assert seen.layout is not None
    if not seen.intervals.needs_interval(name, value):
        return
    output = moved(seen.only_output, seen.layout.limit.device)
    arrays, rows = arrays_in(output), rows_of(output, share.origins)
    rows = min(rows, share.input_rows or rows)
    origins = dict(zip(map(id, arrays), share.origins or (), strict=False))

    def is_known(leaf: object) -> bool:
        origin = origins.get(id(leaf), Origin.ROWS)
        return origin is Origin.WEIGHTS or (origin is Origin.ROWS and rows > 1 and has_rows(leaf, rows))

    known = unreadable_except(output, is_known, [rows])
    if seen.works_without([*seen.written, *seen.stale], name, known) and (
        rows < 2 or seen.intervals.of_one_output(name, value, output, rows)
    ):
        return
    if rows == 1 and share.origins is not None:
        raise too_few_rows(name)
    raise ValueError(
        f"Constraint '{name}' reads more than the rows of its one batch, such as a reduced figure or "
        "flattened tokens, so they cannot be resampled for a confidence interval. "
        f"{GENERATOR + ' ' if share.origins is None else ''}Have the model return all that it needs "
        "with one entry for each row, or pass confidence=None to judge the value alone."
    )


def in_any_order(seen: OnePass, name: str, wholes: list[Concatenated | None], share: Share) -> Tensor:
    """A function of the rows has one value, whichever batch comes first, unless it is random."""
    value, rotated = (_on_all_rows(seen, name, each, share) for each in wholes)
    if not _are_close(value, rotated) and _are_close(value, _on_all_rows(seen, name, wholes[0], share)):
        raise refusal(name, _BY_POSITION, _RETURN_ROWS)
    return value


@torch.no_grad()
def _on_all_rows(seen: OnePass, name: str, whole: Concatenated | None, share: Share) -> Tensor:
    assert seen.layout is not None
    if not seen.works_without(seen.written, name, share.outputs[0]):
        raise refusal(name, LEFT_BEHIND, _RETURN_ROWS)
    if whole is None:
        raise refusal(name, "the outputs differ in their structure", _RETURN_ROWS)
    reads = Reads([whole.output, whole.jagged and whole.jagged.offsets])
    try:
        with whole.jagged or nullcontext():
            found = reads.call(lambda each: measure(name, seen.terms.constraints[name], each), whole.output)
        value = found.value
        require_shape(name, seen.layout.shapes[name], value)
    except SHAPE_ERRORS as error:
        if share.origins is None:
            raise refusal(name, _UNSEEN, f"{GENERATOR} {_RETURN_ROWS}") from error
        raise refusal(name, _NOT_ROWS, _RETURN_ROWS) from error
    reads.note(value)
    if not reads.has_no_tensor_newer_than(seen.first_reads[name]):
        raise refusal(name, LEFT_BEHIND, _RETURN_ROWS)
    with whole.jagged or nullcontext():
        return seen.value_of(name, found, whole.output)


def _are_close(one: Tensor, other: Tensor) -> bool:
    """Within the rounding of long sums."""
    return torch.allclose(one.float(), other.float(), rtol=1e-3, atol=1e-5, equal_nan=True)
