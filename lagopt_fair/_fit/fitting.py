"""One fit, from the table to the verdict."""

from __future__ import annotations

import copy
import secrets
import warnings
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, cast

import torch

from lagopt import ObjectiveTerm, Problem, Processes, RandomStream, Solution, weighted_sum

from .._model.encoder import Encoded, Encoder, mean_rate
from .._model.networks import in_float32
from .._model.precision import for_training
from .._model.sampling import derive_key
from .._terms.gaps import gaps_among
from . import certification, defaults, inputs
from .coding import code_table
from .fitted import Fitted
from .resuming import claim_folder
from .survey import Survey
from .terms import constraints_of, weighted_objectives
from .training import BATCH_TO_JUDGE, Trainer, mean_over
from .verdict import LimitWarning, Verdict
from .workable import workable_limits

if TYPE_CHECKING:
    from .._estimator import FairEncoder

MOST_COMPONENTS = 1_024
REPEATED_IDS = (
    "Some persons have several rows. A certified gap is for one random row of each person: it can be wider "
    "when every row is counted, or when a person's rows are used together. "
    "Release one row a person to avoid that."
)


class Fit:
    """A checked and coded table, and the problem of encoding it. Nothing is trained until `conclude`."""

    def __init__(self, params: FairEncoder, X: Any, y: Any, sensitive_features: Any, seed: int) -> None:
        self.params, self.seed = params, seed
        _check_sizes(params)
        self.device = device = _usable(params.device)
        with RandomStream(seed, device), for_training():
            self.limits = limits = constraints_of(params.limits, params.confidence)
            few_nats = any(gap.limit < 1 for gap in gaps_among(limits))
            objectives = weighted_objectives(params.objective, few_nats)
            terms = [*(term for _, term in objectives), *limits]
            for term in terms:
                if isinstance(term, torch.nn.Module) and list(term.parameters()):
                    in_float32(term)
            survey = Survey.for_encoder(params, X, y, sensitive_features)
            self._columns, self._has_names = (
                list(survey.sample.frame.columns),
                inputs.has_names(survey.parts.X),
            )
            self._table_rows, self._is_whole = survey.rows, survey.is_whole
            self._rows, self._split = code_table(params, survey, terms, seed)
            self.training, self.held_out, self.sealed = (
                self._rows[torch.from_numpy(part)].to(device) for part in self._split
            )
            self.task = self._rows.task
            usual = defaults.choose([term for _, term in objectives], limits, self.task)
            n_components = int(params.n_components or usual.n_components)
            encoder = self._encoder(n_components, usual).to(device)
            self._untrained = copy.deepcopy(encoder)
        self.solver = params.solver or usual.solver
        self.multipliers = {**usual.multipliers, **(params.multipliers or {})}
        self.problem = Problem(
            weighted_sum(*objectives),
            [*limits, *defaults.unstated_rate(limits, n_components, usual.rate)],
            model=encoder,
            data=self.training.batches(params.batch_size or usual.batch_size, shuffle=True),
            validation=self.held_out.batches(BATCH_TO_JUDGE),
        )

    @property
    def persons(self) -> int:
        return int(self._rows.person.max()) + 1

    def trainer(self, problem: Problem[Encoded] | None = None, solved: Solution | None = None) -> Trainer:
        """For this fit's problem, or for a copy of it that is `solved` already."""
        problem = problem or self.problem
        params = self.params
        if params.checkpoint is not None:
            claim_folder(params.checkpoint, self.training, self.held_out, self.sealed)
        return Trainer(
            problem,
            self.solver,
            self.multipliers,
            self.seed,
            self.device,
            params.progress,
            solved,
            params.checkpoint,
        )

    def plan(self, problem: Problem[Encoded], risk_share: float = 1.0) -> None:
        """Ready the gaps for their certificates, which may spend this share of the risk."""
        if gaps := gaps_among(problem.constraints.values()):
            with for_training():
                certification.plan(
                    gaps, self.trainer(problem), self.training, self.sealed, risk_share, self._is_whole
                )
            if self.persons < len(self._rows):
                warnings.warn(REPEATED_IDS, LimitWarning, stacklevel=3)

    @for_training()
    def conclude(self, trainer: Trainer, risk_share: float = 1.0) -> Fitted:
        """Train as far as is needed, and judge every limit."""
        certified: dict[str, Verdict] = {}
        if gaps := gaps_among(trainer.problem.constraints.values()):
            certified = certification.train_and_certify(gaps, trainer, self.training, self.sealed, risk_share)
        else:
            trainer.train()
        stated = list(trainer.problem.constraints)[: len(self.limits)]
        verdict = {name: certified.get(name) or trainer.verdict(name) for name in stated}
        if any(not each.met and trainer.learns(name) for name, each in verdict.items()):
            verdict |= {name: replace(verdict[name], workable=limit) for name, limit in self.workable.items()}
        encoder, is_seeded = trainer.encoder, self.params.random_state is not None
        key = derive_key(self.seed, encoder, self._rows) if is_seeded else secrets.token_bytes(32)
        parts = {"training": self.training, "held out": self.held_out, "sealed": self.sealed}
        return Fitted(
            task=self.task,
            encoder=encoder,
            objective=cast("ObjectiveTerm[Encoded]", trainer.problem.objective),
            key=Processes().first(key),
            input_columns=self._columns,
            has_names=self._has_names,
            id_column=self.params.id_column,
            verdict=verdict,
            history=trainer.history,
            objective_value=mean_over(trainer.problem.objective, encoder, self.held_out, self.seed),
            rate=mean_over(mean_rate, encoder, self.held_out, self.seed),
            group_rows={
                name: part.group.bincount(minlength=len(self.task.groups)).tolist()
                for name, part in parts.items()
            },
            rows=self._table_rows,
            persons=self.persons,
            seed=self.seed,
            training_rows=self._split.training,
        )

    @cached_property
    @for_training()
    def workable(self) -> dict[str, float]:
        """The paper's estimate for each stated limit that has one."""
        return workable_limits(
            self.limits,
            self._untrained,
            self.training,
            self.held_out,
            self.params.solver,
            self.seed,
            self.params.progress,
        )

    def _encoder(self, n_components: int, usual: defaults.Defaults) -> Encoder:
        return Encoder(
            self.task,
            n_components,
            copy.deepcopy(self.params.network),
            needs_sensitive=self.params.needs_sensitive,
            least_std=usual.least_std,
            gain=usual.gain if self.params.network is None else 1.0,
        )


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
    Processes()  # Under torchrun, this makes a plain "cuda" the process's own GPU.
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"The device {device!r} cannot be used here: {error}") from error
