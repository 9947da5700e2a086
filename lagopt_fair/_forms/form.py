"""What every form of z provides: say when it applies, fit, judge, apply and store."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import pandas as pd
from torch import Tensor

from .._features.task import Rows, Task
from .._options import Option
from .._problem.coding import CodedTable
from .._problem.config import Config
from .._problem.spec import ProblemSpec
from .._problem.split import SplitPlan
from .._problem.terms import Terms
from .._table.chunks import Chunk
from .._verdict import Verdict

Candidate = TypeVar("Candidate")


@dataclass(frozen=True)
class Judged:
    """A frozen encoder, with what it reached.

    Attributes:
        verdict: For each of the spec's limits, in their order.
        history: Indexed by "step". The report plots each limit that has columns NAME and NAME_multiplier.
        objective_value: On the held-out rows.
    """

    form: "Form[Any]"
    verdict: dict[str, Verdict]
    history: pd.DataFrame
    objective_value: float


class Stored(NamedTuple):
    """A form's own entries in an encoder's file: values for JSON, and tensors."""

    description: Mapping[str, Any]
    tensors: Mapping[str, Tensor]


@dataclass(frozen=True)
class ColumnChange:
    """What the table form did to one column of the fit's rows.

    Attributes:
        treatment: "moved", "redrawn", "derived", "fixed" or "copied".
        share: Of its cells, those that changed.
        shares: The same for each group.
        shifts: For a number, how far each group's mean moved. For a date it is in days.
    """

    column: str
    treatment: str
    share: float
    shares: Sequence[float]
    shifts: Sequence[float] | None
    is_date: bool


class Summary(NamedTuple):
    """What the report and verdict.json say of a form. Nothing in it may be secret.

    Attributes:
        z: Completes the sentence "Each row is replaced by z: ...".
        facts: Further lines of the report, by their titles.
        record: Further keys of verdict.json.
    """

    z: str
    facts: Mapping[str, str]
    record: Mapping[str, Any]
    changes: Sequence[ColumnChange] = ()


class Form(ABC, Generic[Candidate]):
    """A form of z. The class fits and judges it, and an instance is the frozen encoder that results.

    `Candidate` is whatever the form's `fit` hands to its `judge`. Nothing else looks inside it.

    Attributes:
        name: Its key in `FORMS`, and in a stored file.
        described: Completes "z must be ..." in a message.
        is_random: Whether z has noise, which must follow the id that `apply` is given for each row.
        has_own_columns: Whether z is in the table's own columns and types, and not float32.
        usual_limits: Those of a fit that states none, in place of the paper's.
    """

    name: ClassVar[str]
    described: ClassVar[str]
    is_random: ClassVar[bool]
    has_own_columns: ClassVar[bool] = False
    usual_limits: ClassVar[Mapping[str, float] | None] = None

    @classmethod
    def needed_by(cls, config: Config, terms: Terms) -> Iterator[str | Option]:
        """The settings and limits given that no other form serves."""
        return iter(())

    @classmethod
    def obstacles(cls, config: Config, terms: Terms) -> Iterator[str]:
        """Why this form cannot serve the problem."""
        return iter(())

    @classmethod
    @abstractmethod
    def split_plan(cls, terms: Terms) -> SplitPlan: ...

    @classmethod
    def refuse_unsupported(cls, spec: ProblemSpec) -> None:
        """Raise what `fit` would, for a limit that these rows cannot support."""

    @classmethod
    @abstractmethod
    def fit(cls, spec: ProblemSpec) -> Candidate:
        """Train. Raise `ValueError` first, for a limit that these rows cannot support."""

    @classmethod
    def fit_each(cls, spec: ProblemSpec, settings: Sequence[Mapping[str, float]]) -> list[Candidate]:
        """Train at every combination of some limits. Override it to share work between them."""
        return [cls.fit(spec.at(setting)) for setting in settings]

    @classmethod
    @abstractmethod
    def judge(cls, candidate: Candidate, table: CodedTable) -> Judged:
        """Give each limit its verdict. Only here are the sealed rows seen, within the spec's `risk_share`."""

    @classmethod
    def judge_each(cls, candidates: Sequence[Candidate], table: CodedTable) -> Iterator[Judged]:
        """Judge what `fit_each` gave. Override it to share work."""
        return (cls.judge(candidate, table) for candidate in candidates)

    @classmethod
    def workable_limits(cls, spec: ProblemSpec) -> dict[str, float]:
        """For the limits that have an estimate, a value that is loose enough to be met."""
        return {}

    @abstractmethod
    def apply(self, chunk: Chunk, rows: Rows) -> pd.DataFrame:
        """z as a ledger keeps it, for a chunk and its coded `rows`. No row's z may depend on the others."""

    @property
    def no_z(self) -> pd.DataFrame:
        """What `apply` gives, with no rows. Its float32 columns tell whether a row's z has changed."""
        return pd.DataFrame(columns=self.columns, dtype="float32")

    def as_released(self, z: pd.DataFrame, *, as_text: bool) -> pd.DataFrame:
        """What the user gets of z, under `columns`."""
        return z[self.columns]

    def from_released(self, released: pd.DataFrame) -> pd.DataFrame:
        return released[self.columns].astype("float32")

    def as_numbers(self, z: pd.DataFrame) -> pd.DataFrame:
        """What a probe gets of the z of one file."""
        return z[self.columns]

    @abstractmethod
    def loss(self, table: Iterable[tuple[Chunk, Rows]]) -> float:
        """The objective's mean over these rows."""

    @abstractmethod
    def store(self) -> Stored: ...

    @classmethod
    @abstractmethod
    def load(cls, stored: Stored, task: Task, params: Mapping[str, Any]) -> Self:
        """`params` are the estimator's. Those that held code are absent, unless they were given again."""

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """The names of z's columns."""

    @property
    @abstractmethod
    def needs_sensitive(self) -> bool:
        """Whether `apply` reads the groups."""

    @abstractmethod
    def summary(self) -> Summary: ...
