"""The tightest limits that a table's groups can certify, by the code with which a fit refuses a limit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ._features.label import is_number
from ._forms.gaussian.certification import gap_floor
from ._forms.gaussian.workable import workable_gap
from ._forms.levels.form import LevelsForm
from ._problem.config import Config
from ._problem.request import Request
from ._problem.spec import ProblemSpec
from ._stating import stated
from ._table.sample import TableSample
from ._terms.gap import gaps_among

_GAPS = ("parity_gap", "odds_gap", "opportunity_gap")
_LEAKAGES = ("leakage", "odds_leakage", "opportunity_leakage")


class GaussianGap(NamedTuple):
    refused: float  # This limit is refused, as is any tighter one.
    workable: float


class Supported(NamedTuple):
    """A form has None if it does not certify this limit."""

    name: str
    levels: float | None
    gaussian: GaussianGap | None


def supported_limits(request: Request, sample: TableSample, confidence: float) -> list[Supported]:
    """Raises what a fit would raise of the table."""
    config = Config(**request.settings, positive=request.positive, confidence=confidence)

    def spec_of(names: Sequence[str], form: str) -> ProblemSpec:
        """Which rows are sealed depends on the form and on the kind of limit, but not on its value."""
        objective = "label" if form == "levels" else "reconstruction"
        given = replace(config, limits=dict.fromkeys(names, 0.5), form=form, objective=objective)
        return stated(given, 0, sample)[0]

    if config.continuous is not None:
        spec_of(["leakage"], "gaussian")
        return [Supported("leakage", None, None)]
    labels = sample.known_labels()
    has_classes = labels is not None and (request.positive is not None or not is_number(labels))
    gaps, leakages = (_GAPS, _LEAKAGES) if has_classes else (_GAPS[:1], _LEAKAGES[:1])
    levels = LevelsForm.workable_limits(spec_of([*gaps, "parity_ratio"], "levels"))
    levels |= LevelsForm.workable_limits(spec_of(leakages, "levels"))
    floors = {}
    if config.small_groups == "refuse":
        spec = spec_of(gaps, "gaussian")
        floors = {gap.name: gap_floor(gap, spec) for gap in gaps_among(spec.terms.limits)}
    gaussian = {name: GaussianGap(floor, workable_gap(floor)) for name, floor in floors.items()}
    return [Supported(name, limit, gaussian.get(name)) for name, limit in levels.items()]
