"""The Gaussian form, as the rest of the package sees it."""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
import torch
from torch import nn

from lagopt import ObjectiveTerm, Processes, RandomStream, inspect_term, weighted_sum
from lagopt.threads import one_thread

from ..._features.task import Rows, Task
from ..._problem.coding import CodedTable
from ..._problem.config import Config
from ..._problem.spec import ProblemSpec
from ..._problem.split import SplitPlan
from ..._problem.terms import Terms, weighted_objectives
from ..._table.chunks import Chunk
from ..._terms.encoded import Encoded, mean_rate
from ..._terms.gap import Gap, gaps_among
from ..._verdict import Verdict
from ..form import Form, Judged, Stored, Summary
from ..keys import FIRST_GENERATOR, NEW_GENERATOR, new_key, stored_generator
from .certification import certify_gaps, gaps_in, planned, refuse_if_unsupported
from .classes import recoded, with_classes, without_sealed_classes
from .encoder import Encoder, NoisyEncoder, mean_over
from .gaps import ParityGap
from .migration import keeps_draws, resumed
from .noise import sample_z
from .problem import Setup
from .sweep import train_each
from .training import Trainer
from .utility import LEAST_NATS, is_useless
from .workable import workable_gap

_OWN_SETTINGS = ("n_components", "network", "multipliers", "solver", "batch_size")


@dataclass(frozen=True, eq=False)
class GaussianForm(Form[Trainer]):
    """A trained network, with the key of its noise.

    Attributes:
        objective: None after loading, if it was the user's own and was not given again.
        rate: C1 on the held-out rows, whether or not it was limited.
        classes: Those that the objective knows, if only sealed rows had the label's others.
        generator: The keyed hash that makes the noise.
        extends_release: Whether z may have been released before the model's noise share was added.
    """

    name: ClassVar[str] = "gaussian"
    described: ClassVar[str] = "Gaussian"
    is_random: ClassVar[bool] = True

    model: NoisyEncoder
    objective: ObjectiveTerm[Encoded] | None
    key: bytes = field(repr=False)
    rate: float
    classes: Sequence[str] | None = None
    generator: str = NEW_GENERATOR
    extends_release: bool = False

    @classmethod
    def needed_by(cls, config: Config, terms: Terms) -> Iterator[str]:
        yield from (f"the argument {name}" for name in _OWN_SETTINGS if getattr(config, name) is not None)
        if config.format_1_fit:
            yield f"the checkpoints in {config.checkpoint}"

    @classmethod
    def split_plan(cls, terms: Terms) -> SplitPlan:
        return SplitPlan([each for each in terms.limits if isinstance(each, Gap)])

    @classmethod
    def refuse_unsupported(cls, spec: ProblemSpec) -> None:
        for gap in gaps_among(spec.terms.limits):
            refuse_if_unsupported(gap, spec)

    @classmethod
    def fit(cls, spec: ProblemSpec) -> Trainer:
        if saved := spec.config.format_1_fit:
            return resumed(spec, saved)
        setup = Setup(without_sealed_classes(spec))
        problem = planned(setup.problem, setup.spec)
        return Trainer.train(setup, problem, spared=[gap.name for gap in gaps_in(problem)])

    @classmethod
    def fit_each(cls, spec: ProblemSpec, settings: Sequence[Mapping[str, float]]) -> list[Trainer]:
        return train_each(Setup(without_sealed_classes(spec)), settings)

    @classmethod
    def judge(cls, candidate: Trainer, table: CodedTable) -> Judged:
        trainer, spec = candidate, candidate.setup.spec
        sealed = recoded(table.sealed, spec.task)
        certified = certify_gaps(trainer, sealed.to(spec.device)) if gaps_in(trainer.problem) else {}
        stated = list(trainer.problem.constraints)[: len(spec.terms.limits)]
        verdict = {name: certified.get(name) or trainer.verdict(name) for name in stated}
        if any(not each.met and trainer.learns(name) for name, each in verdict.items()):
            for name, limit in trainer.setup.workable.items():
                verdict[name] = replace(verdict[name], workable=limit)
        model, objective = trainer.model, cast("ObjectiveTerm[Encoded]", trainer.problem.objective)
        if all(each.met for each in verdict.values()) and Processes().first(
            is_useless(model, objective, spec.held_out, spec.seed)
        ):
            verdict = _carrying_nothing(verdict, gaps_in(trainer.problem))
        trainer.refit_objective()
        stated_seed = None if spec.config.random_state is None else spec.seed
        key = new_key(stated_seed, table.rows, model.state_dict().values())
        objective_value = mean_over(objective, model, spec.held_out, spec.seed)
        rate = mean_over(mean_rate, model, spec.held_out, spec.seed)
        classes = None if spec.task is table.rows.task else spec.task.needed_label("label").classes
        saved = spec.config.format_1_fit
        extends_release = saved is not None and keeps_draws(trainer, saved)
        generator = FIRST_GENERATOR if extends_release else NEW_GENERATOR
        form = cls(model, objective, key, rate, classes, generator, extends_release)
        return Judged(form, verdict, trainer.solution.history, objective_value)

    @classmethod
    def workable_limits(cls, spec: ProblemSpec) -> dict[str, float]:
        return Setup(spec).workable

    def apply(self, chunk: Chunk, rows: Rows) -> pd.DataFrame:
        with nullcontext() if self.model.encoder.is_own_network else one_thread():
            blocks = [output.z.cpu().numpy() for output in self.outputs([(chunk, rows)])]
        return pd.DataFrame(np.concatenate(blocks), columns=self.columns, copy=False)

    def outputs(self, table: Iterable[tuple[Chunk, Rows]]) -> Iterator[Encoded]:
        """Samples to measure on, the same at every call. With no id, they must not be released."""
        for chunk, rows in table:
            yield from sample_z(self.model, self.key, rows, chunk.ids, self.generator, self.extends_release)

    @torch.no_grad()
    def loss(self, table: Iterable[tuple[Chunk, Rows]]) -> float:
        if self.objective is None:
            raise ValueError("To score, give this encoder's own objective to FairEncoder.load.")
        if self.classes is not None:
            table = _of_classes(table, self.classes)
        with torch.autocast(self.model.device.type, enabled=False):
            blocks = [(float(self.objective(each)), len(each.z)) for each in self.outputs(table)]
        losses, sizes = zip(*blocks, strict=True)
        return float(np.average(losses, weights=sizes))

    def store(self) -> Stored:
        encoder = self.model.encoder
        description = {
            "n_components": encoder.n_components,
            "sees_group": encoder.needs_sensitive,
            "least_std": encoder.least_std,
            "gain": encoder.gain,
            "noise_share": self.model.noise_share,
            "rate": self.rate,
            "generator": self.generator,
            "extends_release": self.extends_release,
        } | ({} if self.classes is None else {"trained_classes": self.classes})
        key = torch.tensor(list(self.key), dtype=torch.uint8)
        return Stored(description, {"key": key, **_modules(encoder, self.objective).state_dict()})

    @classmethod
    def load(cls, stored: Stored, task: Task, params: Mapping[str, Any]) -> Self:
        description, tensors = stored
        if (classes := description.get("trained_classes")) is not None:
            task = with_classes(task, classes)
        with RandomStream(0, torch.device("cpu")):
            encoder = Encoder(
                task,
                description["n_components"],
                copy.deepcopy(params.get("network")),
                needs_sensitive=description["sees_group"],
                least_std=description["least_std"],
                gain=description["gain"],
            )
            scores = "objective" in params and any(name.startswith("objective.") for name in tensors)
            objective = _objective(params["objective"], encoder, task) if scores else None
        modules = _modules(encoder, objective)
        try:
            modules.load_state_dict({name: t for name, t in tensors.items() if name.split(".")[0] in modules})
        except RuntimeError as error:
            raise ValueError(f"The stored weights do not fit the networks given: {error}") from error
        modules.eval().to(params.get("device", "cpu"))
        model = NoisyEncoder(encoder, description["noise_share"])
        key = bytes(tensors["key"].tolist())
        generator, extends_release = stored_generator(description), description.get("extends_release", False)
        return cls(model, objective, key, description["rate"], classes, generator, extends_release)

    @property
    def columns(self) -> list[str]:
        return [f"z{index}" for index in range(self.model.encoder.n_components)]

    @property
    def needs_sensitive(self) -> bool:
        return self.model.encoder.needs_sensitive

    def summary(self) -> Summary:
        count, share = len(self.columns), self.model.noise_share
        added = f"{round(share, 3) * 100:.6g}% of z's variance was replaced by noise after training"
        # A stored fit of format 1 is "met" even then.
        too_low = ". That is next to nothing" if self.rate < LEAST_NATS else ""
        return Summary(
            z=f"{count} {'number' if count == 1 else 'numbers'}, drawn with random noise",
            facts={
                "Information in z (rate)": f"{self.rate:.3f} nats a row, on the held-out rows{too_low}",
                "Noise added": f"{added}, to meet a limit" if share else "none beyond the encoder's own",
            },
            record={"noise_share": share},
        )


