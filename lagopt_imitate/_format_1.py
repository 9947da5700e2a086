"""Going on from a checkpoint of format 1, whose discriminators and critics were of another design."""

import hashlib
import math
import struct
import zipfile
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch

from ._environments import Spaces
from ._expert_data import ExpertData
from ._gail.limits import EpisodeLimit
from ._gail.objective import require_same_demonstrations
from ._policy import Architecture, Policy, policy_with

_POLICY = "0.policy."
_STEPS_PER_ROUND = 8


class SavedRun(NamedTuple):
    """What carries over. The file stays as it is, and the rest of the run is saved in `continued`."""

    policy: Policy
    multipliers: dict[str, float]
    steps: int
    history: pd.DataFrame
    rounds_left: int
    continued: Path


def format_1_run(
    path: str | PathLike[str] | None,
    spaces: Spaces,
    expert_data: ExpertData,
    limits: Sequence[EpisodeLimit],
    rounds: int,
    seed: int,
) -> SavedRun | None:
    """None for a file of any other format. The solver then reads it, or says what is wrong with it."""
    if path is None:
        return None
    try:
        # With mmap, no tensor is read until it is used.
        saved = torch.load(Path(path), map_location="cpu", weights_only=True, mmap=True)
        if saved["lagopt_checkpoint"] != 1:
            return None
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                return None
        state, search = saved["state"], saved["state"]["search"]
        modules = search["players"]["modules"]
        weights = {
            key.removeprefix(_POLICY): each for key, each in modules.items() if key.startswith(_POLICY)
        }
        policy = policy_with(weights, spaces, Architecture(len(weights["networks.0.network.0.bias"])))
    except Exception:
        return None
    require_same_demonstrations(modules["1._extra_state"], expert_data)
    _require_same_settings(saved["identity"], limits, rounds, seed)
    is_finished, latest = state["ending"] is not None, search["history"][-1]
    if is_finished:
        # The best iterate's tensors begin with the policy's.
        for parameter, best in zip(policy.parameters(), search["referee"]["best_weights"], strict=False):
            parameter.data.copy_(best)
    steps_left = search["schedule"]["end"] - search["schedule"]["step"]
    return SavedRun(
        policy,
        {
            key.removesuffix("_multiplier"): each
            for key, each in latest.items()
            if key.endswith("_multiplier")
        },
        state["steps"],
        pd.DataFrame(search["history"]).set_index("step"),
        0 if is_finished else max(1, math.ceil(steps_left / _STEPS_PER_ROUND)),
        Path(f"{Path(path)}.continued"),
    )


def _require_same_settings(
    identity: Mapping[str, Any], limits: Sequence[EpisodeLimit], rounds: int, seed: int
) -> None:
    saved_limits = [(name, number) for name, _, number, *_ in identity["the constraints or their limits"]]
    is_same = {
        "the limits": saved_limits == [(each.name, _as_stored(float(each.limit))) for each in limits],
        "rounds": identity["the solver's steps"] == rounds * _STEPS_PER_ROUND,
        "seed": identity["seed"] == seed,
    }
    if differing := [name for name, same in is_same.items() if not same]:
        raise ValueError(
            f"The checkpoint is of another run: it differs in {', '.join(differing)}. "
            "Delete it, or give another path."
        )


def _as_stored(limit: float) -> str:
    """Format 1 holds a hash of the limit's shape and its float64."""
    return hashlib.sha256(b"()" + struct.pack("d", limit)).hexdigest()[:16]
