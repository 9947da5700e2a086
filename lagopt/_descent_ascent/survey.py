"""One pass over the held-out rows before training: their groups, and whether they are enough."""

import hashlib
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass
from itertools import islice
from typing import Any

from torch import Tensor, nn

from .._batches import count_rows, tensors_in
from .._evaluation import Intervals, Outputs
from .._modes import modes_of, set_modes
from .._processes.serialisation import as_bytes, is_dense
from .._randomness import RandomStream
from .._rates import Pieces, Totals
from .._solver import ProblemSpec

_SAMPLED_ROWS, _FEWEST_DISTINCT = 20_000, 50


@dataclass(frozen=True)
class Rows:
    count: int
    totals: dict[str, Totals]


class Survey:
    """Of the test rows, only their number reaches training."""

    def __init__(self, spec: ProblemSpec, model: nn.Module) -> None:
        self._spec, self._model = spec, model
        self._rates = {name: each for name, each in spec.constraints.items() if isinstance(each, Pieces)}
        self._steering = self._test = Rows(0, {})
        if self._rates or spec.test is not None:
            data = spec.data if spec.validation is None else spec.validation
            self._steering = self._rows_of([None] if data is None else data, "validation")
        if spec.test is not None:
            self._test = self._rows_of(spec.test, "test")
            self._require_new_rows(spec.test)
        for name, rate in self._rates.items():
            rate.survey(self._steering.totals[name])

    @property
    def steering_rows_a_test_row(self) -> float | None:
        return self._steering.count / self._test.count if self._test.count else None

    def require_enough_rows(self) -> None:
        """Once the terms are prepared."""
        spec, steering, test = self._spec, self._steering, self._test
        for name, rate in self._rates.items():
            if test.count:
                rate.require_rows(test.totals[name], test.count, "test=", spec.confidence, exact=True)
            what = "data=" if spec.validation is None else "validation="
            confidence = None if test.count or spec.validation is None else spec.confidence
            rate.require_rows(steering.totals[name], steering.count, what, confidence, exact=False)

    def _rows_of(self, data: Iterable[Any], argument: str) -> Rows:
        outputs, modes = Outputs(self._model, data, self._spec.device), modes_of(self._model)
        found, count = Intervals({}, self._rates, None, self._spec.device), 0
        try:
            self._model.eval()
            with RandomStream(0, self._spec.device):
                for batch in outputs.batches():
                    count += count_rows(batch)
                    if self._rates:
                        found.add_rates(outputs.of(batch))
        finally:
            set_modes(modes)
        if not count:
            raise ValueError(
                f"{argument}= gave no batch. It must not be empty, and must start again on each pass."
            )
        return Rows(count, found.totals)

    def _require_new_rows(self, test: Iterable[Any]) -> None:
        """Rows may be equal by chance, but not nearly all of those that the test rows have only once."""
        seen: dict[bytes, bool] = {}
        for row in islice(self._hashed_rows(test), _SAMPLED_ROWS):
            seen[row] = row in seen
        single = {row for row, is_repeated in seen.items() if not is_repeated}
        are_varied = len(single) >= max(_FEWEST_DISTINCT, 0.9 * len(seen))
        for argument, other in (("validation", self._spec.validation), ("data", self._spec.data)):
            own = getattr(other, "own", other)
            if own is getattr(test, "own", test) or (
                are_varied
                and other is not None
                and isinstance(own, Sized)
                and len(single.intersection(self._hashed_rows(other))) > 0.95 * len(single)
            ):
                raise ValueError(
                    f"test= has the same rows as {argument}=, which steer training, so it could certify "
                    "nothing. Set other rows aside for it."
                )

    def _hashed_rows(self, data: Iterable[Any]) -> Iterator[bytes]:
        with RandomStream(0, self._spec.device):
            rows = [
                hashlib.blake2b(row, digest_size=8).digest()
                for batch in Outputs(self._model, data, self._spec.device).batches()
                for tensor in _inputs(batch)
                for row in as_bytes(tensor).cpu().view(len(tensor), -1).numpy()
            ]
        return iter(rows)


def _inputs(batch: object) -> list[Tensor]:
    """The largest tensor of rows, if there is one."""
    found = [each for each in tensors_in(batch) if is_dense(each) and each.dim() and each.numel()]
    return sorted(found, key=Tensor.numel)[-1:]
