"""The limits as comparisons of groups, and what becomes of groups that are too small to certify."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._evidence.comparison import Comparison
from ..._evidence.histograms import Array
from ..._options import Option, OptionError
from ..._problem.spec import ProblemSpec
from ..._terms.adversary import GroupLimit
from ..._terms.gap import Gap, ParityRatio

# The share of the rows in the upper of two levels. A gap is the easier to certify the fewer they are.
_LEAST_USEFUL_SHARE, _USUAL_SHARE = 0.1, 0.3
_MOST_NAMED = 8


class Compared(NamedTuple):
    """A limit, with the same over all its groups, and the names of those.

    Attributes:
        small: The groups of `whole` that `certified` pools or leaves out.
    """

    certified: Comparison
    whole: Comparison
    names: Sequence[str]
    small: Sequence[int]


def compared(spec: ProblemSpec, sealed: Array, *, refuses: bool = True) -> list[Compared]:
    """`sealed` is the sealed rows to expect, groups by classes. All obstacles are raised at once."""
    found, obstacles = [], []
    for term in spec.terms.limits:
        assert isinstance(term, GroupLimit)
        whole, names = _comparison(term, spec, sealed.shape[1])
        choices = _choices(whole, sealed, spec.config.small_groups)
        usable = next((each for each in choices if whole.allows(workable(each[0], sealed))), None)
        found.append(
            Compared(usable[0], whole, names, usable[1]) if usable else Compared(whole, whole, names, [])
        )
        easiest = 0.5 if whole.measure == "ratio" else _LEAST_USEFUL_SHARE
        if not usable and not whole.allows(_floor(whole, sealed, easiest)):
            obstacles.append(_obstacle(whole, names, sealed, spec))
            if len(columns := term.of or spec.task.groups.columns) > 1:
                narrowed = ", ".join(f"'{term.registered_as}:{each}'" for each in columns)
                obstacles.append(
                    f"Its groups are combinations. To compare by each column alone, limit {narrowed}."
                )
    if obstacles and refuses:
        text = " ".join(obstacles)
        if spec.config.small_groups != "refuse" or len(spec.task.groups) == 2:
            raise ValueError(f"{text} Loosen a limit, or give more rows.")
        raise OptionError(
            f"{text} Loosen a limit, or give more rows. Or, if some groups are large enough, pool the small "
            "ones with ",
            Option("small_groups", "pool"),
            ", or certify the large ones and have the rest measured with ",
            Option("small_groups", "measure"),
            ".",
        )
    return found


def workable(limit: Comparison, sealed: Array, rarest: float = 0.5) -> float:
    """About the tightest limit at which these rows can certify a useful z, rounded to the safe side.

    A ratio is easiest at equal levels, but a classifier's `rarest` decision has a share of its own.
    """
    share = rarest if limit.measure == "ratio" else _USUAL_SHARE
    floor = _floor(limit, sealed, share, spread=0.7 * math.log(limit.shape[1]) ** 0.5)
    unit = 10.0 ** (math.floor(math.log10(max(floor, 1e-9))) - 1)
    return round((math.floor if limit.measure == "ratio" else math.ceil)(floor / unit) * unit, 12)


def _floor(limit: Comparison, sealed: Array, share: float, spread: float = 0.0) -> float:
    """The bound of two levels that all groups share alike, but for `spread` standard errors each way."""
    rows = limit.merged(sealed[..., None])
    signs = (-1.0) ** rows.argsort(1).argsort(1)
    shares = (share + spread * signs * np.sqrt(share * (1 - share) / rows.clip(min=1))).clip(0, 1)
    counts = np.concatenate([rows * (1 - shares), rows * shares], axis=-1)
    if limit.measure == "leakage":  # Its bound is tuned to a limit, which is here about the result.
        limit = replace(limit, limit=10 * rows.size / max(rows.sum(), 1.0))
    return limit.bound_of(counts)


def _comparison(term: GroupLimit, spec: ProblemSpec, n_classes: int) -> tuple[Comparison, Sequence[str]]:
    groups, group_of = spec.task.groups.project(term.of or spec.task.groups.columns)
    stratum_of = np.arange(n_classes) if term.given == "label" else np.zeros(n_classes, dtype=np.int64)
    if term.given == "positive":
        stratum_of = np.where(np.arange(n_classes) == spec.task.needed_label(term.name).positive, 0, -1)
    comparison = Comparison(
        term.name,
        "ratio" if isinstance(term, ParityRatio) else "gap" if isinstance(term, Gap) else "leakage",
        term.limit,
        (1 - term.confidence) * spec.risk_share,
        np.asarray(group_of),
        stratum_of,
    )
    return comparison, groups.names


def _sizes(limit: Comparison, sealed: Array) -> Array:
    """Each group's sealed rows in its smallest stratum."""
    sizes: Array = limit.merged(sealed[..., None]).min(0)[:, 0]
    return sizes


def _choices(whole: Comparison, sealed: Array, small_groups: str) -> Iterator[tuple[Comparison, list[int]]]:
    """The limit as stated, and then with ever more of its smallest groups pooled or left out."""
    yield whole, []
    by_size = _sizes(whole, sealed).argsort(kind="stable").tolist()
    counts = {"pool": range(2, len(by_size)), "measure": range(1, len(by_size) - 1)}.get(small_groups, ())
    for count in counts:
        is_small = np.isin(np.arange(len(by_size)), by_size[:count])
        renumbered = np.where(
            is_small, len(by_size) - count if small_groups == "pool" else -1, (~is_small).cumsum() - 1
        )
        yield replace(whole, group_of=renumbered[whole.group_of]), by_size[:count]


def _obstacle(limit: Comparison, names: Sequence[str], sealed: Array, spec: ProblemSpec) -> str:
    sizes = _sizes(limit, sealed)

    def suffices(rows: int) -> bool:
        more = np.maximum(1.0, rows / sizes.clip(min=1e-9))[limit.group_of, None]
        return bool(limit.allows(workable(limit, sealed.clip(min=1e-9) * more)))

    needed = next(filter(suffices, (math.ceil(10 * 1.15**power) for power in range(70))), None)
    text = f"'{limit.name}' cannot be certified at {limit.limit:g}"
    tightest = f"The tightest limit that would work is about {workable(limit, sealed):g}."
    if needed is None:
        return f"{text}, with any number of rows. {tightest}"
    share, rows, shown = 1.0, "sealed rows", sizes
    if spec.sealed_share is not None:
        counts = spec.table_counts.cpu().numpy()
        share, rows = spec.sealed_share, "rows"
        shown = _sizes(limit, counts if sealed.shape[1] > 1 else counts.sum(1, keepdims=True))
    small = [f"{names[group]} ({shown[group]:,.0f})" for group in shown.argsort() if sizes[group] < needed]
    more = f"; and {len(small) - _MOST_NAMED} more" if len(small) > _MOST_NAMED else ""
    among = " in each class that it compares" if limit.is_conditional else ""
    return (
        f"{text}: each group would need about {math.ceil(needed / share):,} independent {rows}{among}, and "
        f"these have fewer: {'; '.join(small[:_MOST_NAMED])}{more}. {tightest}"
    )
