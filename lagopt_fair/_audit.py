"""The stand-alone audit of a representation, whoever made it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch

from lagopt import Estimate, RandomStream, Sense
from lagopt.text import format_table
from lagopt.threads import one_thread

from ._evidence.information import audit_information
from ._evidence.sample import Sample
from ._evidence.separation import Guesses, gap_reached, guess_groups, ratio_reached
from ._features.groups import Groups
from ._features.label import Label
from ._features.task import no_label
from ._options import Option, OptionError
from ._problem.split import FEWEST_PERSONS
from ._problem.terms import constraints_of
from ._progress import bar
from ._table.alignment import aligned
from ._table.frame import as_frame
from ._table.ids import normalise_ids
from ._table.roles import label_column, sensitive_columns
from ._terms.gap import Gap, ParityRatio, refuse_continuous
from ._terms.leakage import Leakage

Outcome = Literal["exceeded", "undecided", "no excess found"]

_ALWAYS = ("leakage", "parity_gap", "parity_ratio")
_WITH_LABEL = ("odds_leakage", "odds_gap", "opportunity_leakage", "opportunity_gap")
_LINEAR_RANGE = 10.0


@dataclass(frozen=True)
class Finding:
    """What the audit's classifiers reached. The truth may be worse, even than the interval's worse end.

    Attributes:
        interval: For chance in the rows alone. Each end holds with the audit's one-sided confidence.
        outcome: Whether the interval lies outside the limit, across it or inside it. A ratio's limit is a
            floor, and is "exceeded" by an interval under it. None with no limit.
    """

    value: float
    interval: tuple[float, float]
    unit: Literal["nats", "share", "ratio"]
    limit: float | None = None
    outcome: Outcome | None = None
    kind: Literal["audited"] = "audited"


@dataclass(frozen=True)
class Audit:
    """The findings by name, the rows of each group, and the label's positive class."""

    findings: Mapping[str, Finding]
    groups: Mapping[str, int]
    positive: str | None
    confidence: float

    @property
    def failed(self) -> list[str]:
        """The limits that are exceeded, or that these rows leave undecided."""
        return [name for name, each in self.findings.items() if each.outcome in ("exceeded", "undecided")]

    def __str__(self) -> str:
        rows = [("audited", "found", "interval", "unit", "limit", "outcome")]
        for name, each in self.findings.items():
            found = "too few rows" if math.isnan(each.value) else f"{each.value:.4f}"
            limit = "-" if each.limit is None else f"{each.limit:g}"
            interval = "{:.4f} to {:.4f}".format(*each.interval)
            rows.append((name, found, interval, each.unit, limit, each.outcome or "-"))
        table = format_table(rows)
        positive = "" if self.positive is None else f" The positive class is {self.positive!r}."
        undecided = any(each.outcome == "undecided" for each in self.findings.values())
        has_ratio = any(each.unit == "ratio" for each in self.findings.values())
        return (
            f"{table}\n\n{sum(self.groups.values()):,} rows in {len(self.groups)} groups.{positive} Each end "
            f"of an interval holds with {self.confidence * 100:g}% confidence.\n"
            "These are lower bounds: a better classifier may find more"
            + (", or a lower ratio" if has_ratio else "")
            + ". Nothing here is certified."
            + (
                "\nUndecided: these rows are too few to tell on which side of its limit a figure lies."
                * undecided
            )
        )


@one_thread()
def audit(
    z: Any,
    sensitive_features: Any,
    y: Any = None,
    *,
    ids: Any = None,
    limits: Mapping[str, float] | None = None,
    confidence: float = 0.95,
    cuts: Mapping[str, Sequence[float]] | None = None,
    continuous: str | None = None,
    keep_missing: bool = False,
    positive: object = None,
    progress: bool | None = None,
    random_state: int = 0,
) -> Audit:
    """Find what fresh classifiers can tell of the groups from z.

    Rows are paired by position, or by label where a pandas index is that of z in another order.

    Args:
        z: A table or an array of finite numbers.
        sensitive_features: One or more columns. Several mean their intersections.
        y: A label, which adds the odds and opportunity figures.
        ids: Whose row each is. Without them, a person's other rows can give a row away.
        limits: Gaps, ratios and leakages to check, named as for `FairEncoder`, as are the other arguments.

    Raises:
        ValueError: For bad input, before any classifier is trained.
    """
    sensitive_features, y, ids = aligned("z", z, sensitive_features=sensitive_features, y=y, ids=ids)
    numbers = _standardised(z)
    if ids is not None and len(ids) != len(numbers):
        raise ValueError(f"There are {len(ids):,} ids for {len(numbers):,} rows of z. Give one for each row.")
    sensitive = sensitive_columns(numbers, None, sensitive_features)
    groups = Groups.learn(sensitive, cuts, keep_missing, continuous)
    group, lean = groups.encode(sensitive), groups.lean(sensitive)
    label, classes = None, np.zeros_like(group)
    if y is not None:
        labels = label_column(numbers, y)
        label = Label.learn(labels, positive)
        classes = label.encode(labels)
    person = np.arange(len(group)) if ids is None else pd.factorize(normalise_ids(pd.Series(ids)))[0]
    if person.max() + 1 < FEWEST_PERSONS:
        raise ValueError(f"An audit needs {FEWEST_PERSONS} or more persons, and got {person.max() + 1}.")

    terms = _terms(limits or {}, confidence, groups, has_label=label is not None)
    projections = [groups.project(term.of or groups.columns) for term in terms]
    mean = torch.tensor(numbers.to_numpy(), dtype=torch.float32).contiguous()
    findings = {}
    guesses: dict[object, Guesses | None] = {}  # A gap and a ratio of the same groups share a probe.
    for term, (compared, group_of) in zip(
        bar(terms, "auditing", "figure", progress), projections, strict=True
    ):
        stratum = classes if term.given == "label" else np.zeros_like(classes)
        places = [group_of[group], stratum, person, *([] if compared.continuous is None else [lean])]
        rows = Sample(mean, torch.zeros_like(mean), *map(torch.tensor, places))
        if label is not None and term.given == "positive":
            rows = rows[torch.from_numpy(classes == label.positive)]
        with RandomStream(random_state, mean.device):
            if isinstance(term, Gap) and (key := (tuple(term.of), term.given)) not in guesses:
                guesses[key] = guess_groups(rows)
        with RandomStream(random_state, mean.device):
            if isinstance(term, Gap):
                measure = ratio_reached if isinstance(term, ParityRatio) else gap_reached
                found = measure(guesses[key], term.confidence)
            else:
                found = audit_information(rows, None, term.confidence)
        findings[term.name] = _finding(term, found)
    sizes = dict(zip(groups.names, np.bincount(group, minlength=len(groups)).tolist(), strict=True))
    return Audit(findings, sizes, None if label is None else label.classes[label.positive], confidence)


