"""From the options of a command to an estimator's parameters and its table sample."""

from pathlib import Path
from typing import Any

from .._estimator import FairEncoder
from .._features.label import Label
from .._problem.config import Config
from .._problem.reading import read_sample
from .._problem.terms import constraints_of, refuse_repeated_limits
from .._release.staging import refuse_id_like_z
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
    if (labels := sample.known_labels()) is not None and params["objective"] != {"label": 1.0}:
        with sample.error_context():  # The encoder passes over a bad label that no term needs.
            Label.learn(labels, params["positive"])
    return FairEncoder(**params), sample


def params_and_sample(
    path: Path, reading: ReadOptions, settings: dict[str, Any]
) -> tuple[dict[str, Any], TableSample]:
    label, id_column = settings.pop("label"), settings.pop("id_column")
    refuse_repeated_limits(settings["limits"], settings["sensitive"])
    constraints_of(settings["limits"], settings["confidence"])  # A bad limit need not wait for a long read.
    if label is None and settings["positive"] is not None:
        raise ValueError("--positive names a class of the label, so it needs --label COL.")
    table = Table(path, reading)
    roles = {
        "--sensitive": settings.pop("sensitive"),
        "--label": [label],
        "--id": [id_column],
        "--row-id": [settings.pop("row_id", None)],
        "--drop": settings.pop("drop"),
        "--type": list(settings["types"]),
    }
    columns = checks.columns_by_role(table, roles)
    id_column = next(iter(columns["--id"]), None)
    for name in columns["--id"] + columns["--row-id"]:
        refuse_id_like_z(name)
    settings["types"] |= dict.fromkeys(columns["--drop"] + columns["--row-id"], "drop")
    settings["progress"] = None if is_writer() else False
    params = settings | {"sensitive": columns["--sensitive"], "id_column": id_column}
    return params, read_sample(Config.of(params), table, label)
