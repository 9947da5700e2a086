"""What a fit needs to know of a folder of checkpoints of format 1, beside the state that the solver reads.

Such a fit was Gaussian. With a gap limit, it looked at the sealed rows after each run, and began another run
only if that look failed.
"""

import json
import zipfile
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from lagopt import Processes
from lagopt.files import replacing

# The solver saves the last run in today's format, so this file keeps what was known before.
NOTE = "format-1.json"


@dataclass(frozen=True)
class Format1Fit:
    """The last run of the folder, as it was found.

    Attributes:
        solver: Those of its settings that the fit chose.
        multipliers: By limit, the fields of a `Multiplier`, or a fixed number.
        ending: The name of its status and the detail, or None if it was interrupted.
        earlier: The rows of the history of each run before it.
    """

    solver: dict[str, Any]
    multipliers: dict[str, Any]
    ending: list[str] | None
    earlier: list[list[dict[str, float]]]

    def note_in(self, folder: str | PathLike[str]) -> None:
        with replacing(Path(folder, NOTE)) as partial:
            partial.touch(mode=0o600)
            partial.write_text(json.dumps({"lagopt_resumed_fit": 1, **asdict(self)}))


def format_1_fit(folder: str | PathLike[str] | None) -> Format1Fit | None:
    """None unless the folder was begun in format 1. Only the first process needs to have it."""
    if folder is None:
        return None
    processes = Processes()
    with processes.together():
        found = _read(Path(folder)) if processes.writes else None
    return processes.first(found)


def _read(folder: Path) -> Format1Fit | None:
    if not (paths := sorted(folder.glob("run-*.pt"))):
        return None
    path = paths[-1]
    try:
        last = _loaded(path)
        if last["lagopt_checkpoint"] != 1:
            path = folder / NOTE
            if not path.exists():
                return None
            noted = json.loads(path.read_text())
            return Format1Fit(noted["solver"], noted["multipliers"], noted["ending"], noted["earlier"])
        earlier = []
        for number in range(1, int(path.stem.removeprefix("run-"))):
            path = folder / f"run-{number}.pt"
            earlier.append(_loaded(path)["state"]["search"]["history"])
    except OSError as error:
        raise ValueError(f"The checkpoint {path} cannot be read: {error.strerror}.") from error
    except Exception as error:
        raise ValueError(
            f"The checkpoint {path} is cut short, damaged, or not a lagopt checkpoint. It is left as it is: "
            "to start afresh, delete its folder or give another."
        ) from error
    identity, ending = last["identity"], last["state"]["ending"]
    kinds = {"lr": float, "adversary_lr": float, "steps": int, "repairs": int}
    return Format1Fit(
        solver={name: kind(identity[f"the solver's {name}"]) for name, kind in kinds.items()},
        multipliers={
            name: each[1] if isinstance(each, tuple) else each
            for name, each in identity["multipliers"].items()
        },
        ending=ending and list(ending),
        earlier=earlier,
    )


def _loaded(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        if damaged := archive.testzip():  # torch.load does not look at the checksums.
            raise zipfile.BadZipFile(damaged)
    return torch.load(path, map_location="cpu", weights_only=True)
