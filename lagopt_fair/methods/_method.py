"""From a composition and a table to a `Problem`, and from its solution to z for new rows."""

import copy
import math
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lagopt import Constraint, DescentAscent, Problem, Processes, RandomStream, Solution, Status, weighted_sum

from .._features.task import Rows, Task, content_of
from .._forms.gaussian.encoder import Encoder, NoisyEncoder
from .._forms.gaussian.noise import sample_z
from .._forms.keys import new_key
from .._precision import for_training
from .._problem.split import FEWEST_PERSONS, split_rows
from .._problem.terms import Objectives, weighted_objectives
from .._release.row_ids import Contexts
from .._table.alignment import aligned
from .._table.frame import as_frame
from .._table.roles import feature_columns, label_column, sensitive_columns
from .._terms.encoded import Encoded
from ._encoders import PrototypeEncoder


@dataclass(frozen=True)
class Representation:
    """A trained method. It keeps no limit, so `audit` its z before any use.

    Attributes:
        solution: Each penalty is a constraint with a limit of 0, so `feasible` is false. Its `estimate` is
            what was left of it on the held-out rows.
    """

    task: Task
    encoder: Encoder
    solution: Solution
    key: bytes = field(repr=False)

    def transform(self, X: Any) -> NDArray[np.float32]:
        """z for a table with the columns of the fit. It is drawn as by a `FairEncoder` with no id."""
        rows = self.task.rows(as_frame(X))
        content = content_of(rows, self.encoder.needs_sensitive)
        outputs = sample_z(NoisyEncoder(self.encoder), self.key, rows, Contexts([content]).ids(content))
        if isinstance(self.encoder, PrototypeEncoder):
            outputs = map(self.encoder.choose, outputs)
        return np.concatenate([output.z.float().cpu().numpy() for output in outputs])


@dataclass(frozen=True)
class Method:
    """An encoder, an objective, and constraints with fixed multipliers.

    Attributes:
        encoder: Makes the encoder from the task and the dimension of z.
        penalties: `(multiplier, constraint)` pairs.
        lr: The default solver's step size. A deterministic encoder needs a small one, or it outruns its
            adversary.
    """

    encoder: Callable[[Task, int], Encoder]
    objective: Objectives
    penalties: Sequence[tuple[float, Constraint[Encoded]]]
    lr: float = 1e-2

    def __post_init__(self) -> None:
        for multiplier, term in self.penalties:
            if not 0 <= multiplier < math.inf:
                raise ValueError(f"The multiplier of '{term.name}' must be 0 or more, not {multiplier}.")

    @for_training()
    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sensitive: str | Sequence[str],
        n_components: int = 10,
        solver: DescentAscent | None = None,
        random_state: int | None = None,
    ) -> Representation:
        """Train on four fifths of the rows, and measure the penalties on the rest."""
        if n_components < 1:
            raise ValueError(f"n_components must be 1 or more, not {n_components}.")
        seed = Processes().first(secrets.randbelow(2**31)) if random_state is None else random_state
        training, held_out = _split(X, y, sensitive, seed)
        with RandomStream(seed, torch.device("cpu")):
            encoder = self.encoder(training.task, n_components)
            objective = weighted_sum(*weighted_objectives(self.objective))
        solver = solver or DescentAscent(lr=self.lr, steps=1_500, tolerance=None, repairs=0)
        solution = Problem(
            objective,
            [copy.deepcopy(term) for _, term in self.penalties],
            model=encoder,
            data=training.batches(shuffle=True),
            validation=held_out.batches(),
        ).solve(solver, multipliers={term.name: fixed for fixed, term in self.penalties}, seed=seed)
        if solution.status is Status.INTERRUPTED:
            raise KeyboardInterrupt
        if solution.status is Status.NOT_FINITE:
            raise RuntimeError(solution.message)
        key = new_key(random_state, training, encoder.state_dict().values())
        return Representation(training.task, encoder, solution, key)


def _split(X: Any, y: Any, sensitive: str | Sequence[str], seed: int) -> tuple[Rows, Rows]:
    (y,) = aligned("X", X, y=y)
    frame = as_frame(X).reset_index(drop=True)
    if len(frame) < FEWEST_PERSONS:
        raise ValueError(f"A fit needs {FEWEST_PERSONS} or more rows, and got {len(frame)}.")
    groups = sensitive_columns(frame, sensitive, None)
    labels = None if y is None else label_column(frame, y)
    table = frame[[*feature_columns(frame, groups, None, labels).columns, *groups.columns]]
    rows = Task.learn(table, list(groups.columns), labels).rows(table, labels)
    split = split_rows(rows.group.numpy(), rows.person.numpy(), False, seed)
    training, held_out = rows[torch.from_numpy(split.training)], rows[torch.from_numpy(split.held_out)]
    rows.task.count(training)
    return training, held_out
