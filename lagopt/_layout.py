"""All of a problem's constraints as one flat vector, so that a step costs the same for one or thousands."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from ._gradients import is_sharded, unsharded
from ._inspection import TermInfo
from ._protocols import Constraint, Estimate, Measurement, Sense
from ._rates import Pieces, summary_of
from ._solution import ConstraintResult, JudgedOn, Kind, overshoot

_EQUALITY_TOLERANCE = 1e-3


def measure(name: str, constraint: Callable[[Any], Tensor | Measurement], output: object) -> Measurement:
    """Call a constraint, and give its answer one form."""
    measured = constraint(output)
    if not isinstance(measured, Measurement):
        measured = Measurement(measured)
    if not isinstance(measured.value, Tensor):
        raise ValueError(
            f"Constraint '{name}' returned a {type(measured.value).__name__}, not a tensor. "
            "Compute it with torch operations, and do not call .item() or .numpy() on it."
        )
    if is_sharded(measured.value) or is_sharded(measured.surrogate):
        # A figure of sharded weights holds only this rank's share until it is asked for in full.
        value, surrogate = (unsharded(each) for each in (measured.value, measured.surrogate))
        return measured._replace(value=value, surrogate=surrogate)
    return measured


def measure_all(constraints: Mapping[str, Constraint[Any]], output: object) -> list[Measurement]:
    return [measure(name, constraint, output) for name, constraint in constraints.items()]


def checked_objective(value: object) -> Tensor:
    """The objective's value as a 0-dimensional tensor."""
    if not isinstance(value, Tensor):
        raise ValueError(
            f"The objective returned a {type(value).__name__}, not a tensor. "
            "Compute it with torch operations, and do not call .item() or .numpy() on it."
        )
    if value.numel() != 1:
        raise ValueError(
            f"The objective has shape {tuple(value.shape)}, but must be one number. Take its sum or mean."
        )
    return value.reshape(()) if value.dim() else value


def or_else(given: Tensor, default: Tensor | float) -> Tensor:
    """`given`, with `default` where it is NaN."""
    return torch.where(given.isnan(), default, given)


def require_shape(name: str, shape: torch.Size, value: Tensor) -> None:
    if value.shape != shape:
        raise ValueError(
            f"Constraint '{name}' had shape {tuple(shape)} and now has {tuple(value.shape)}. "
            "Each entry has its own multiplier, so the shape may not depend on the batch. "
            "Reduce it over the rows, as with .mean() or .max()."
        )


class Chance(NamedTuple):
    """The intervals: each entry's lower and upper end less its value, as two flat rows."""

    offsets: Tensor
    confidence: float


