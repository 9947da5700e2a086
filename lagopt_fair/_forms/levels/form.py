"""The levels form, as the rest of the package sees it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lagopt import Processes

from ..._evidence.histograms import Array, shares
from ..._features.task import Rows, Task, no_label
from ..._options import Option
from ..._problem.coding import CodedTable
from ..._problem.config import Config
from ..._problem.own_columns import OwnColumns
from ..._problem.spec import ProblemSpec
from ..._problem.split import SplitPlan
from ..._problem.terms import Terms
from ..._table.chunks import Chunk
from ..._terms.adversary import GroupLimit, is_built_in
from ..._terms.gap import ParityRatio
from ..._terms.objectives import LabelLoss
from ..folds import Folds
from ..form import Form, Judged, Stored, Summary
from ..trees import Trees
from .certification import Certifier
from .fitting import Candidate, classes_of, expected_counts, labelled, one_row_a_person
from .rule import Rule
from .scorer import Scorer
from .small_groups import compared, workable

Arrays = TypeVar("Arrays", Folds, Rule, Trees)


@dataclass(frozen=True, eq=False)
class LevelsForm(Form[Candidate]):
    """Models that score a row, and the rule that gives it a level.

    Attributes:
        class_shares: Levels by the label's classes, among the training rows.
    """

    name: ClassVar[str] = "levels"
    described: ClassVar[str] = "levels"
    is_random: ClassVar[bool] = False

    scorer: Scorer
    rule: Rule
    class_shares: Array
    own_columns: OwnColumns

    @classmethod
    def needed_by(cls, config: Config, terms: Terms) -> Iterator[str | Option]:
        yield from (f"'{limit.name}'" for limit in terms.limits if isinstance(limit, ParityRatio))
        if config.decides:
            yield "the classifier"
        if config.estimator is not None:
            yield "your own estimator"
        if config.levels is not None:
            yield Option("levels")
        if config.small_groups != "refuse":
            yield Option("small_groups")

    @classmethod
    def obstacles(cls, config: Config, terms: Terms) -> Iterator[str]:
        if [type(term) for _, term in terms.objectives] != [LabelLoss]:
            yield "the objective must be 'label' alone"
        if any(isinstance(term, LabelLoss) and term.has_own_network for _, term in terms.objectives):
            yield "the objective has a classifier of its own"
        if not terms.limits:
            yield "there is no limit"
        for limit in terms.limits:
            if not is_built_in(limit):
                yield f"'{limit.name}' is no gap, ratio or leakage"
            elif limit.has_own_adversary:
                yield f"'{limit.name}' has an adversary of its own"
        if config.continuous is not None:
            yield f"{config.continuous!r} is kept continuous"

    @classmethod
    def split_plan(cls, terms: Terms) -> SplitPlan:
        certified = [each for each in terms.limits if isinstance(each, GroupLimit)]
        return SplitPlan(certified, takes_numbers=True, favours_small_groups=True)

    @classmethod
    def refuse_unsupported(cls, spec: ProblemSpec) -> None:
        compared(spec, expected_counts(spec))

    @classmethod
    def fit(cls, spec: ProblemSpec) -> Candidate:
        return Candidate.each_of([spec])[0]

    @classmethod
    def fit_each(cls, spec: ProblemSpec, settings: Sequence[Mapping[str, float]]) -> list[Candidate]:
        return Candidate.each_of([spec.at(setting) for setting in settings])

    @classmethod
    def judge(cls, candidate: Candidate, table: CodedTable) -> Judged:
        return next(cls.judge_each([candidate], table))

    @classmethod
    def judge_each(cls, candidates: Sequence[Candidate], table: CodedTable) -> Iterator[Judged]:
        first = candidates[0]
        learned, seed = first.learned, first.spec.seed
        chosen = table.split.sealed[one_row_a_person(table.sealed, seed)]
        sealed = labelled(learned.scorer, table.rows[torch.from_numpy(chosen)], table.frame.iloc[chosen])
        certifier = Certifier(learned.training, sealed, first.expected, seed)
        return (Processes().first(cls._judged(each, certifier)) for each in candidates)

    @classmethod
    def _judged(cls, candidate: Candidate, certifier: Certifier) -> Judged:
        spec, learned = candidate.spec, candidate.learned
        certified = certifier.certify(candidate.rungs, [each.certified for each in candidate.limits])
        rule = certified.rule
        levels, classes = rule.levels(learned.training.scored), classes_of(learned.rows)
        is_empty = learned.utility.carries_nothing(levels)
        verdict = candidate.verdicts(certified, certifier.sealed, is_empty=is_empty)

        counts = np.zeros((rule.n_levels, spec.task.counts.shape[1]))
        np.add.at(counts, (levels, classes), 1)
        # One more row of the overall shares, so that no class is ruled out at any level.
        class_shares = shares(counts + shares(counts.sum(0) + 0.5))
        loss = float(-np.log(class_shares[levels, classes]).mean())
        history = pd.DataFrame({"objective": [loss]}).rename_axis("step")
        if spec.config.decides:
            history["accuracy"] = (class_shares.argmax(1)[levels] == classes).mean()
            history["majority"] = shares(counts.sum(0)).max()
        return Judged(cls(learned.scorer, rule, class_shares, spec.own_columns), verdict, history, loss)

    @classmethod
    def workable_limits(cls, spec: ProblemSpec) -> dict[str, float]:
        sealed = spec.sealed_counts.cpu().numpy()
        return {
            each.whole.name: workable(each.certified, sealed)
            for each in compared(spec, sealed, refuses=False)
        }

    def levels(self, chunk: Chunk, rows: Rows) -> Array:
        return self.rule.levels(self.scorer.scored(rows, self.own_columns.of(chunk)))

    def apply(self, chunk: Chunk, rows: Rows) -> pd.DataFrame:
        return pd.DataFrame(self.levels(chunk, rows).astype(np.float32), columns=self.columns)

    def loss(self, table: Iterable[tuple[Chunk, Rows]]) -> float:
        total, count = 0.0, 0
        for chunk, rows in table:
            if rows.label is None:
                raise no_label("label")
            total -= np.log(self.class_shares[self.levels(chunk, rows), classes_of(rows)]).sum()
            count += len(rows)
        return float(total / count)

    def store(self) -> Stored:
        scorer = self.scorer
        if scorer.reader is not None:
            raise ValueError(
                "An estimator of your own cannot be saved in this file, which holds no code. Use joblib.dump "
                "or pickle, or fit with the default trees."
            )
        tensors = {"class_shares": torch.from_numpy(self.class_shares), **_tensors("rule", self.rule)}
        tensors |= _tensors("folds", scorer.folds)
        for role, models in (("label", scorer.label_models), ("cell", scorer.cell_models)):
            for fold, model in enumerate(models):
                assert isinstance(model, Trees)
                tensors |= _tensors(f"{role}.{fold}", model)
        description = {
            "folds": len(scorer.label_models),
            "sees_group": scorer.sees_group,
            "hash_seed": scorer.seed,
            "n_classes": scorer.n_classes,
            "scored_classes": scorer.classes,
            "cells": scorer.cells,
            "is_coarse": scorer.is_coarse,
        }
        return Stored(description, tensors)

    @classmethod
    def load(cls, stored: Stored, task: Task, params: Mapping[str, Any]) -> Self:
        described, tensors = stored
        label_models, cell_models = (
            [_arrays(Trees, f"{role}.{fold}", tensors) for fold in range(folds)]
            for role, folds in (
                ("label", described["folds"]),
                ("cell", described["folds"] * (not described["sees_group"])),
            )
        )
        n_groups, n_classes = described["cells"]
        scorer = Scorer(
            label_models,
            cell_models,
            _arrays(Folds, "folds", tensors),
            described["hash_seed"],
            described["n_classes"],
            np.array(described.get("scored_classes", range(described["n_classes"]))),
            (n_groups, n_classes),
            is_coarse=described.get("is_coarse", False),
        )
        return cls(
            scorer,
            _arrays(Rule, "rule", tensors),
            tensors["class_shares"].numpy(),
            OwnColumns({}),
        )

    @property
    def columns(self) -> list[str]:
        return ["z0"]

    @property
    def needs_sensitive(self) -> bool:
        return self.scorer.sees_group

    def summary(self) -> Summary:
        count, n_models = self.rule.n_levels, len(self.scorer.label_models)
        score = f"{n_models} cross-fitted models{' of your own kind' if self.scorer.reader else ''}"
        if n_models == 1:
            score = "a fitted model. The certificate assumes that it was trained on none of these rows"
        return Summary(
            z=f"one of {count} levels, numbered from 0, with no noise" if count > 1 else "the number 0",
            facts={"Score": score},
            record={"levels": count, "noise_share": 0.0},
        )


def _tensors(prefix: str, arrays: Folds | Rule | Trees) -> dict[str, Tensor]:
    return {
        f"{prefix}.{name}": torch.tensor(np.ascontiguousarray(each)) for name, each in vars(arrays).items()
    }


def _arrays(kind: type[Arrays], prefix: str, tensors: Mapping[str, Tensor]) -> Arrays:
    return kind(*(tensors[f"{prefix}.{field.name}"].numpy() for field in fields(kind)))