def _terms(
    limits: Mapping[str, float], confidence: float, groups: Groups, has_label: bool
) -> list[Leakage | Gap]:
    """The stated limits, then with no limit the usual figures that they leave out."""
    terms = []
    for name, term in zip(limits, constraints_of(limits, confidence), strict=True):
        if not isinstance(term, Leakage | Gap):
            raise ValueError(f"'{name}' cannot be audited. Choose from {', '.join(_ALWAYS + _WITH_LABEL)}.")
        if term.needs_label and not has_label:
            raise no_label(name)
        if isinstance(term, Gap):
            refuse_continuous(term, groups)
        terms.append(term)
    stated = {term.registered_as for term in terms if not term.of}
    names = [name for name in _ALWAYS + _WITH_LABEL * has_label if name not in stated]
    others = {name: -math.inf if name == ParityRatio.registered_as else math.inf for name in names}
    usual = (Leakage,) if groups.continuous else (Leakage, Gap)
    return [*terms, *(term for term in constraints_of(others, confidence) if isinstance(term, usual))]


def _finding(term: Leakage | Gap, found: Estimate) -> Finding:
    value, low, high = map(float, found[:3])
    unit: Literal["nats", "share", "ratio"] = "ratio" if isinstance(term, ParityRatio) else term.unit
    sign = -1 if term.sense is Sense.AT_LEAST else 1
    if sign * term.limit == math.inf:
        return Finding(value, (low, high), unit)
    excess = [sign * (end - term.limit) for end in (low, high)]
    is_outside, is_inside = all(each > 0 for each in excess), all(each <= 0 for each in excess)
    outcome: Outcome = "exceeded" if is_outside else "no excess found" if is_inside else "undecided"
    return Finding(value, (low, high), unit, term.limit, outcome)


def _standardised(z: Any) -> pd.DataFrame:
    """z on a scale where neither an offset nor an outlier can hide the rest from a float32 probe."""
    z = z.detach().cpu().numpy() if isinstance(z, torch.Tensor) else z
    frame = as_frame(np.asarray(z)[:, None] if np.ndim(z) == 1 else z)
    values = np.column_stack([_finite_numbers(frame[name]) for name in frame.columns])
    values = values / np.abs(values).max(0).clip(min=1e-300)
    low, middle, high = np.quantile(values, [0.05, 0.5, 0.95], axis=0)
    spread = np.where(high > low, (high - low) / 3, values.std(0))
    scores = (values - middle) / spread.clip(min=1e-300)
    linear = scores.clip(-_LINEAR_RANGE, _LINEAR_RANGE)
    return pd.DataFrame(linear + np.arcsinh(scores - linear))


def _finite_numbers(column: "pd.Series[Any]") -> "np.ndarray[Any, Any]":
    numbers = np.full(len(column), np.nan)
    if column.dtype.kind not in "cmM":
        numbers = pd.to_numeric(column, errors="coerce").to_numpy(dtype=np.float64, na_value=np.nan)
    if len(bad := np.flatnonzero(~np.isfinite(numbers))):
        raise OptionError(
            f"z must hold finite numbers, but its column {column.name!r} does not in {len(bad):,} rows, "
            f"first '{column.iloc[bad[0]]}' in row {bad[0] + 1:,}. Correct it, or leave out a column that "
            "is not part of z with ",
            Option("drop_from_z"),
            ".",
        )
    return numbers
