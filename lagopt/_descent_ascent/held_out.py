"""One pass over the held-out rows before training: their groups, and whether they are enough."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from .._batches import count_rows, has_rows, longest, tensors_in
from .._buffers import sparing_buffers
from .._evaluation import Intervals, Outputs
from .._loaders import persistent_loaders, with_new_workers
from .._modes import modes_of, set_modes
from .._processes.serialisation import as_bytes, is_dense
from .._processes.shards import AllShards
from .._randomness import RandomStream
from .._rates import Pieces, Totals, require_rows
from .._solver import ProblemSpec
from .overlap import are_copies, overlap

_SAMPLED_ROWS, _SEARCHED_ROWS = 20_000, 500_000


@dataclass(frozen=True)
class Rows:
    count: int
    totals: dict[str, Totals]


class HeldOutRows:
    """Of the test rows, only their number reaches training."""

    def __init__(self, spec: ProblemSpec, model: nn.Module) -> None:
        self._spec, self._model = spec, model
        self._rates = {name: each for name, each in spec.constraints.items() if isinstance(each, Pieces)}
        self._validation = self._test = Rows(0, {})
        if self._rates or spec.test is not None:
            data = spec.data if spec.validation is None else spec.validation
            self._validation = self._rows_of([None] if data is None else data, "validation")
        if spec.test is not None:
            self._test = self._rows_of(spec.test, "test")
            self._require_new_rows(spec.test)
        for name, rate in self._rates.items():
            rate.set_groups(self._validation.totals[name])

    @property
    def validation_per_test_row(self) -> float | None:
        return self._validation.count / self._test.count if self._test.count else None

    def require_enough_rows(self) -> None:
        """Once the terms are prepared."""
        spec, validation, test = self._spec, self._validation, self._test
        for name, rate in self._rates.items():
            if test.count:
                require_rows(rate, test.totals[name], test.count, "test=", spec.confidence, exact=True)
            what = "data=" if spec.validation is None else "validation="
            confidence = None if test.count or spec.validation is None else spec.confidence
            require_rows(rate, validation.totals[name], validation.count, what, confidence, exact=False)

    def _rows_of(self, data: Iterable[Any], argument: str) -> Rows:
        try:
            return self._counted(Outputs(self._model, data, self._spec.device), argument)
        except RuntimeError as error:
            if "does not require grad" not in str(error):
                raise
        return self._counted(Outputs(self._model, data, self._spec.device, needs_grad=True), argument)

    def _counted(self, outputs: Outputs, argument: str) -> Rows:
        found, count = Intervals({}, self._rates, self._spec.confidence, self._spec.device), 0
        with self._leaving_no_trace(outputs.data):
            for batch in outputs.batches():
                count += count_rows(batch)
                if self._rates:
                    found.add_rates(outputs.of(batch), longest(batch))
        if not count:
            raise ValueError(
                f"{argument}= gave no batch. It must not be empty, and must start again on each pass."
            )
        return Rows(count, found.totals)

    def _require_new_rows(self, test: Iterable[Any]) -> None:
        spec, own = self._spec, _own(test)
        if getattr(getattr(own, "sampler", None), "replacement", False):
            raise ValueError(
                "test= draws its rows with replacement, so they would count many times. Give each once."
            )
        counts = Counter(self._hashed_rows(test, _SAMPLED_ROWS))
        culprits = []
        for argument, other in (("validation=", spec.validation), ("data=", spec.data)):
            others = Counter(self._hashed_rows(other, _SEARCHED_ROWS) if _has_length(_own(other)) else ())
            if _own(other) is own or are_copies(counts, others) or overlap(counts, others):
                culprits.append(argument)
        if culprits:
            raise ValueError(
                f"test= has some of the same rows as {' and '.join(culprits)}, which steer training, so it "
                "could certify nothing. Give it only rows that they do not have."
            )

    def _hashed_rows(self, data: Any, most: int) -> list[bytes]:
        found: list[bytes] = []
        with self._leaving_no_trace(data):
            for batch in Outputs(self._model, data, self._spec.device).batches():
                rows = count_rows(batch)
                tensors = [
                    it for it in tensors_in(batch) if is_dense(it) and has_rows(it, rows) and it.numel()
                ]
                if not tensors or len(found) >= most:
                    break
                table = torch.cat([as_bytes(each).cpu().view(rows, -1) for each in tensors], 1)
                found += [hashlib.blake2b(row, digest_size=8).digest() for row in table.numpy()]
        return found

    @contextmanager
    def _leaving_no_trace(self, data: object) -> Iterator[None]:
        modes = modes_of(self._model)
        try:
            self._model.eval()
            with (
                RandomStream(0, self._spec.device),
                sparing_buffers(self._model, always=True),
                with_new_workers(persistent_loaders(data)),
            ):
                yield
        finally:
            set_modes(modes)


def _own(data: object) -> object:
    return data.own if isinstance(data, AllShards) else data


def _has_length(data: Any) -> bool:
    """A stream may never end."""
    with suppress(TypeError):
        return len(data) > 0
    return False
