"""All of a problem's `for_each_row` constraints, as the solver and a `Lagrangian` use them."""

from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from .._checkpoint import CheckpointMismatch
from .._inspection import inspect_term
from .._layout import Layout
from .._protocols import Constraint, Measurement, Objective
from .._solution import ConstraintResult
from .constraint import EachRow
from .values import RowValues
from .worst_row import WorstRow


def with_stand_ins(constraints: Mapping[str, Constraint[Any]]) -> dict[str, Constraint[Any]]:
    """A new `WorstRow` takes the place of each `for_each_row` constraint."""
    return {name: WorstRow(name, it) if isinstance(it, EachRow) else it for name, it in constraints.items()}


class RowLimits:
    """Finds the stand-ins among some constraints. With none, it does nothing."""

    def __init__(self, constraints: Mapping[str, Constraint[Any]]) -> None:
        self._constraints = constraints
        self.terms = {name: each for name, each in constraints.items() if isinstance(each, WorstRow)}

    def forget(self) -> None:
        """The calls so far make no step."""
        for term in self.terms.values():
            term.noted = []

    @torch.no_grad()
    def step(self, agree: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]) -> None:
        """Update the rows of those calls. `agree` gives the index and violations that all processes use."""
        for term in self.terms.values():
            index, violation = agree(*map(torch.cat, zip(*term.noted, strict=True)))
            if len(index):
                term.weights.update(index, violation)
        self.forget()

    def marked(self, layout: Layout) -> Tensor:
        """The stand-ins' entries. They bring their own margin, and need none for chance or for new rows."""
        return layout.entries_of(name in self.terms for name in layout.slices)

    def new_pass(self) -> dict[str, RowValues]:
        return {name: RowValues(name, term.each) for name, term in self.terms.items()}

    def values_on(self, outputs: Iterable[Any], objective: Objective[Any]) -> dict[str, Tensor]:
        """Each row's value. It is an error if a row never comes.

        The terms that come first in a step are called here too, since one may leave something for the next.
        """
        if not (found := self.new_pass()):
            return {}
        terms: list[Callable[[Any], object]] = [objective, *{**self._constraints, **found}.values()]
        while not isinstance(terms[-1], RowValues):
            terms.pop()
        for output in outputs:
            for term in terms:
                term(output)
        values = {name: each.of_all_rows() for name, each in found.items()}
        for each in found.values():
            if message := each.missing():
                raise ValueError(message)
        return values

    def worst(self, layout: Layout, values: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The stand-ins' values, from those of all rows."""
        return {name: self.terms[name].worst(each.to(layout.limit)) for name, each in values.items()}

    def results(
        self, layout: Layout, multipliers: Tensor, *passes: Mapping[str, Tensor]
    ) -> dict[str, ConstraintResult]:
        """With an entry for each row, which has its worst value of all `passes`."""
        results: dict[str, ConstraintResult] = {}
        like = layout.limit
        for name, term in self.terms.items():
            values = [each[name].to(like) for each in passes]
            rows = Layout({name: inspect_term(term.each)}, [Measurement(values[0])], like)
            own = multipliers[layout.slices[name]] * term.weights.values.to(like) / term.each.rows
            results |= rows.results(reduce(rows.worse, values), own, rows.usual_tolerance(), {}, "training")
        return results

    def move_to(self, like: Tensor) -> None:
        for term in self.terms.values():
            term.move_to(like)

    def tensors(self) -> list[Tensor]:
        return [each for term in self.terms.values() for each in term.weights.state().values()]

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{name}.{key}": each.clone()
            for name, term in self.terms.items()
            for key, each in term.weights.state().items()
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        shapes = {key: each.shape for key, each in state.items()}
        if shapes != {key: each.shape for key, each in self.state_dict().items()}:
            raise CheckpointMismatch("the constraints for each row, or their rows")
        for name, term in self.terms.items():
            saved = {key: state[f"{name}.{key}"] for key in term.weights.state()}
            term.move_to(saved["values"].new_zeros(0, device=term.weights.values.device))
            term.weights.load(saved, term.weights.values)
        self.forget()
