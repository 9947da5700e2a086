"""From a problem to scores and candidate rules, and from the sealed rows to a verdict."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..._evidence.comparison import Comparison
from ..._evidence.histograms import Array, shares
from ..._features.task import Rows
from ..._problem.spec import ProblemSpec
from ..._progress import bar
from ..._terms.adversary import GroupLimit
from ..._verdict import Verdict
from .certification import Certified
from .grid import grid_of
from .ladder import Rung, candidates
from .own_estimator import Target
from .own_models import Own
from .rule import Labelled
from .scorer import DECISION, Scorer
from .small_groups import Compared, compared, workable
from .utility import Utility


@dataclass(frozen=True, eq=False)
class Learned:
    """The scorer, and the rows that it was cross-fitted on. The limits' values have no part in it."""

    scorer: Scorer
    rows: Rows
    training: Labelled
    utility: Utility

    @classmethod
    def of(cls, spec: ProblemSpec) -> "Learned":
        # The held-out rows train too: cross-fitting leaves every row with a score that it had no part in.
        rows, label = Rows.joined([spec.training, spec.held_out]).to("cpu"), spec.task.needed_label("label")
        estimator, target = spec.config.estimator, Target(label, classes_of(rows), spec.label_values)
        with bar(None, "scoring", "fold", spec.config.progress) as folds:
            scorer = Scorer.fit(
                rows,
                target,
                None if estimator is None else Own(estimator, spec.frame),
                sees_group=spec.config.needs_sensitive,
                is_conditional=_is_conditional(spec),
                seed=spec.seed,
                on_fold=folds.update,
            )
        training = labelled(scorer, rows, spec.frame)
        score = training.scored.score
        truth = target.scaled[:, None]
        if not label.means:
            truth = truth == scorer.classes[-score.shape[1] :]
        return cls(scorer, rows, training, Utility(score, truth, target.codes))


@dataclass(frozen=True, eq=False)
class Candidate:
    """All that is fixed before the sealed rows are seen. `expected` is their number, groups by classes."""

    spec: ProblemSpec
    learned: Learned
    limits: Sequence[Compared]
    expected: Array
    rungs: Sequence[Rung]

    @classmethod
    def each_of(cls, specs: Sequence[ProblemSpec]) -> list["Candidate"]:
        """For problems that differ only in the values of their limits."""
        expected = expected_counts(specs[0])
        limits = [compared(spec, expected) for spec in specs]
        learned, config = Learned.of(specs[0]), specs[0].config
        decision = DECISION if len(learned.scorer.classes) == 2 else None
        training = learned.training
        grid = grid_of(training.scored.score, training.shape, config.levels or 0, decision, config.decides)
        n_levels = len(grid.rule.merged) if config.decides else config.levels
        settings = [[each.certified for each in its] for its in limits]
        rungs: dict[int, list[Rung]] = {}
        for line in _lines(settings):
            found = candidates(grid, training, expected, [settings[index] for index in line], n_levels)
            rungs |= zip(line, found, strict=True)
        if len(learned.rows.person.unique()) < len(learned.rows):
            rungs = {index: _within_by_row(found, settings[index]) for index, found in rungs.items()}
        return [cls(spec, learned, limits[index], expected, rungs[index]) for index, spec in enumerate(specs)]

    def verdicts(self, certified: Certified, sealed: Labelled, *, is_empty: bool) -> dict[str, Verdict]:
        on_sealed, on_training = sealed.counts(certified.rule), self.learned.training.counts(certified.rule)
        verdicts = {}
        for (limit, whole, names, small), bound, term in zip(
            self.limits, certified.bounds, self.spec.terms.limits, strict=True
        ):
            assert isinstance(term, GroupLimit)
            is_ratio, is_pooled = limit.measure == "ratio", self.spec.config.small_groups == "pool"
            verdicts[limit.name] = Verdict(
                value=bound,
                limit=limit.limit,
                met=bool(limit.allows(bound)) and not is_empty,
                kind="certified",
                sense=term.sense.value,
                estimate=limit.exact(on_sealed),
                interval=(bound, 1.0) if is_ratio else (0.0, bound),
                confidence=term.confidence,
                multiplier=certified.rung.shift,
                on_training_rows=limit.exact(on_training),
                workable=workable(limit, self.expected, self._rarest_share) if is_empty else None,
                carries_nothing=is_empty,
                pooled=[names[group] for group in small if is_pooled],
                measured={
                    names[group]: _with_group(limit, whole, group).exact(on_sealed + on_training)
                    for group in small
                    if not is_pooled
                },
            )
        return verdicts

    @property
    def _rarest_share(self) -> float:
        """Of a classifier's rarest decision, at the best of the fairest cuts. A release can cut anywhere."""
        fairest = [rung for rung in self.rungs if rung.is_fairest and rung.utility]
        if not (self.spec.config.decides and fairest):
            return 0.5
        return float(shares(max(fairest, key=lambda rung: rung.utility).counts.sum((0, 1))).min())


def expected_counts(spec: ProblemSpec) -> Array:
    """The sealed rows, groups by classes. There is one class unless a limit compares within the classes."""
    expected: Array = spec.sealed_counts.cpu().numpy()
    return expected if _is_conditional(spec) else expected.sum(1, keepdims=True)


def classes_of(rows: Rows) -> Array:
    assert rows.label is not None
    classes: Array = rows.label.cpu().numpy()
    return classes


def labelled(scorer: Scorer, rows: Rows, frame: pd.DataFrame) -> Labelled:
    label = classes_of(rows) * (scorer.cells[1] > 1)
    return Labelled(scorer.scored(rows, frame), rows.group.cpu().numpy(), label, scorer.cells)


def one_row_a_person(rows: Rows, seed: int) -> Array:
    """Their positions among `rows`."""
    order = np.random.default_rng(seed).permutation(len(rows))
    return order[np.unique(rows.person.numpy()[order], return_index=True)[1]]


def _within_by_row(rungs: Sequence[Rung], limits: Sequence[Comparison]) -> list[Rung]:
    """The sealed rows count each person once, and could pass a rung that is over when every row counts."""
    return [
        rung for rung in rungs if rung.is_fairest or all(it.allows(it.exact(rung.counts)) for it in limits)
    ]


def _lines(settings: Sequence[Sequence[Comparison]]) -> list[list[int]]:
    """The settings' positions, in lists along which only the most varied limit changes, tightest first."""
    values = np.array([[-e.limit if e.measure == "ratio" else e.limit for e in its] for its in settings])
    varied = int(np.argmax([len(set(column)) for column in values.T]))
    lines: dict[Hashable, list[int]] = {}
    for index in values[:, varied].argsort().tolist():
        key = *np.delete(values[index], varied), *(each.kind for each in settings[index])
        lines.setdefault(key, []).append(index)
    return list(lines.values())


def _is_conditional(spec: ProblemSpec) -> bool:
    return any(isinstance(term, GroupLimit) and term.given != "nothing" for term in spec.terms.limits)


def _with_group(certified: Comparison, whole: Comparison, group: int) -> Comparison:
    """The certified groups, and one of those that were left out."""
    return replace(
        certified, group_of=np.where(whole.group_of == group, certified.shape[1], certified.group_of)
    )
