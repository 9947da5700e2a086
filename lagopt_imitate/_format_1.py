"""Going on from a checkpoint of format 1, whose discriminators and critics were of another design."""

import math
import zipfile
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import torch

from ._environments import Spaces
from ._expert_data import ExpertData
from ._gail.objective import require_same_demonstrations
from ._policy import Architecture, Policy, policy_with

_POLICY = "0.policy."
_STEPS_PER_ROUND = 8


class SavedRun(NamedTuple):
    """What carries over. The file stays as it is, and the rest of the run is saved in `continued`."""

    policy: Policy
    multipliers: dict[str, float]
    rounds_left: int
    continued: Path


def format_1_run(
    path: str | PathLike[str] | None, spaces: Spaces, expert_data: ExpertData
) -> SavedRun | None:
    """None for any other file. The solver then reads it, or says what is wrong with it."""
    if path is None:
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                return None
        saved = torch.load(path, map_location="cpu", weights_only=True)
        if saved["lagopt_checkpoint"] != 1:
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
        0 if is_finished else max(1, math.ceil(steps_left / _STEPS_PER_ROUND)),
        Path(f"{Path(path)}.continued"),
    )
