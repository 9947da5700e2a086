"""The table form, as the rest of the package sees it."""

import dataclasses
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch

from lagopt import Processes, RandomStream
from lagopt.threads import one_thread

from ..._evidence.histograms import Array
from ..._features.task import Rows, Task
from ..._options import Option, OptionError
from ..._problem.coding import CodedTable
from ..._problem.config import Config
from ..._problem.spec import ProblemSpec
from ..._problem.split import SplitPlan
from ..._problem.terms import Terms
from ..._table.chunks import Chunk
from ..._table.frame import TableWarning
from ..._table.spelling import listed
from ..._terms.adversary import GroupLimit, is_built_in
from ..._terms.measured import Rate
from ..._terms.objectives import Reconstruction
from ..form import ColumnChange, Form, Judged, Stored, Summary
from ..keys import NEW_GENERATOR, new_key, stored_generator
from . import storage
from .changes import changes_of
from .fitting import Candidate, Fit
from .mover import Mover, differ
from .setup import Setup
from .view import View

_FEWEST_ROWS = 20  # Fewer may be the rare exceptions in a column that is nearly constant.


@dataclass(frozen=True, eq=False)
class TableForm(Form[Candidate]):
    """The move, with the key of its randomness, and what it did to the fit's rows."""

    name: ClassVar[str] = "table"
    described: ClassVar[str] = "a table"
    is_random: ClassVar[bool] = True
    has_own_columns: ClassVar[bool] = True
    usual_limits: ClassVar[Mapping[str, float] | None] = {"leakage": 0.1}

    mover: Mover
    view: View
    key: bytes = field(repr=False)
    changes: Sequence[ColumnChange]
    generator: str = NEW_GENERATOR

    @classmethod
    def needed_by(cls, config: Config, terms: Terms) -> Iterator[Option]:
        if config.weights:
            yield Option("weights")
        if config.fixed is not None and len(config.fixed):
            yield Option("fixed")

    @classmethod
    def obstacles(cls, config: Config, terms: Terms) -> Iterator[str]:
        if [type(term) for _, term in terms.objectives] != [Reconstruction]:
            yield "its objective is the least change, so give no other"
        if not config.needs_sensitive:
            yield "a row's changes depend on its group, so the encoder must see the sensitive columns"
        for limit in terms.limits:
            if isinstance(limit, Rate):
                yield f"'{limit.name}' is about the noise of a Gaussian z"
            elif isinstance(limit, GroupLimit) and not is_built_in(limit):
                yield f"'{limit.name}' is audited by the densities of a Gaussian z"
            elif isinstance(limit, GroupLimit) and limit.has_own_adversary:
                yield f"'{limit.name}' has an adversary of its own"

    @classmethod
    def split_plan(cls, terms: Terms) -> SplitPlan:
        return SplitPlan()

    @classmethod
    def fit(cls, spec: ProblemSpec) -> Candidate:
        return cls._each_of([spec])[0]

    @classmethod
    def fit_each(cls, spec: ProblemSpec, settings: Sequence[Mapping[str, float]]) -> list[Candidate]:
        return cls._each_of([spec.at(setting) for setting in settings])

    @staticmethod
    def _each_of(specs: list[ProblemSpec]) -> list[Candidate]:
        with Processes.alone():
            setup = Setup.of(specs)
            return [Fit(setup, spec).run() for spec in specs]

    @classmethod
    def judge(cls, candidate: Candidate, table: CodedTable) -> Judged:
        spec, setup, mover = candidate.spec, candidate.setup, candidate.mover
        key = new_key(
            None if spec.config.random_state is None else spec.seed, table.rows, mover.chain.parameters()
        )
        changes = changes_of(mover, setup.numbers, candidate.moved, setup.audit.rows)
        changed = differ(setup.numbers, candidate.moved)[setup.audit.n_training :].mean()
        return Judged(
            cls(mover, setup.view, key, changes), candidate.verdict, candidate.history, float(changed)
        )

    @one_thread()
    def apply(self, chunk: Chunk, rows: Rows) -> pd.DataFrame:
        numbers, texts = self.mover.types.read(chunk.frame)
        moved = self._moved(numbers, chunk, rows)
        lost = [at for at in self.mover.constants if differ(numbers[:, at], moved[:, at]).mean() > 0.5]
        if lost:
            pieces = (
                f"{listed([self.columns[at] for at in lost])} had one value or none in the fit, and can only "
                "be released as it was then, since other values could tell the groups. Most of these rows "
                "have another. Set it as it was or, to release it as it is, fit with it in ",
                Option("fixed"),
                ".",
            )
            if len(numbers) >= _FEWEST_ROWS:
                raise OptionError(*pieces)
            warnings.warn(TableWarning(*pieces), stacklevel=2)
        return self.mover.types.framed(moved, texts)

    def _moved(self, numbers: Array, chunk: Chunk, rows: Rows) -> Array:
        return self.mover.moved(numbers, rows, self.mover.uniforms(self.key, chunk.ids, self.generator))[0]

    def as_released(self, z: pd.DataFrame, *, as_text: bool) -> pd.DataFrame:
        return self.mover.types.write(z, as_text=as_text)

    def from_released(self, released: pd.DataFrame) -> pd.DataFrame:
        return self.mover.types.framed(*self.mover.types.read(released))

    def as_numbers(self, z: pd.DataFrame) -> pd.DataFrame:
        view = self.view.of(self.mover.types.numbers_in(z), self.mover)
        return pd.DataFrame(view, index=z.index).add_prefix("z")

    @property
    def no_z(self) -> pd.DataFrame:
        return self.from_released(pd.DataFrame({name: np.zeros(0) for name in self.columns}))

    def loss(self, table: Iterable[tuple[Chunk, Rows]]) -> float:
        """The share of cells that change."""
        changed = cells = 0
        for chunk, rows in table:
            numbers = self.mover.types.read(chunk.frame)[0]
            changed += int(differ(numbers, self._moved(numbers, chunk, rows)).sum())
            cells += numbers.size
        return changed / cells

    def store(self) -> Stored:
        description, tensors = storage.stored(self.mover, self.view)
        changes = [dataclasses.asdict(each) for each in self.changes]
        key = torch.tensor(list(self.key), dtype=torch.uint8)
        return Stored(
            {**description, "changes": changes, "generator": self.generator}, {**tensors, "key": key}
        )

    @classmethod
    def load(cls, stored: Stored, task: Task, params: Mapping[str, Any]) -> Self:
        with RandomStream(0, torch.device("cpu")):
            mover, view = storage.loaded(stored, task)
        mover.chain.to(params.get("device", "cpu"))
        changes = [ColumnChange(**each) for each in stored.description["changes"]]
        return cls(
            mover, view, bytes(stored.tensors["key"].tolist()), changes, stored_generator(stored.description)
        )

    @property
    def columns(self) -> list[str]:
        return self.mover.types.names

    @property
    def needs_sensitive(self) -> bool:
        return True

    def summary(self) -> Summary:
        changed, noise = float(np.mean([each.share for each in self.changes])), self.mover.chain.noise
        facts = {"Cells changed": f"{changed:.1%}, on the fit's rows"}
        if noise:
            facts["Noise added"] = f"{noise:.0%} of the cells were drawn afresh, to meet a limit"
        return Summary(
            z=f"its own {len(self.columns)} columns, with some cells changed",
            facts=facts,
            record={"noise_share": noise, "changed": {each.column: each.share for each in self.changes}},
            changes=self.changes,
        )
