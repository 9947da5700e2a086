"""`for_each_row` in a loop: all ranks update all rows of a step, and `judge` reads the training outputs."""

import copy
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

import torch
from torch import Tensor

from .._batches import map_tensors
from .._each_row import RowLimits
from .._inspection import inspect_term
from .._layout import Layout
from .._processes import Communicator, GlobalBatch
from .._protocols import Measurement
from .judging import Judge
from .terms import Terms


def of_all_ranks(
    ranks: Communicator, usable: Tensor, index: Tensor, violation: Tensor
) -> tuple[Tensor, Tensor]:
    """The rows of a step, which all sit out unless it is `usable`."""
    own = (index, torch.where(usable, violation, torch.nan))
    joined = own if ranks.count == 1 else GlobalBatch(ranks, own, len(index), [True, True]).joined()
    return cast("tuple[Tensor, Tensor]", joined)


def values_of_rows(
    terms: Terms,
    training: Iterable[Any] | None,
    ranks: Communicator,
    make_judge: Callable[..., Judge],
    start: Callable[[Any], Layout],
) -> tuple[dict[str, Tensor], Iterable[Any] | None]:
    """Each row's value on all ranks, and the training outputs again if an audit needs them."""
    found = RowLimits(terms.constraints).new_pass()
    if not found:
        return {}, training
    if training is None:
        raise ValueError(
            f"Constraint '{next(iter(found))}' is judged on all training rows. Give their outputs: "
            "judge(outputs, training=(model(batch) for batch in batches))."
        )
    kept: list[Any] = []

    def keeping(outputs: Iterable[Any]) -> Iterator[Any]:
        for output in outputs:
            if any(info.audit for info in terms.infos.values()):
                kept.append(map_tensors(output, torch.clone))
            yield output

    # The same checks as on held-out outputs, such as for dropout or an activation that was left behind.
    recording = copy.copy(terms)
    recording.constraints = found
    recording.infos = {name: inspect_term(each) for name, each in found.items()}

    def begin(output: object) -> Layout:
        like = start(output).limit
        recording.opposed = terms.opposed  # They may have been made only now.
        return Layout(recording.infos, [Measurement(like.new_zeros(()))] * len(found), like)

    # Its values are 0, unless the judge finds that the model has diverged.
    has_diverged = bool(
        make_judge(recording, confidence=None).judge(keeping(training), None, begin).values.isnan().any()
    )
    values = {}
    for name, each in found.items():
        each.found = [batch for theirs in ranks.every("judge's rows", each.found) for batch in theirs]
        values[name] = each.of_all_rows() * (torch.nan if has_diverged else 1.0)
        if message := each.missing():
            warnings.warn(message, stacklevel=3)
    return values, kept