class Layout:
    """Where each constraint lies in the flat vector, and what it must keep to.

    A violation is `sign * (value - limit)`: at most 0 when an inequality holds, and 0 when an equality does.
    Entries with an infinite limit are `off`; their `limit` here is 0, so that arithmetic stays finite.
    `means` names the constraints that stated their rows on the first output, and `rates` those that are in
    pieces. An entry's `opposite` is the piece that limits the same gap from the other side, or else itself.
    """

    def __init__(self, infos: Mapping[str, TermInfo], first: Sequence[Measurement], like: Tensor) -> None:
        constraints = {name: cast("Constraint[Any]", info.term) for name, info in infos.items()}
        self.constraints = constraints
        self.shapes = {name: found.value.shape for name, found in zip(constraints, first, strict=True)}
        self.means = {name for name, found in zip(constraints, first, strict=True) if found.rows is not None}
        self._like = like.detach().new_zeros(0)
        self.slices: dict[str, slice] = {}
        self.size = 0
        for name, found in zip(constraints, first, strict=True):
            _check_shapes(name, constraints[name], found)
            self.slices[name] = slice(self.size, self.size + found.value.numel())
            self.size += found.value.numel()

        terms = constraints.values()
        self.sign = self.spread([-1.0 if term.sense is Sense.AT_LEAST else 1.0 for term in terms])
        self.equality = self.entries_of(term.sense is Sense.EQUAL for term in terms)
        limit = self.spread([term.limit for term in terms])
        self.off = limit.isinf()
        self.limit = limit.masked_fill(self.off, 0.0)
        hints = [info.hints for info in infos.values()]
        # NaN where a constraint does not say.
        self.tolerance = self.spread([each.tolerance for each in hints])
        self.ideal = self.spread([each.ideal for each in hints])
        self.headroom = self.spread([each.headroom for each in hints])
        self.rates = {name: each for name, each in constraints.items() if isinstance(each, Pieces)}
        self.opposite = torch.arange(self.size, device=like.device)
        for name, rate in self.rates.items():
            where = self.slices[name]
            self.opposite[where] = rate.opposite(where.stop - where.start).to(like.device) + where.start

    def spread(self, settings: Sequence[float | Tensor | None]) -> Tensor:
        """The flat vector of one number or tensor for each constraint, with NaN for None."""
        like = self._like
        numbers = (torch.nan if setting is None else setting for setting in settings)
        return self.flatten(
            [
                torch.as_tensor(setting, dtype=like.dtype, device=like.device).detach().expand(shape)
                for setting, shape in zip(numbers, self.shapes.values(), strict=True)
            ]
        )

    def entries_of(self, chosen: Iterable[bool]) -> Tensor:
        """A flat mask, from one truth value for each constraint."""
        return self.spread([float(each) for each in chosen]).bool()

    def flatten(self, values: Sequence[Tensor]) -> Tensor:
        """Join one value for each constraint, keeping their gradients."""
        for (name, shape), value in zip(self.shapes.items(), values, strict=True):
            require_shape(name, shape, value)
        if not values:
            return self._like
        if not any(self.shapes.values()):
            return torch.stack(list(values)).to(self._like.dtype)
        return torch.cat([value.reshape(-1) for value in values]).to(self._like.dtype)

    def with_entries(self, flat: Tensor, entries: Mapping[str, Any]) -> Tensor:
        """A copy of `flat`, with these numbers or tensors for the named constraints."""
        flat = flat.clone()
        for name, given in entries.items():
            flat[self.slices[name]] = (
                torch.as_tensor(given, dtype=flat.dtype).detach().reshape(-1).to(flat.device)
            )
        return flat

    def differentiated(self, measured: Sequence[Measurement]) -> dict[str, Tensor]:
        """By name, the value or surrogate of each constraint that has rows here and is not switched off."""
        found = {}
        for (name, where), each in zip(self.slices.items(), measured, strict=True):
            has_rows = each.rows is None or bool(torch.as_tensor(each.rows).any())
            if has_rows and not each.value.isnan().all() and not self.off[where].all():
                found[name] = each.value if each.surrogate is None else each.surrogate
        return found

    def usual_tolerance(self) -> Tensor:
        """Unless stated: none for an inequality, and for an equality 0.1% of its limit, or 0.001 at 0."""
        scale = torch.where(self.limit == 0, 1.0, self.limit.abs())
        return or_else(self.tolerance, _EQUALITY_TOLERANCE * scale * self.equality)

    def violation(self, values: Tensor) -> Tensor:
        return self.sign * (values - self.limit)

    def excess(self, values: Tensor) -> Tensor:
        """How far each entry is outside its limit: 0 where it holds, and infinite where it is not finite."""
        violation = self.violation(values)
        excess = torch.where(self.equality, violation.abs(), violation.relu())
        return excess.masked_fill(~values.isfinite(), torch.inf).masked_fill(self.off, 0.0)

    def worse(self, one: Tensor, other: Tensor) -> Tensor:
        """Entry by entry, the value that is worse for the limit. NaN is worst."""
        ours, theirs = (overshoot(self.violation(values), self.equality) for values in (one, other))
        return torch.where(theirs > ours, other, one)

    def offsets_of(self, values: Tensor, intervals: Mapping[str, Estimate]) -> Tensor:
        """Each interval's lower and upper end less its value, as two flat rows. With no interval, 0."""
        ends = (
            self.with_entries(values, {name: each[end] for name, each in intervals.items()}) for end in (1, 2)
        )
        return torch.stack([(end - values).masked_fill(~values.isfinite(), 0.0) for end in ends])

    def bounds(self, values: Tensor, offsets: Tensor) -> Tensor:
        """Each interval's worse end. An equality with no stated tolerance keeps its bare value."""
        low, high = values + offsets
        return torch.where(self.equality & self.tolerance.isnan(), values, self.worse(low, high))

    def named(self, marked: Tensor) -> str:
        """The constraints that have a marked entry, quoted for a message."""
        return ", ".join(f"'{name}'" for name, where in self.slices.items() if marked[where].any())

    def history_row(
        self, values: Tensor, multipliers: Tensor, unknown: Tensor | None = None
    ) -> dict[str, float]:
        """Each constraint's worst entry, apart from the `unknown` ones, and its largest multiplier."""
        ignored = self.off if unknown is None else self.off | unknown
        # One copy to the host, where NumPy is far quicker on short vectors. Its argmax takes NaN as largest.
        columns = torch.stack([values, multipliers, self.violation(values)]).detach().cpu().double().numpy()
        (value, multiplier, violation), skipped = columns, ignored.cpu().numpy()
        badness = np.where(skipped, -np.inf, np.where(self.equality.cpu().numpy(), abs(violation), violation))
        row, sizes = {}, np.where(skipped, -1.0, abs(multiplier))
        for name, where in self.slices.items():
            row[name] = float(value[where][badness[where].argmax()])
            row[f"{name}_multiplier"] = float(multiplier[where][sizes[where].argmax()])
        return row

    def results(
        self,
        values: Tensor,
        multipliers: Tensor,
        tolerance: Tensor,
        estimates: Mapping[str, Estimate],
        judged_on: JudgedOn | None = None,
        chance: Chance | None = None,
    ) -> dict[str, ConstraintResult]:
        """The one place where "met" is decided. `values` has the worse ends of the audits' `estimates`."""
        offsets = values.new_zeros(2, self.size) if chance is None else chance.offsets
        bounds = self.bounds(values, offsets)
        holds, results = self.excess(bounds) <= tolerance, {}
        for name, constraint in self.constraints.items():
            where, estimate, confidence = self.slices[name], estimates.get(name), None
            kind: Kind = "measured" if estimate is None else "audited"
            if chance is not None and offsets[:, where].any():
                ends = (self._shaped(name, each) for each in (values, *(values + offsets)))
                estimate, confidence = Estimate(next(ends), next(ends), next(ends)), chance.confidence
                is_bounded = constraint.sense is not Sense.EQUAL or not self.tolerance[where].isnan().any()
                kind = "certified" if name in self.rates and judged_on == "test" and is_bounded else kind
            result = ConstraintResult(
                name=name,
                value=self._shaped(name, bounds if kind == "certified" else values),
                sense=constraint.sense,
                limit=constraint.limit,
                multiplier=self._shaped(name, multipliers),
                met=bool(holds[where].all()) and self._has_logits(name),
                tolerance=self._shaped(name, tolerance),
                estimate=estimate,
                judged_on=judged_on,
                bound=self._shaped(name, bounds),
                kind=kind,
                confidence=confidence,
            )
            results[name] = summary_of(self.rates[name], result) if name in self.rates else result
        return results

    def _has_logits(self, name: str) -> bool:
        """False, with a warning, for a rate whose scores look like probabilities."""
        if name not in self.rates or not self.rates[name].has_probabilities:
            return True
        warnings.warn(
            f"'{name}' does not count as met: every score is between 0 and 1, as probabilities are, "
            "and the classifier says yes where score > 0. Give logits, or subtract your threshold.",
            stacklevel=2,
        )
        return False

    def _shaped(self, name: str, flat: Tensor) -> float | Tensor:
        part = flat[self.slices[name]].detach().reshape(self.shapes[name])
        return part.clone() if part.dim() else float(part)


def _check_shapes(name: str, constraint: Constraint[Any], found: Measurement) -> None:
    shape, limit_shape = tuple(found.value.shape), tuple(torch.as_tensor(constraint.limit).shape)
    if found.value.numel() == 0:
        raise ValueError(f"Constraint '{name}' returned an empty tensor. Leave it out, or give it entries.")
    fits = len(limit_shape) <= len(shape) and all(
        size in (1, wanted) for size, wanted in zip(reversed(limit_shape), reversed(shape), strict=False)
    )
    if not fits:
        raise ValueError(
            f"Constraint '{name}' has a value of shape {shape} and a limit of shape {limit_shape}. "
            "Give one limit, or one for each entry."
        )
    if found.surrogate is not None and tuple(found.surrogate.shape) != shape:
        raise ValueError(
            f"Constraint '{name}' has a value of shape {shape} and a surrogate of shape "
            f"{tuple(found.surrogate.shape)}. They must be the same."
        )
