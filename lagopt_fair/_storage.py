"""The stored encoder: one safetensors file with JSON metadata, and no pickle. See docs/fairness.md."""

import copy
import dataclasses
import json
from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from lagopt import ObjectiveTerm, RandomStream, weighted_sum
from lagopt.files import WeightsFile

from ._features import Groups, Label, Schema
from ._fit.fitted import Fitted
from ._fit.terms import weighted_objectives
from ._fit.verdict import Verdict
from ._model.encoder import Encoded, Encoder
from ._model.task import Rows, Task

_FILE = WeightsFile("encoder", format=1, mode=0o600)  # It holds the key to the noise.


def save(path: str | PathLike[str], fitted: Fitted, params: Mapping[str, Any]) -> None:
    task = fitted.task
    tensors = {"key": torch.tensor(list(fitted.key), dtype=torch.uint8), "counts": task.counts}
    tensors |= _modules(fitted.encoder, fitted.objective).state_dict()
    plain = {name: value for name, value in params.items() if _is_plain(value)}
    described = json.dumps(
        {
            "params": {name: value for name, value in plain.items() if name not in ("device", "checkpoint")},
            "own_params": sorted(params.keys() - plain.keys()),
            "schema": task.schema.to_json(),
            "groups": task.groups.to_json(),
            "label": task.label and task.label.to_json(),
            "n_components": fitted.encoder.n_components,
            "sees_group": bool(fitted.encoder.n_groups),
            "least_std": fitted.encoder.least_std,
            "gain": fitted.encoder.gain,
            "noise_share": fitted.encoder.noise_share,
            "verdict": {name: dataclasses.asdict(each) for name, each in fitted.verdict.items()},
            "history": fitted.history.reset_index().to_dict("list"),
            **{name: getattr(fitted, name) for name in _PLAIN_FIELDS},
        },
        default=_listed,
    )
    _FILE.write(path, described, tensors)


def load(path: str | PathLike[str], given: Mapping[str, Any]) -> tuple[Fitted, dict[str, Any]]:
    """The fit and its parameters, with those `given` in place of the stored ones."""
    described, tensors = _FILE.read(path)
    stored = json.loads(described)
    params = stored["params"] | dict(given)
    absent = set(stored["own_params"]) - given.keys()
    if "network" in absent:
        raise ValueError(f"{path} was fitted with a network of your own. Pass it: load(path, network=...).")
    label = stored["label"] and Label.from_json(stored["label"])
    task = Task(
        Schema.from_json(stored["schema"]), Groups.from_json(stored["groups"]), label, tensors["counts"]
    )
    with RandomStream(0, torch.device("cpu")):
        encoder = Encoder(
            task,
            stored["n_components"],
            copy.deepcopy(params.get("network")),
            needs_sensitive=stored["sees_group"],
            least_std=stored["least_std"],
            gain=stored["gain"],
        )
        encoder.noise_share = stored["noise_share"]
        scores = "objective" not in absent and any(name.startswith("objective.") for name in tensors)
        objective = _objective(params["objective"], encoder, task) if scores else None
    modules = _modules(encoder, objective)
    try:
        modules.load_state_dict({name: t for name, t in tensors.items() if name.split(".")[0] in modules})
    except RuntimeError as error:
        raise ValueError(f"The weights in {path} do not fit the networks given: {error}") from error
    modules.eval().to(params.get("device", "cpu"))
    fitted = Fitted(
        task=task,
        encoder=encoder,
        objective=objective,
        key=bytes(tensors["key"].tolist()),
        verdict={
            name: Verdict(**{**each, "interval": tuple(each["interval"])})
            for name, each in stored["verdict"].items()
        },
        history=pd.DataFrame(stored["history"]).set_index("step"),
        **{name: stored[name] for name in _PLAIN_FIELDS},
    )
    return fitted, params


_PLAIN_FIELDS = (
    "input_columns",
    "has_names",
    "id_column",
    "objective_value",
    "rate",
    "group_rows",
    "rows",
    "persons",
    "seed",
)


def _modules(encoder: Encoder, objective: nn.Module | None) -> nn.ModuleDict:
    return nn.ModuleDict({"encoder": encoder} | ({} if objective is None else {"objective": objective}))


def _objective(stated: Any, encoder: Encoder, task: Task) -> ObjectiveTerm[Encoded] | None:
    try:
        terms = weighted_objectives(stated)
    except ValueError:
        return None  # Its plugin is not installed here, which must not stop a release.
    schema, zeros = task.schema, torch.zeros(2, dtype=torch.long)
    widths = (schema.n_flags, len(schema.category_sizes), len(schema.bin_shares))
    flags, categories, bins = (zeros[:, None].expand(2, width) for width in widths)
    output = encoder.eval()(Rows(zeros, zeros, zeros, flags, categories, bins, task))
    for _, term in terms:
        if hasattr(term, "prepare"):
            term.prepare(output)
    return weighted_sum(*terms)


def _is_plain(value: object) -> bool:
    try:
        json.dumps(value, default=_listed)
    except TypeError:
        return False
    return True


def _listed(value: object) -> Any:
    if isinstance(value, np.generic | np.ndarray | pd.Index):
        return value.tolist()
    raise TypeError(f"A {type(value).__name__} is not JSON.")
