"""From a problem spec to a `lagopt.Problem` over a new encoder."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property

from torch import nn

from lagopt import Constraint, Multiplier, Problem, inspect_term, weighted_sum

from ..._problem.spec import ProblemSpec
from ..._terms.encoded import Encoded
from ..._terms.objectives import LabelLoss
from . import defaults
from .distillation import with_guesses
from .encoder import BATCH_TO_JUDGE, Encoder
from .workable import workable_limits


class Setup:
    """A spec with the defaults filled in. All settings of a sweep share one."""

    def __init__(self, spec: ProblemSpec) -> None:
        config, (objectives, limits) = spec.config, spec.terms
        usual = defaults.choose([term for _, term in objectives], limits, spec.task)
        n_components = int(config.n_components or usual.n_components)
        with spec.random:
            encoder = Encoder(
                spec.task,
                n_components,
                copy.deepcopy(config.network),
                needs_sensitive=config.needs_sensitive,
                least_std=usual.least_std,
                gain=usual.gain if config.network is None else 1.0,
            ).to(spec.device)
        training = spec.training
        # A checkpoint is tied to its training data, which in format 1 had the labels themselves.
        if training.label is not None and learns_the_label(spec) and not config.format_1_fit:
            training = with_guesses(training, sees_group=config.needs_sensitive, seed=spec.seed)
        self.spec = spec
        self.solver = config.solver or usual.solver
        self.multipliers: Mapping[str, float | Multiplier] = {
            **usual.multipliers,
            **(config.multipliers or {}),
        }
        self.problem = Problem(
            weighted_sum(*objectives),
            [*limits, *defaults.unstated_rate(limits, n_components, usual.rate)],
            model=encoder,
            data=training.batches(config.batch_size or usual.batch_size, shuffle=True),
            validation=spec.held_out.batches(BATCH_TO_JUDGE),
        )
        self._untrained = copy.deepcopy(encoder)

    @cached_property
    def workable(self) -> dict[str, float]:
        """The paper's estimate for each stated limit that has one."""
        return workable_limits(self.spec, self._untrained)


def learns_the_label(spec: ProblemSpec) -> bool:
    """Whether any term is or holds a `LabelLoss`, as an accuracy floor does."""
    parts = [part.term for term in spec.terms.all for part in inspect_term(term).walk()]
    modules = (each for part in parts if isinstance(part, nn.Module) for each in part.modules())
    return any(isinstance(each, LabelLoss) for each in modules)


def restated(
    problem: Problem[Encoded], changed: Sequence[Constraint[Encoded]] = (), model: nn.Module | None = None
) -> Problem[Encoded]:
    """The problem with the `changed` limits in place of those of their names, or with another model."""
    constraints = problem.constraints | {each.name: each for each in changed}
    model = problem.model if model is None else model
    assert model is not None
    assert problem.data is not None
    return Problem(
        problem.objective,
        list(constraints.values()),
        model=model,
        data=problem.data,
        validation=problem.validation,
    )
