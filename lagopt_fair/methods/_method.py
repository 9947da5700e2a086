"""From a composition and a table to a `Problem`, and from its solution to z for new rows."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lagopt import Constraint, DescentAscent, Problem, RandomStream, Solution, Status, weighted_sum
from lagopt.threads import one_thread

from .._features.task import Task, content_of
from .._forms.gaussian.encoder import Encoder, NoisyEncoder
from .._forms.gaussian.noise import sample_z
from .._forms.keys import new_key
from .._precision import for_training
from .._problem.coding import code_table
from .._problem.config import Config
from .._problem.reading import read_sample
from .._problem.split import SplitPlan, split_sample
from .._problem.terms import Objectives, Terms, weighted_objectives
from .._release.row_ids import Contexts
from .._table.frame import as_frame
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
    @one_thread()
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
        config = Config(sensitive=sensitive, n_components=n_components, random_state=random_state)
        seed = config.draw_seed()
        random = RandomStream(seed, torch.device("cpu"))
        with random:
            terms = Terms(
                weighted_objectives(self.objective), [copy.deepcopy(term) for _, term in self.penalties]
            )
        split = split_sample(read_sample(config, X, y), config, terms, seed, SplitPlan())
        table = code_table(split, config)
        with random:
            encoder = self.encoder(table.rows.task, n_components)
        solver = solver or DescentAscent(lr=self.lr, steps=1_500, tolerance=None, repairs=0)
        solution = Problem(
            weighted_sum(*terms.objectives),
            terms.limits,
            model=encoder,
            data=table.training.batches(shuffle=True),
            validation=table.held_out.batches(),
        ).solve(
            solver,
            multipliers={term.name: fixed for fixed, term in self.penalties},
            confidence=None,
            seed=seed,
        )
        if solution.status is Status.INTERRUPTED:
            raise KeyboardInterrupt
        if solution.status is Status.NOT_FINITE:
            raise RuntimeError(solution.message)
        key = new_key(random_state, table.rows, encoder.state_dict().values())
        return Representation(table.rows.task, encoder, solution, key)