def _carrying_nothing(verdict: Mapping[str, Verdict], gaps: Sequence[ParityGap]) -> dict[str, Verdict]:
    """A limit that is switched off has no part in the failure."""
    workable = {gap.name: workable_gap(gap.forecast.floor) for gap in gaps}
    return {
        name: each
        if math.isinf(each.limit)
        else replace(each, met=False, carries_nothing=True, workable=workable.get(name))
        for name, each in verdict.items()
    }


def _of_classes(table: Iterable[tuple[Chunk, Rows]], classes: Sequence[str]) -> Iterator[tuple[Chunk, Rows]]:
    """An objective has no loss for a class that it does not know, so those rows are left out."""
    for chunk, given in table:
        rows = recoded(given, with_classes(given.task, classes))
        if rows.label is None:
            yield chunk, rows
        elif (is_known := rows.label >= 0).any():
            yield chunk[is_known.numpy()], rows[is_known]


def _modules(encoder: Encoder, objective: nn.Module | None) -> nn.ModuleDict:
    return nn.ModuleDict({"encoder": encoder} | ({} if objective is None else {"objective": objective}))


def _objective(stated: Any, encoder: Encoder, task: Task) -> ObjectiveTerm[Encoded] | None:
    """A new objective with networks of the stored sizes."""
    try:
        terms = weighted_objectives(stated)
    except ValueError:
        return None  # Its plugin is not installed here, which must not stop a release.
    schema, zeros = task.schema, torch.zeros(2, dtype=torch.long)
    widths = (schema.n_flags, len(schema.category_sizes), len(schema.bin_shares), schema.n_reals)
    flags, categories, bins, reals = (zeros[:, None].expand(2, width) for width in widths)
    output = encoder.eval()(Rows(zeros, zeros, zeros, flags, categories, bins, task, reals=reals))
    objective = weighted_sum(*terms)
    for info in inspect_term(objective).walk():
        if info.prepare:
            info.prepare(output)
    return objective
