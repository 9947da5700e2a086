"""Gathering a fit's figures for the page. Only totals go in: no key, no weight and no row."""

import platform
from importlib.metadata import version
from typing import NamedTuple

import torch

from ..._evidence.downstream import Comparison, compare
from ..._features.label import Label
from ..._problem.config import Config
from ..._problem.terms import constraints_of
from ..._table.sample import TableSample
from ..._verdict import Verdict
from ..fitted import Fitted
from ..record import FileRecord
from . import plots, wording
from .render import render
from .versions import both_versions

_PACKAGES = ("lagopt", "torch", "cooper-optim", "scikit-learn", "pandas", "numpy")


class _Limit(NamedTuple):
    name: str
    verdict: Verdict
    claim: str
    plot: str | None


class _Downstream(NamedTuple):
    scores: Comparison
    rows: int
    smallest_group: int


def report_page(fitted: Fitted, config: Config, sample: TableSample, record: FileRecord | None = None) -> str:
    label, labels = fitted.task.label, sample.known_labels()
    if labels is not None and label is None:
        label = Label.learn(labels, config.positive)
    label = label and label.halved()
    downstream = _downstream(fitted, sample, None if labels is None else label)
    return render(
        "report.html",
        record=record,
        limits=_limits(fitted, config),
        groups=fitted.task.groups,
        group_rows=fitted.group_rows,
        rows=fitted.rows,
        used_rows=sum(map(sum, fitted.group_rows.values())),
        persons=fitted.persons,
        label=label,
        label_name=getattr(labels, "name", None),
        predicts_label=labels is not None,
        downstream=downstream,
        columns=fitted.task.schema.describe().to_dict("records"),
        id_column=fitted.id_column,
        summary=fitted.form.summary(),
        is_random=fitted.form.is_random,
        sees_group=fitted.form.needs_sensitive,
        objective=_objective(config.objective),
        is_empty=any(each.carries_nothing for each in fitted.verdict.values()),
        seed=fitted.seed,
        is_seeded=config.random_state is not None,
        versions={name: version(name) for name in _PACKAGES} | {"Python": platform.python_version()},
    )


def _limits(fitted: Fitted, config: Config) -> list[_Limit]:
    terms = {term.name: term for term in constraints_of(config.limits, config.confidence)}
    history = fitted.history
    return [
        _Limit(
            name,
            verdict,
            wording.claim(verdict, terms.get(name)),
            plots.training_curve(history, name, verdict.limit) if name in history else None,
        )
        for name, verdict in fitted.verdict.items()
    ]


def _downstream(fitted: Fitted, sample: TableSample, label: Label | None) -> _Downstream:
    if fitted.training_rows is None:
        raise ValueError(
            "A stored encoder does not know which rows it trained on. Write the report right after fit."
        )
    rows = both_versions(fitted, sample.kept, label)
    trained = torch.isin(torch.arange(len(sample.kept)), torch.tensor(fitted.training_rows))
    n_groups = len(fitted.task.groups)
    sizes = rows.group[trained].bincount(minlength=n_groups).tolist()
    if sample.n_rows != fitted.rows or sizes != fitted.group_rows["training"]:
        raise ValueError("X must be the table that the encoder was fitted on, with its rows in that order.")
    scoring = rows[~trained]
    scores = compare(rows[trained], scoring, 0 if label is None else label.positive, fitted.seed)
    return _Downstream(scores, len(scoring.group), int(scoring.group.bincount(minlength=n_groups).min()))


def _objective(stated: object) -> str:
    if isinstance(stated, dict):
        return " + ".join(name if weight == 1 else f"{weight:g} x {name}" for name, weight in stated.items())
    return stated if isinstance(stated, str) else type(stated).__name__
