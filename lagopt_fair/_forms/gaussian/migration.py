"""Going on from checkpoints of format 1: train as that fit did, and judge as any fit is judged.

That fit gave each of up to four runs a fixed share of the risk, for one look at the sealed rows. No run
depended on those rows, but which run is the last one does. So the certificate gets only the risk that the
finished runs have left.

A finished fit may have been released, and its rows must not get a second z. So it keeps its draws, and any
new noise is added to the z that it gave. If it added noise itself, the checkpoints do not say how much. Its z
cannot then be repeated, and the result is a new encoder, as that of any second fit is.
"""

import math
import warnings
from dataclasses import replace

import pandas as pd

from lagopt import Multiplier, Problem, inspect_term

from ..._problem.format_1 import Format1Fit
from ..._problem.spec import ProblemSpec
from ..._terms.encoded import Encoded
from ..._terms.strata import Strata
from .certification import gaps_in, planned
from .gaps import CertificatePlan
from .problem import Setup, restated
from .rounds import Round
from .training import Trainer, steered_rounds

_RISK_OF_LOOK = (0.6, 0.2, 0.1, 0.1)
_RISK_LEFT = (1.0, 0.4, 0.2, 0.1, 0.1)  # By finished runs. After the fourth, its look is repeated.
_RUNS_WITH_NO_NOISE_FOR_GAPS = 2


def resumed(spec: ProblemSpec, saved: Format1Fit) -> Trainer:
    before = len(saved.earlier)
    finished = before + (saved.ending is not None)
    setup = Setup(replace(spec, risk_share=_RISK_LEFT[finished]))
    problem = planned(setup.problem, setup.spec)
    if _may_have_added_noise(setup, problem, saved):
        _warn(spec, "Its z is new, so hand it to nobody who has the earlier one.")
    if finished == len(_RISK_OF_LOOK):
        _warn(
            spec,
            "If that fit was not met, this is one more try, and adds to the chance of a wrong certificate.",
        )

    # The solver checks the terms' values, so a gap must train for the bound that it did: a union bound over
    # the gaps, the classes and the pairs of groups.
    gaps = gaps_in(problem)
    for at, gap in enumerate(gaps):
        n_strata, n_groups = Strata(spec.task, gap.of, gap.given, gap.name).counts.shape
        tests = len(gaps) * n_strata * math.comb(n_groups, 2)
        gaps[at] = gap.with_plan(CertificatePlan(spec.sealed_counts, _RISK_OF_LOOK[before] / tests))
    problem = restated(problem, gaps)

    solver, multipliers = setup.solver, setup.multipliers
    if before or spec.config.solver is None:
        solver = replace(solver, **saved.solver)
    if before:
        multipliers = {name: Multiplier(**each) for name, each in saved.multipliers.items()}
    earlier = [pd.DataFrame(rows).astype({"step": int}).set_index("step") for rows in saved.earlier]
    last = steered_rounds(setup, problem, Round.of(setup, problem, problem, solver, multipliers, earlier))
    return Trainer.after(setup, problem, last, spared=[gap.name for gap in gaps])


def keeps_draws(trainer: Trainer, saved: Format1Fit) -> bool:
    """The same draws at two noise shares would give a row's mean away."""
    return saved.ending is not None and not _may_have_added_noise(trainer.setup, trainer.problem, saved)


def _may_have_added_noise(setup: Setup, problem: Problem[Encoded], saved: Format1Fit) -> bool:
    """It did so after a run that missed a limit, if noise could lower all the limits that were missed."""
    if saved.ending is None:
        return False
    status, detail = saved.ending
    spared = gaps_in(problem) if len(saved.earlier) < _RUNS_WITH_NO_NOISE_FOR_GAPS else []
    falls = {
        name: Multiplier.of(setup.multipliers.get(name)).is_learned
        and inspect_term(problem.constraints[name]).hints.falls_with_noise
        for name in problem.constraints.keys() - {gap.name for gap in spared}
    }
    if status not in ("CONVERGED", "OUT_OF_STEPS", "NOT_MET"):  # Only these name every missed limit.
        return any(falls.values())
    missed = [name for name in falls if f"'{name}'" in detail]
    return bool(missed) and all(falls[name] for name in missed)


def _warn(spec: ProblemSpec, consequence: str) -> None:
    warnings.warn(
        f"The checkpoints in {spec.config.checkpoint} are of a fit that lagopt 0.1 finished, and resuming it "
        f"amounts to a second fit. {consequence} The encoder that it stored gives the same z as before.",
        stacklevel=2,
    )
