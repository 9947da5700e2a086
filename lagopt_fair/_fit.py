"""From a stated problem to fitted encoders, in whichever form of z suits it."""

import hashlib
import warnings
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np

from lagopt.threads import one_thread

from ._forms import form_for
from ._forms.form import Judged
from ._forms.keys import new_key
from ._precision import for_training
from ._problem.coding import CodedTable
from ._problem.resuming import claim_folder
from ._problem.spec import ProblemSpec
from ._progress import bar
from ._release.file_limits import file_limits_of
from ._release.fitted import Fitted
from ._verdict import LimitWarning

_REPEATED_IDS = (
    "Some persons have several rows. A certified gap is for one random row of each person: it can be wider "
    "when every row is counted, or when a person's rows are used together. Each file is judged for both, "
    "and a classifier's decisions on the fit's table for the first."
)


@for_training()
def fit_one(spec: ProblemSpec, table: CodedTable) -> Fitted:
    form = form_for(spec)
    if spec.config.checkpoint is not None:
        parts = table.training, table.held_out, table.sealed
        claim_folder(spec.config.checkpoint, *parts, format_1=spec.config.format_1_fit)
    with _threads_for(spec):
        candidate = form.fit(spec)
        _warn_of_repeated_ids(spec, table)
        return _fitted(form.judge(candidate, table), spec, table)


@for_training()
def fit_each(spec: ProblemSpec, table: CodedTable, settings: Sequence[Mapping[str, float]]) -> list[Fitted]:
    """One fit for each setting of the limits. They share the risk, so all certificates hold together."""
    spec = replace(spec, risk_share=spec.risk_share / len(settings))
    form = form_for(spec)
    with _threads_for(spec):
        candidates = form.fit_each(spec, settings)
        _warn_of_repeated_ids(spec, table)
        # The sealed rows are looked at only now, so that no look at them can reach another setting's encoder.
        judging = bar(candidates, "judging", "setting", spec.config.progress)
        judged = form.judge_each(candidates, table)
        return [_fitted(each, spec, table) for _, each in zip(judging, judged, strict=True)]


def _threads_for(spec: ProblemSpec) -> AbstractContextManager[None]:
    """A model of the user's may be large enough to gain from several."""
    is_default = spec.config.network is None and spec.config.estimator is None
    return one_thread() if is_default else nullcontext()


def _warn_of_repeated_ids(spec: ProblemSpec, table: CodedTable) -> None:
    if len(table.split.sealed) and table.n_persons < len(table.rows):
        warnings.warn(_REPEATED_IDS, LimitWarning, stacklevel=5)


def _fitted(judged: Judged, spec: ProblemSpec, table: CodedTable) -> Fitted:
    group = table.rows.group.numpy()
    secret = new_key(None if spec.config.random_state is None else spec.seed, table.rows, [])
    return Fitted(
        task=spec.task,
        form=judged.form,
        input_columns=table.columns,
        has_names=table.has_names,
        id_column=spec.config.id_column,
        verdict=judged.verdict,
        history=judged.history,
        objective_value=judged.objective_value,
        group_rows={
            name: np.bincount(group[rows], minlength=len(spec.task.groups)).tolist()
            for name, rows in zip(("training", "held out", "sealed"), table.split, strict=True)
        },
        rows=table.n_rows,
        persons=table.n_persons,
        seed=spec.seed,
        label_column=table.label_column,
        file_limits=file_limits_of(spec.terms.limits),
        # With the verdict, so that two encoders of one table and seed do not share a ledger.
        key=hashlib.sha256(secret + repr(judged.verdict).encode()).digest(),
        training_rows=table.split.training,
        reading=table.reading,
    )
