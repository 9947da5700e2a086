"""One fit, from the table to the verdict."""

from __future__ import annotations

import copy
import secrets
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch
from numpy.typing import NDArray

from lagopt import ObjectiveTerm, RandomStream, weighted_sum

from .._features import Groups, Label, Schema, as_frame
from .._model.encoder import Encoded, Encoder, kl_from_prior
from .._model.sampling import derive_key
from .._model.task import Rows, Task
from .._terms.gaps import ParityGap, refuse_continuous
from . import certification, defaults, inputs
from .split import FEWEST_PERSONS, Split, split_rows
from .terms import constraints_of, weighted_objectives
from .training import BATCH_TO_JUDGE, Trainer
from .verdict import LimitWarning, Verdict

if TYPE_CHECKING:
    from .._estimator import FairEncoder

MOST_COMPONENTS = 1_024
REPEATED_IDS = (
    "Some persons have several rows. A certified gap is for one random row of each person: it can be wider "
    "when every row is counted, or when a person's rows are used together. "
    "Release one row a person to avoid that."
)


@dataclass
class Fitted:
    """The frozen result of a fit: all that `transform`, the report and the stored file need.

    Attributes:
        has_names: Whether `input_columns` came with the table, and were not made up for an array.
        rate: C1 on the held-out rows, whether or not it was limited.
        group_rows: For "training", "held out" and "sealed", the rows of each group.
        training_rows: The positions of the rows that were trained on. They are not stored.
    """

    task: Task
    encoder: Encoder
    objective: ObjectiveTerm[Encoded] | None
    key: bytes
    input_columns: list[str]
    has_names: bool
    id_column: str | None
    verdict: dict[str, Verdict]
    history: pd.DataFrame
    rate: float
    group_rows: dict[str, list[int]]
    persons: int
    seed: int
    training_rows: NDArray[Any] | None = None

    @property
    def carries_nothing(self) -> bool:
        return self.rate < 0.1


def fit(params: FairEncoder, X: Any, y: Any, sensitive_features: Any, seed: int) -> Fitted:
    frame = as_frame(X)
    _check_sizes(params)
    device = _usable(params.device)
    with RandomStream(seed, device):
        limits = constraints_of(params.limits, params.confidence)
        gaps = [limit for limit in limits if isinstance(limit, ParityGap)]
        objectives = weighted_objectives(params.objective, few_nats=any(gap.limit < 1 for gap in gaps))
        terms = [*(term for _, term in objectives), *limits]
        rows, split = _code(params, frame, y, sensitive_features, terms, seed)
        training, held_out, sealed = (rows[torch.from_numpy(part)].to(device) for part in split)
        usual = defaults.choose([term for _, term in objectives], limits, rows.task)
        n_components = int(params.n_components or usual.n_components)
        encoder = Encoder(
            rows.task,
            n_components,
            copy.deepcopy(params.network),
            sees_group=params.needs_sensitive,
            least_std=usual.least_std,
            gain=usual.gain if params.network is None else 1.0,
        ).to(device)

    objective = weighted_sum(*objectives)
    trainer = Trainer(
        encoder,
        objective,
        [*limits, *defaults.unstated_rate(limits, n_components, usual.rate)],
        training,
        held_out,
        params.batch_size or usual.batch_size,
        params.solver or usual.solver,
        params.multipliers or {},
        usual.multipliers,
        seed,
        params.progress,
    )
    persons = int(rows.person.max()) + 1
    certified: dict[str, Verdict] = {}
    if gaps:
        certification.plan(gaps, trainer, sealed)
        if persons < len(rows):
            warnings.warn(REPEATED_IDS, LimitWarning, stacklevel=3)
        certified = certification.train_and_certify(gaps, trainer, sealed)
    else:
        trainer.train()

    stated = list(trainer.problem.constraints.items())[: len(limits)]
    trained = trainer.solutions[-1].constraints
    verdict = {
        name: Verdict.of(trainer.results[name], limit, trained[name].multiplier) for name, limit in stated
    }
    with torch.no_grad():
        rates = torch.cat([kl_from_prior(*encoder.law(batch)) for batch in held_out.batches(BATCH_TO_JUDGE)])
    parts = {"training": training, "held out": held_out, "sealed": sealed}
    return Fitted(
        task=rows.task,
        encoder=encoder,
        objective=objective,
        key=secrets.token_bytes(32) if params.random_state is None else derive_key(seed, encoder, rows),
        input_columns=list(frame.columns),
        has_names=inputs.has_names(X),
        id_column=params.id_column,
        verdict=verdict | certified,
        history=trainer.history,
        rate=float(rates.mean()),
        group_rows={
            name: part.group.bincount(minlength=len(rows.task.groups)).tolist()
            for name, part in parts.items()
        },
        persons=persons,
        seed=seed,
        training_rows=split.training,
    )


def _code(
    params: FairEncoder,
    frame: pd.DataFrame,
    y: Any,
    sensitive_features: Any,
    terms: Sequence[object],
    seed: int,
) -> tuple[Rows, Split]:
    """Code all rows, by what is learned from the training rows alone."""
    if len(frame) < FEWEST_PERSONS:
        raise ValueError(
            f"The table is too small (n_samples={len(frame)}, n_features={frame.shape[1]}). A fit needs "
            f"{FEWEST_PERSONS} or more rows, so that some can be held out to judge the limits."
        )
    sensitive = inputs.sensitive_columns(frame, params.sensitive, sensitive_features)
    groups = Groups.learn(sensitive, params.cuts, params.keep_missing, params.continuous)
    group = groups.encode(sensitive)
    labels = None if y is None else inputs.label_column(frame, y)
    label = classes = None
    if labels is not None:
        try:
            label = Label.learn(labels, params.positive)
            classes = label.encode(labels)
        except ValueError:
            # A Pipeline passes its target to every step, a continuous one too.
            if params.positive is not None or any(getattr(term, "needs_label", False) for term in terms):
                raise
    person, _ = pd.factorize(inputs.id_column(frame, params.id_column))
    gaps = [term for term in terms if isinstance(term, ParityGap)]
    for gap in gaps:
        refuse_continuous(gap, groups)
    split = split_rows(group, person, bool(gaps), seed, merges_groups=any(gap.of for gap in gaps))
    features = inputs.feature_columns(frame, sensitive, params.id_column, labels)
    schema = Schema.learn(features.iloc[split.training], params.types)
    rows = Task(schema, groups, label).coded(features, sensitive, classes, person)
    rows.task.count(rows[torch.from_numpy(split.training)])
    return rows, split


def _check_sizes(params: FairEncoder) -> None:
    n_components = 1 if params.n_components is None else params.n_components
    if not (isinstance(n_components, Integral) and 1 <= n_components <= MOST_COMPONENTS):
        raise ValueError(
            f"n_components must be a whole number from 1 to {MOST_COMPONENTS:,}, not {n_components!r}."
        )
    batch_size = 2 if params.batch_size is None else params.batch_size
    if not (isinstance(batch_size, Integral) and batch_size >= 2):
        raise ValueError(f"batch_size must be a whole number of 2 or more, not {params.batch_size!r}.")


def _usable(device: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"The device {device!r} cannot be used here: {error}") from error
