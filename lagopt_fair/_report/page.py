"""Gathering a fit's figures for the page. Only totals go in: no key, no weight and no row."""

import math
import platform
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import torch
from sklearn.utils.validation import check_is_fitted

from lagopt.files import replacing

from .._estimator import FairEncoder
from .._evidence.downstream import Comparison, compare
from .._features import Label
from .._fit.fitted import Fitted
from .._fit.survey import Survey
from .._fit.terms import constraints_of
from .._fit.verdict import Verdict
from . import plots, wording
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


def write_report(
    encoder: FairEncoder, X: Any, y: Any, path: str | PathLike[str], *, sensitive_features: Any = None
) -> None:
    """Write the verdict as one HTML page that needs no other file.

    Args:
        encoder: As `fit` left it. A loaded one no longer knows which rows it trained on.
        X: The table that it was fitted on, with its rows in the same order.
        y: The label, or None.
    """
    page = report_page(encoder, X, y, sensitive_features)
    with replacing(Path(path)) as partial:
        partial.write_text(page, encoding="utf-8")


def report_page(encoder: FairEncoder, X: Any, y: Any, sensitive_features: Any = None) -> str:
    check_is_fitted(encoder)
    fitted, survey = encoder.fitted_, Survey.for_encoder(encoder, X, y, sensitive_features)
    label, labels = fitted.task.label, survey.known("labels")
    if labels is not None and label is None:
        label = Label.learn(labels, encoder.positive)
    downstream = _downstream(fitted, survey, None if labels is None else label)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__.rpartition(".")[0], "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"count": "{:,}".format, "percent": _percent, "figure": _figure}
    environment.tests["off"] = wording.is_off
    return environment.get_template("report.html").render(
        wording=wording,
        limits=_limits(encoder),
        groups=fitted.task.groups,
        group_rows=fitted.group_rows,
        rows=fitted.rows,
        used_rows=sum(map(sum, fitted.group_rows.values())),
        persons=fitted.persons,
        label=label,
        label_name=getattr(labels, "name", None),
        predicts_label=labels is not None,
        downstream=downstream,
        columns=encoder.columns_.to_dict("records"),
        id_column=fitted.id_column,
        components=encoder.n_components_,
        sees_group=bool(fitted.encoder.n_groups),
        objective=_objective(encoder.objective),
        rate=fitted.rate,
        is_empty=fitted.carries_nothing,
        noise_share=fitted.encoder.noise_share,
        seed=fitted.seed,
        is_seeded=encoder.random_state is not None,
        versions={name: version(name) for name in _PACKAGES} | {"Python": platform.python_version()},
    )


def _limits(encoder: FairEncoder) -> list[_Limit]:
    terms = {term.name: term for term in constraints_of(encoder.limits, encoder.confidence)}
    history = encoder.history_
    return [
        _Limit(
            name,
            verdict,
            wording.claim(verdict, terms.get(name)),
            plots.course(history, name, verdict.limit) if name in history else None,
        )
        for name, verdict in encoder.verdict_.items()
    ]


def _downstream(fitted: Fitted, survey: Survey, label: Label | None) -> _Downstream:
    if fitted.training_rows is None:
        raise ValueError(
            "A stored encoder does not know which rows it trained on. Write the report right after fit."
        )
    rows = both_versions(fitted, survey.sample, label)
    trained = torch.isin(torch.arange(len(survey.sample)), torch.tensor(fitted.training_rows))
    n_groups = len(fitted.task.groups)
    sizes = rows.group[trained].bincount(minlength=n_groups).tolist()
    if survey.rows != fitted.rows or sizes != fitted.group_rows["training"]:
        raise ValueError("X must be the table that the encoder was fitted on, with its rows in that order.")
    scoring = rows[~trained]
    scores = compare(rows[trained], scoring, 0 if label is None else label.positive, fitted.seed)
    return _Downstream(scores, len(scoring.group), int(scoring.group.bincount(minlength=n_groups).min()))


def _objective(stated: object) -> str:
    if isinstance(stated, dict):
        return " + ".join(name if weight == 1 else f"{weight:g} x {name}" for name, weight in stated.items())
    return stated if isinstance(stated, str) else type(stated).__name__


def _percent(share: float) -> str:
    return f"{share * 100:.6g}%"


def _figure(value: float) -> str:
    return f"{value:.3f}" if math.isfinite(value) else "too few rows"
