"""Going on from checkpoints of format 1: train as that fit did, and judge as any fit is judged.

That fit gave each of up to four runs a fixed share of the risk, for one look at the sealed rows. No run
depended on those rows, but which run is the last one does. So the certificate gets only the risk that the
finished runs have left.
"""

import math
from dataclasses import replace

import pandas as pd

from lagopt import Multiplier

from ..._problem.format_1 import Format1Fit
from ..._problem.spec import ProblemSpec
from ..._terms.strata import Strata
from .certification import gaps_in, planned
from .gaps import CertificatePlan
from .problem import Setup, restated
from .rounds import Round
from .training import Trainer, steered_rounds

_RISK_OF_LOOK = (0.6, 0.2, 0.1, 0.1)
# By the number of finished runs. After the fourth, its look is repeated.
_RISK_LEFT = (1.0, 0.4, 0.2, 0.1, 0.1)
_RUNS_WITH_NO_NOISE_FOR_GAPS = 2


def resumed(spec: ProblemSpec, saved: Format1Fit) -> Trainer:
    before = len(saved.earlier)
    setup = Setup(replace(spec, risk_share=_RISK_LEFT[before + (saved.ending is not None)]))
    problem = planned(setup.problem, setup.spec)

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


def is_as_released(trainer: Trainer, saved: Format1Fit) -> bool:
    """Whether the saved fit ended with this very encoder: neither then nor now was noise added to it.

    Only then may it keep its draws. The same draws at two noise shares would give a row's mean away.
    """
    if saved.ending is None or trainer.model.noise_share:
        return False
    status, detail = saved.ending
    spared = gaps_in(trainer.problem) if len(saved.earlier) < _RUNS_WITH_NO_NOISE_FOR_GAPS else []
    limits = trainer.problem.constraints.keys() - {gap.name for gap in spared}
    names_all_unmet = status in ("CONVERGED", "OUT_OF_STEPS", "NOT_MET")
    return names_all_unmet and not any(f"'{name}'" in detail for name in limits)
