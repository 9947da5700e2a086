"""What must be the same for a run to go on from a checkpoint."""

import dataclasses
from numbers import Real

import torch

from ._checkpoint import digest
from ._each_row import RowLimits
from ._solution import on_cpu
from ._solver import ProblemSpec, Solver


def identity_of(solver: Solver, spec: ProblemSpec, seed: int) -> dict[str, object]:
    """Keyed by the words that a refusal uses. A model's first weights are no part of it: they are saved."""
    stated = {name: term.each for name, term in RowLimits(spec.constraints).terms.items()}
    constraints = [
        (
            name,
            constraint.sense.value,
            digest(on_cpu(stated.get(name, constraint).limit)),
            _described(spec.terms.constraints[name].hints.tolerance),
            spec.terms.constraints[name].audit is not None,
        )
        for name, constraint in spec.constraints.items()
    ]
    return {
        "the constraints or their limits": constraints,
        "the start or the bounds": digest(spec.variables, spec.lower, spec.upper),
        "the variables' names or shapes": (
            [str(key) for key in spec.structure.keys or ()],
            [tuple(shape) for shape in spec.structure.shapes],
        ),
        "multipliers": {name: _described(each) for name, each in spec.multipliers.items()},
        "max_steps": _described(spec.max_steps),
        "seed": int(seed),
        "confidence": spec.confidence,
        "having test rows": spec.test is not None,
        "the kind of device": spec.device.type,
        "the solver": type(solver).__name__,
        **{f"the solver's {name}": setting for name, setting in _settings(solver).items()},
    }


def _settings(holder: object) -> dict[str, object]:
    fields = dataclasses.fields(holder) if dataclasses.is_dataclass(holder) else ()
    return {field.name: _described(getattr(holder, field.name)) for field in fields}


def _described(setting: object) -> object:
    if isinstance(setting, Real):
        return float(setting)
    if isinstance(setting, str | None):
        return setting
    if isinstance(setting, torch.dtype):
        return str(setting)
    if dataclasses.is_dataclass(setting):
        return (type(setting).__name__, _settings(setting))
    return "given"
