"""Gathering a fit's figures for the page. Only totals go in: no key, no weight and no row."""

import platform
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from typing import NamedTuple

from lagopt.threads import one_thread

from ..._features.label import Label, is_number
from ..._forms import limits_of
from ..._problem.config import Config
from ..._problem.terms import constraints_of
from ..._table.sample import TableSample
from ..._table.source import source_of
from ..._verdict import Verdict
from ..fitted import Fitted
from ..record import FileRecord
from . import wording
from .blocks import blocks
from .comparison import downstream
from .kept import kept_by_z
from .render import render
from .selection import FEWEST_ROWS

_PACKAGES = ("lagopt", "torch", "cooper-optim", "scikit-learn", "pandas", "numpy")


class _Limit(NamedTuple):
    name: str
    verdict: Verdict
    claim: str
    plot: str | None


@one_thread()
def report_page(fitted: Fitted, config: Config, sample: TableSample, record: FileRecord | None = None) -> str:
    """`record` is that of the release, or None if no file was written."""
    label, labels = fitted.task.label, sample.known_labels()
    if labels is not None and label is None:
        is_amount = config.positive is None and is_number(labels)
        label = Label.of_number(labels) if is_amount else Label.learn(labels, config.positive)
    label = label and label.halved()
    compared = downstream(fitted, sample, None if labels is None else label)
    terms = {str(term.name): term for term in constraints_of(limits_of(config), config.confidence)}
    return render(
        "report.html",
        record=record,
        today=datetime.now(UTC).date().isoformat(),
        source=source_of(sample.table),
        verdicts=fitted.verdict,
        limits=_limits(fitted, terms),
        blocks=blocks(fitted, terms, compared.curves),
        fewest_rows=FEWEST_ROWS,
        groups=fitted.task.groups,
        group_rows=fitted.group_rows,
        rows=fitted.rows,
        used_rows=sum(map(sum, fitted.group_rows.values())),
        persons=fitted.persons,
        label=label,
        label_name=getattr(labels, "name", None),
        downstream=compared,
        columns=fitted.task.schema.describe().to_dict("records"),
        kept=kept_by_z(fitted, sample.kept),
        id_column=fitted.id_column,
        summary=fitted.form.summary(),
        is_random=fitted.form.is_random,
        sees_group=fitted.form.needs_sensitive,
        objective="the least change" if fitted.form.has_own_columns else _objective(config.objective),
        is_empty=any(each.carries_nothing for each in fitted.verdict.values()),
        seed=fitted.seed,
        is_seeded=config.random_state is not None,
        versions={name: version(name) for name in _PACKAGES} | {"Python": platform.python_version()},
    )


def _limits(fitted: Fitted, terms: Mapping[str, object]) -> list[_Limit]:
    return [
        _Limit(name, verdict, wording.claim(verdict, terms.get(name)), _training_curve(fitted, name))
        for name, verdict in fitted.verdict.items()
    ]


def _training_curve(fitted: Fitted, name: str) -> str | None:
    if name not in fitted.history:
        return None
    from .plots import training_curve  # matplotlib is slow to import, and not every fit has a curve.

    return training_curve(fitted.history, name, fitted.verdict[name].limit)


def _objective(stated: object) -> str:
    if isinstance(stated, dict):
        return " + ".join(name if weight == 1 else f"{weight:g} x {name}" for name, weight in stated.items())
    return stated if isinstance(stated, str) else type(stated).__name__
