"""A mover and its view, as values for JSON and tensors. docs/formats.md names them."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from ..._features.task import Task
from ..form import Stored
from .cells import OwnType, OwnTypes, is_released
from .chain import Chain
from .derived import Formula, Lookup
from .laws import Laws
from .levels import Variable
from .mover import Mover
from .regression import Regression
from .values import Donors
from .view import View

Record = TypeVar("Record", Donors, Formula, Lookup)


def stored(mover: Mover, view: View) -> Stored:
    types, chain = [each.store() for each in mover.types.types], mover.chain
    tensors = {f"examples.{place}": content for place, (_, content) in enumerate(types)}
    tensors |= {f"chain.{name}": each for name, each in chain.state_dict().items()}
    records: dict[str, Any] = {f"donors.{place}": each for place, each in mover.donors.items()}
    records |= {f"relation.{index}": each for index, each in enumerate(mover.relations)}
    plain: dict[str, Any] = {}
    for prefix, record in records.items():
        for name, value in ((each.name, getattr(record, each.name)) for each in fields(record)):
            if isinstance(value, np.ndarray):
                tensors[f"{prefix}.{name}"] = torch.tensor(np.ascontiguousarray(value))
            else:
                plain[f"{prefix}.{name}"] = value
    description = {
        "types": [described for described, _ in types],
        "chain": list(mover.donors),
        "variables": [head.variable for head in chain.laws.heads],
        "relations": [type(each).__name__.lower() for each in mover.relations],
        "regressions": view.regressions,
        "orders": view.orders,
        "fields": plain,
        "fixed": sorted(mover.fixed),
        "redrawn": sorted(mover.redrawn),
        "constants": list(mover.constants.items()),
        "noise_share": chain.noise,
    }
    return Stored(description, tensors)


def loaded(stored: Stored, task: Task) -> tuple[Mover, View]:
    described, tensors = stored
    columns = zip(filter(is_released, task.schema.columns), described["types"], strict=True)
    types = OwnTypes(
        [OwnType.load(*each, tensors[f"examples.{place}"]) for place, each in enumerate(columns)]
    )
    laws = Laws([Variable(*each) for each in described["variables"]], len(task.groups))
    chain = Chain(laws, task.counts.sum(1), len(set(described["fixed"]) & set(described["chain"])))
    chain.load_state_dict({name: tensors[f"chain.{name}"] for name in chain.state_dict()})
    chain.noise = described["noise_share"]

    def record(kind: type[Record], prefix: str) -> Record:
        return kind(*(_field(f"{prefix}.{each.name}", described["fields"], tensors) for each in fields(kind)))

    donors = {place: record(Donors, f"donors.{place}") for place in described["chain"]}
    kinds: dict[str, Any] = {"lookup": Lookup, "formula": Formula}
    relations = [
        record(kinds[kind], f"relation.{index}") for index, kind in enumerate(described["relations"])
    ]
    regressions = [Regression(*each) for each in described["regressions"]]
    view = View([it._replace(weights=np.array(it.weights)) for it in regressions], described["orders"])
    fixed, redrawn, constants = described["fixed"], described["redrawn"], dict(described.get("constants", ()))
    return Mover(types, chain.eval(), donors, relations, fixed, redrawn, constants), view


def _field(name: str, plain: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Any:
    return plain[name] if name in plain else tensors[name].numpy()
