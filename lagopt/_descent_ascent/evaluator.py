"""The terms' values, and their audits, for the model as it now stands."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._evaluation import Outputs, on_all_rows
from .._inspection import inspect_term
from .._layout import Layout
from .._loaders import apart_from_training
from .._processes import AllShards
from .._protocols import Estimate
from .._randomness import RandomStream
from .._solution import JudgedOn, on_cpu
from .._solver import ProblemSpec
from .players import Players


class Check(NamedTuple):
    """An iterate's standing. Until it is `judged`, `values` lacks the audits and proves nothing.

    `each_batch` names the constraints whose value is that of their worst batch.
    """

    step: int
    objective: float
    values: Tensor
    multipliers: Tensor
    judged: bool
    estimates: dict[str, tuple[Any, ...]]
    each_batch: tuple[str, ...] = ()


class Evaluator:
    """Runs the frozen model on the validation data or, if there is none, on the training data.

    Under the caller's autocast it does so with and without, and the worse value counts: the model may be used
    either way.
    """

    def __init__(self, spec: ProblemSpec, layout: Layout, players: Players) -> None:
        self._spec, self._layout, self._players = spec, layout, players
        data = [None] if spec.data is None else spec.data
        held_out = data if spec.validation is None else spec.validation
        self._training, self._validation = (
            Outputs(players.model, _for_judging(each, data), spec.device) for each in (data, held_out)
        )
        self.judged_on: JudgedOn | None = "training" if held_out is data else "validation"
        if spec.data is None:
            self.judged_on = None
        # The draws are the same at every check, so that two checks differ by the model alone.
        self.seed = int(torch.randint(2**62, ()))
        audits = {name: inspect_term(each).audit for name, each in spec.constraints.items()}
        self._audits = {name: audit for name, audit in audits.items() if audit is not None}
        self.audited = layout.spread([float(name in self._audits) for name in layout.slices]).bool()
        self._needs_autocast = False

    @property
    def needs_grad(self) -> bool:
        """Whether the model or a term takes derivatives of its own. It is known after the first check."""
        return self._validation.needs_grad

    def check(self, step: int, multipliers: Tensor) -> Check:
        """Every process judges all rows, and rank 0's values count."""
        communicator = self._spec.communicator
        with self._players.evaluating(), communicator.working():
            self._players.agree()
            found = self._in_each_precision()
            if step == 0:
                communicator.require_same_values(*found[:2])
            objective, values, each_batch = communicator.first("a check", found)
        return Check(step, objective, values, multipliers.clone(), not self._audits, {}, each_batch)

    def audit(self, check: Check) -> tuple[Check, Tensor]:
        """Audit the present iterate. Also returns how far each verdict lies from its estimate."""
        estimates = {
            name: self._spec.communicator.first("an audit", self._audit(name)) for name in self._audits
        }
        middle, low, high = (self._with_audits(check.values, estimates, part) for part in range(3))
        values = self._layout.worse(low, high)
        plain = {name: tuple(found) for name, found in estimates.items()}
        half_width = (values - middle).abs().where(self.audited, 0.0)
        return check._replace(values=values, judged=True, estimates=plain), half_width

    def _with_audits(self, values: Tensor, estimates: dict[str, Estimate], part: int) -> Tensor:
        values = values.clone()
        for name, found in estimates.items():
            entries = torch.as_tensor(found[part], dtype=values.dtype).detach().to(values.device)
            values[self._layout.slices[name]] = entries.reshape(-1)
        return values

    def _audit(self, name: str) -> Estimate:
        found = []
        for precision in self._precisions():
            with self._players.evaluating(), precision, RandomStream(self.seed + 1, self._spec.device):
                found.append(self._audits[name](self._validation, self._training))
        if len(found) == 1:
            return found[0]
        lows, highs = (torch.stack([on_cpu(each[part]) for each in found]) for part in (1, 2))  # type: ignore[arg-type]
        return found[-1]._replace(low=lows.amin(0), high=highs.amax(0))

    def _precisions(self) -> Iterator[AbstractContextManager[object]]:
        yield nullcontext()
        kind = self._spec.device.type
        if torch.is_autocast_enabled(kind) and not self._needs_autocast:
            yield torch.autocast(kind, enabled=False)

    def _in_each_precision(self) -> tuple[float, Tensor, tuple[str, ...]]:
        objective, values, each_batch = self._with_grad_if_needed()
        for full_precision in list(self._precisions())[1:]:
            try:
                with full_precision:
                    exact = self._on_all_rows()[1]
            except RuntimeError:
                self._needs_autocast = True  # Its weights or inputs are of mixed types.
            else:
                # Half precision is too coarse to hit an equality.
                values = torch.where(self._layout.equality, exact, self._layout.worse(values, exact))
        return objective, values, each_batch

    def _with_grad_if_needed(self) -> tuple[float, Tensor, tuple[str, ...]]:
        """Recording the graph costs much memory, so it is done only once torch has missed it."""
        try:
            return self._on_all_rows()
        except RuntimeError as error:
            if self.needs_grad or "does not require grad" not in str(error):
                raise
        self._training = replace(self._training, needs_grad=True)
        self._validation = replace(self._validation, needs_grad=True)
        return self._on_all_rows()

    def _on_all_rows(self) -> tuple[float, Tensor, tuple[str, ...]]:
        spec, layout = self._spec, self._layout
        with RandomStream(self.seed, spec.device):
            objective, found = on_all_rows(spec.constraints, self._validation, spec.objective)
        low, high = (layout.flatten([each[part] for each in found.values()]) for part in range(2))  # type: ignore[misc]
        return objective, layout.worse(low, high), tuple(name for name in found if found[name].each_batch)


def _for_judging(batches: Any, training: object) -> Any:
    return apart_from_training(batches.unjoined() if isinstance(batches, AllShards) else batches, training)
