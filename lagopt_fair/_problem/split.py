"""Which rows train the encoder, which tune and audit it, and which are sealed for the certificate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import is_regressor

from lagopt import inspect_term

from .._features.groups import Groups
from .._features.label import Label, is_number
from .._table.cells import Cells
from .._table.sample import TableSample
from .._terms.adversary import GroupLimit
from .._terms.gap import Gap, refuse_continuous
from .config import Config, is_scikit_learns
from .persons import refuse_unnamed_persons
from .terms import Terms

SEALED_SHARE = 0.3
MOST_SEALED_A_GROUP = 50_000
_MOST_HELD_OUT = 50_000
_SMALL_GROUP = 1 / 3  # of the mean size
FEWEST_PERSONS = 20


class Split(NamedTuple):
    training: NDArray[Any]
    held_out: NDArray[Any]
    sealed: NDArray[Any]


@dataclass(frozen=True)
class SplitPlan:
    """What a form of z asks of the split.

    Attributes:
        certified: The limits that rows are sealed for.
        takes_numbers: Whether the label may be a number.
        favours_small_groups: Whether to seal up to twice the usual share of a small group. It sets what can
            be certified, and adds little to the training.
    """

    certified: Sequence[GroupLimit] = ()
    takes_numbers: bool = False
    favours_small_groups: bool = False

    @property
    def weighs_groups(self) -> bool:
        """A leakage does, so its sealed rows must hold the groups in the table's proportions."""
        return not all(isinstance(each, Gap) for each in self.certified)


def split_rows(
    group: NDArray[Any], person: NDArray[Any], plan: SplitPlan, seed: int, *, merges_groups: bool = False
) -> Split:
    """Row numbers, with each person on one side.

    The sealed rows of whatever a certificate compares must be a plain random sample of it. So the label plays
    no part, and nor do the groups where a limit `merges_groups` or a person is in several.
    """
    _, first_row = np.unique(person, return_index=True)
    if len(first_row) < FEWEST_PERSONS:
        raise ValueError(
            f"The id column has only {len(first_row)} different values, and a fit needs {FEWEST_PERSONS} "
            "or more persons. Name the column that tells persons apart, or none."
        )
    held_out_share = min(0.12 if plan.certified else 0.2, _MOST_HELD_OUT / len(group))
    generator = np.random.default_rng(seed)
    side = np.zeros(len(first_row), dtype=np.int8)
    of_person = group[first_row]
    if plan.certified:
        strata = 0 * of_person if merges_groups or (of_person[person] != group).any() else of_person
        names, sizes = np.unique(strata, return_counts=True)
        most = MOST_SEALED_A_GROUP * len(np.unique(group)) // len(names)
        for each, count in zip(names, _sealed_persons(sizes, most, plan).round().astype(int), strict=True):
            side[generator.permutation(np.flatnonzero(strata == each))[:count]] = 2
    for each in np.unique(of_person):
        persons = int((of_person == each).sum())
        members = generator.permutation(np.flatnonzero((of_person == each) & (side == 0)))
        side[members[: max(round(held_out_share * persons), min(2, len(members) // 3))]] = 1
    if not (side == 1).any():
        raise ValueError("No group has persons enough to hold some out. Merge groups, or give more rows.")
    return Split(*(np.flatnonzero(side[person] == each) for each in range(3)))


def _sealed_persons(sizes: NDArray[Any], most: int, plan: SplitPlan) -> NDArray[Any]:
    counts: NDArray[Any] = SEALED_SHARE * sizes
    if plan.weighs_groups:
        return np.asarray(counts * min(1.0, most / float(counts.max())))
    if plan.favours_small_groups:
        counts = np.clip(_SMALL_GROUP * counts.mean(), counts, 2 * counts)
    return counts.clip(max=most)


@dataclass(frozen=True)
class SplitSample:
    """A table sample with its groups, its label, each kept row's person as a number, and their split.

    Attributes:
        seals_by_group: Whether any number of each group's rows may be sealed.
        merges_groups: Whether a limit may compare unions of groups.
    """

    sample: TableSample
    groups: Groups
    label: Label | None
    person: NDArray[Any]
    split: Split
    seals_by_group: bool
    merges_groups: bool


def split_sample(
    sample: TableSample, config: Config, terms: Terms, seed: int, plan: SplitPlan
) -> SplitSample:
    """Find the groups and classes, and split the rows."""
    kept, certified = sample.kept, plan.certified
    if len(kept) < FEWEST_PERSONS:
        raise ValueError(
            f"The table is too small (n_samples={len(kept)}, n_features={kept.frame.shape[1]}). A fit "
            f"needs {FEWEST_PERSONS} or more rows, so that some can be held out to judge the limits."
        )
    assert kept.sensitive is not None
    with sample.error_context():
        groups = Groups.learn(
            sample.known_sensitive(),
            config.cuts,
            config.keep_missing,
            config.continuous,
            any_size=config.small_groups != "refuse",
        )
        for gap in certified:
            refuse_continuous(gap, groups)
        person = pd.factorize(kept.ids)[0]
        merges_groups = any(gap.of for gap in certified) or config.small_groups == "pool"
        group = groups.encode(kept.sensitive)
        if certified:
            refuse_unnamed_persons(sample, person, group, config)
        split = split_rows(group, person, plan, seed, merges_groups=merges_groups)
        labels = sample.known_labels()
        if labels is not None and plan.takes_numbers and _is_amount(labels, config):
            for limit in (each for each in certified if each.given != "nothing"):
                raise ValueError(
                    f"'{limit.name}' compares groups within the label's classes, and this label is a "
                    "number. Cut it into classes."
                )
            label: Label | None = Label.of_number(labels.iloc[split.training])
        else:
            label = _label(labels, config.positive, terms)
    seals_by_group = bool(certified) and not merges_groups and not plan.weighs_groups
    return SplitSample(sample, groups, label, person, split, seals_by_group, merges_groups)


def _is_amount(labels: "pd.Series[Any]", config: Config) -> bool:
    if config.decides and labels.dtype.kind == "f" and (labels.dropna() % 1 != 0).any():
        raise ValueError(
            "Unknown label type: the label is continuous, and a classifier needs classes. Cut it into some."
        )
    if config.decides or config.positive is not None:
        return False
    if is_scikit_learns(config.estimator):
        return is_regressor(config.estimator) and Cells.read(labels, "y").without_markers().is_numeric
    return is_number(labels)


def _label(labels: "pd.Series[Any] | None", positive: object, terms: Terms) -> Label | None:
    try:
        return None if labels is None else Label.learn(labels, positive)
    except ValueError:
        # A Pipeline passes its target to every step, a continuous one too.
        if positive is not None or any(inspect_term(term).hints.needs_label for term in terms.all):
            raise
        return None
