"""From the options of a command to an estimator's parameters and its table sample."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from .._estimator import FairEncoder
from .._features.label import Label
from .._problem.config import Config
from .._problem.reading import read_sample
from .._problem.terms import constraints_of, refuse_repeated_limits
from .._release.staging import refuse_id_like_z
from .._stating import all_faults_at_once
from .._table.options import ReadOptions
from .._table.read import Table
from .._table.sample import TableSample
from . import checks
from .console import is_writer


def encoder_and_sample(
    path: Path, reading: ReadOptions, settings: dict[str, Any]
) -> tuple[FairEncoder, TableSample]:
    settings["objective"] = settings["objective"] or "reconstruction"
    params, sample = params_and_sample(path, reading, settings)
    return FairEncoder(**params), sample


def params_and_sample(
    path: Path, reading: ReadOptions, settings: dict[str, Any], *, decides: bool = False
) -> tuple[dict[str, Any], TableSample]:
    """`decides` is for a classifier."""
    label, row_id, drop = settings.pop("label"), settings.pop("row_id", None), settings.pop("drop")
    refuse_repeated_limits(settings["limits"], settings["sensitive"])
    constraints_of(settings["limits"], settings["confidence"])  # A bad limit need not wait for a long read.
    if label is None and settings["positive"] is not None:
        raise ValueError("--positive names a class of the label, so it needs --label COL.")
    table = Table(path, reading)
    roles = {
        "--sensitive": settings["sensitive"],
        "--label": [label],
        "--id": [settings["id_column"]],
        "--row-id": [row_id],
        "--drop": drop,
        "--type": list(settings["types"]),
    }
    settings["progress"] = None if is_writer() else False
    left_out = dict.fromkeys(filter(None, [*drop, row_id]), "drop")
    as_typed = Config.of(settings | {"types": settings["types"] | left_out})
    if decides:
        as_typed = replace(as_typed, objective="label", decides=True)
    with all_faults_at_once(as_typed, settings["random_state"] or 0, table, label, checks_label=True):
        columns = checks.columns_by_role(table, roles)
        for name in columns["--id"] + columns["--row-id"]:
            refuse_id_like_z(name)
        params = settings | {
            "sensitive": columns["--sensitive"],
            "id_column": next(iter(columns["--id"]), None),
            "types": settings["types"] | dict.fromkeys(columns["--drop"] + columns["--row-id"], "drop"),
        }
        sample = read_sample(Config.of(params), table, label)
        labels = sample.known_labels()
        if labels is not None and not decides and params["objective"] != {"label": 1.0}:
            with sample.error_context():  # The encoder passes over a bad label that no term needs.
                Label.learn(labels, params["positive"])
    return params, sample
