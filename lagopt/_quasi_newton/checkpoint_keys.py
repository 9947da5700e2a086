"""The keys under which a checkpoint stores the loops' fields. The format fixes them."""

from collections.abc import Mapping
from typing import Any

_KEYS = {
    "penalty": "stiffness",
    "subproblem_start": "anchor",
    "start_excess": "anchor_excess",
    "refinements": "polishes",
    "restorations": "repairs",
    "perturbations": "nudges",
    "first_decrease": "first_fall",
}
_FIELDS = {key: field for field, key in _KEYS.items()}


def to_stored(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {_KEYS.get(field, field): value for field, value in fields.items()}


def from_stored(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {_FIELDS.get(key, key): value for key, value in stored.items()}
