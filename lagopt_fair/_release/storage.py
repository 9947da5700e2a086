"""A stored encoder or classifier: safetensors with JSON metadata, and no pickle. See docs/formats.md."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from os import PathLike
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from lagopt.files import WeightsFile

from .._features.groups import Groups
from .._features.label import Label
from .._features.schema import Schema
from .._features.task import Task
from .._forms import FORMS
from .._forms.form import Stored
from .._table.chunks import error_context
from .._verdict import Verdict
from .file_limits import FileLimit, file_limits_by_name
from .fitted import Fitted

Kind = Literal["encoder", "classifier"]

_FILES = {
    "encoder": WeightsFile("encoder", format=2, mode=0o600),  # It holds the key to the noise.
    "classifier": WeightsFile("classifier", format=1, mode=0o600),
}
_UNNAMED_FORM = "gaussian"  # Format 1 had no other.
_PLAIN_FIELDS = (
    "input_columns",
    "has_names",
    "id_column",
    "objective_value",
    "group_rows",
    "rows",
    "persons",
    "seed",
)


class Contents(NamedTuple):
    """A fit and its estimator's parameters.

    Attributes:
        classes: For a classifier, the value of each class of the label.
        series: The names of the series in an encoder's ledger, by which their loss is noticed.
    """

    fitted: Fitted
    params: Mapping[str, Any]
    classes: NDArray[Any] | None = None
    series: Sequence[str] = ()


def save(path: str | PathLike[str], contents: Contents) -> None:
    fitted, params, classes, series = contents
    if classes is not None and not _is_plain(classes):
        raise ValueError("Only classes that are text, numbers or booleans can be saved. Convert y to those.")
    of_classifier = {} if classes is None else {"classes": classes, "classes_dtype": classes.dtype.str}
    task, own = fitted.task, fitted.form.store()
    plain = {name: value for name, value in params.items() if _is_plain(value)}
    described = json.dumps(
        {
            "params": {name: value for name, value in plain.items() if name not in ("device", "checkpoint")},
            "own_params": sorted(params.keys() - plain.keys()),
            "schema": task.schema.to_json(),
            "groups": task.groups.to_json(),
            "label": task.label and task.label.to_json(),
            "form": fitted.form.name,
            **own.description,
            **of_classifier,
            "verdict": {name: dataclasses.asdict(each) for name, each in fitted.verdict.items()},
            "label_column": fitted.label_column,
            "reading": fitted.reading,
            "series": list(series),
            "file_limits": [dataclasses.asdict(each) for each in fitted.file_limits],
            "history": fitted.history.reset_index().to_dict("list"),
            **{name: getattr(fitted, name) for name in _PLAIN_FIELDS},
        },
        default=_listed,
    )
    key = torch.tensor(list(fitted.key), dtype=torch.uint8)
    _FILES["encoder" if classes is None else "classifier"].write(
        path, described, {"counts": task.counts, "ledger_key": key, **own.tensors}
    )


def load(path: str | PathLike[str], given: Mapping[str, Any], kind: Kind) -> Contents:
    """The fit and its parameters, with those `given` in place of the stored ones."""
    described, tensors = _read(path, kind)
    stored = json.loads(described)
    params = ({"form": _UNNAMED_FORM} if kind == "encoder" else {}) | stored["params"] | dict(given)
    if "network" in stored["own_params"] and "network" not in given:
        raise ValueError(f"{path} was fitted with a network of your own. Pass it: load(path, network=...).")
    if (name := stored.get("form", _UNNAMED_FORM)) not in FORMS:
        raise ValueError(f"{path} holds z in the form {name!r}, which this lagopt lacks. Upgrade lagopt.")
    label = stored["label"] and Label.from_json(stored["label"])
    task = Task(
        Schema.from_json(stored["schema"]), Groups.from_json(stored["groups"]), label, tensors["counts"]
    )
    with error_context(str(path)):
        form = FORMS[name].load(Stored(stored, tensors), task, params)
    verdict = {
        name: Verdict(**{**each, "interval": tuple(each["interval"])})
        for name, each in stored["verdict"].items()
    }
    listed = stored.get("file_limits")
    fitted = Fitted(
        task=task,
        form=form,
        verdict=verdict,
        label_column=stored.get("label_column"),
        reading=stored.get("reading"),
        file_limits=file_limits_by_name(verdict)
        if listed is None
        else [FileLimit(**each) for each in listed],
        key=_ledger_key(tensors),
        history=pd.DataFrame(stored["history"]).set_index("step"),
        **{name: stored[name] for name in _PLAIN_FIELDS},
    )
    classes = np.array(stored["classes"], dtype=stored["classes_dtype"]) if kind == "classifier" else None
    return Contents(fitted, params, classes, stored.get("series", ()))


def _ledger_key(tensors: Mapping[str, Tensor]) -> bytes:
    """Format 1 has none, but its tensors hold the key of the noise."""
    if "ledger_key" in tensors:
        return bytes(tensors["ledger_key"].tolist())
    return hashlib.sha256(
        b"ledger" + b"".join(tensors[name].numpy().tobytes() for name in sorted(tensors))
    ).digest()


def _read(path: str | PathLike[str], kind: Kind) -> tuple[str, dict[str, Tensor]]:
    try:
        return _FILES[kind].read(path)
    except ValueError as error:
        other, refusal = "classifier" if kind == "encoder" else "encoder", str(error)
        with suppress(ValueError):
            _FILES[other].read(path)
            refusal = f"{path} holds no {kind}, but a fitted {other}. Open it with Fair{other.title()}.load."
        raise ValueError(refusal) from error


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
