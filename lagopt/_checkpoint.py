"""A run's state in a file: written whole or not at all, and read without running pickled code."""

import hashlib
import os
import zipfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .files import _naming, replacing, require_room

FORMAT = 2
_HASHED_AT_ONCE = 2**20


class CheckpointMismatch(Exception):
    """The saved state is not of this problem. The argument says what differs."""


class Checkpoint:
    """The file of one run. `identity` names what must be the same for the run to go on from it."""

    def __init__(self, path: str | os.PathLike[str], identity: Mapping[str, object]) -> None:
        self._path = Path(path)
        self._identity = dict(identity)

    def read(self) -> dict[str, Any] | None:
        with _naming(self._path):
            if not self._path.exists():
                return None
        try:
            # torch.load does not look at the archive's checksums, so it would take damaged numbers.
            with zipfile.ZipFile(self._path) as archive:
                if damaged := archive.testzip():
                    raise zipfile.BadZipFile(damaged)
            saved = torch.load(self._path, map_location="cpu", weights_only=True)
            version = int(saved["lagopt_checkpoint"])
        except PermissionError as error:
            raise ValueError(f"The checkpoint {self._path} cannot be read: {error.strerror}.") from error
        except Exception as error:
            raise self.refusal("is cut short, damaged, or not a lagopt checkpoint") from error
        if version > FORMAT:
            raise self.refusal(f"has format {version}, and needs a newer lagopt: this one reads {FORMAT}")
        # Only saved keys count, so that a setting added in a later release leaves older files valid.
        differing = [key for key, value in saved["identity"].items() if self._identity.get(key) != value]
        if differing:
            raise CheckpointMismatch(", ".join(differing))
        state: dict[str, Any] = saved["state"]
        return state

    def write(self, state: dict[str, Any]) -> None:
        content = {"lagopt_checkpoint": FORMAT, "identity": self._identity, "state": _plain(state)}
        with _naming(self._path):
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(self._path, sole_writer=True) as partial:
            partial.touch(mode=0o600)
            _save(content, partial)

    def require_room(self) -> None:
        """The next save is written beside the last."""
        require_room(self._path, self._path.stat().st_size)

    def refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"The checkpoint {self._path} {reason}. It is left as it is: "
            "to start afresh, delete it or give another path."
        )


def digest(*tensors: Tensor | None) -> str:
    """A short name for the shapes and bits of some tensors."""
    hashed = hashlib.sha256()
    for tensor in tensors:
        if tensor is not None:
            hashed.update(repr(tuple(tensor.shape)).encode())
            for part in tensor.detach().to_dense().flatten().split(_HASHED_AT_ONCE):
                packed = part.cpu().clone(memory_format=torch.contiguous_format)
                hashed.update(packed.view(torch.uint8).numpy().data)
    return hashed.hexdigest()[:16]


def require_same_terms(saved: tuple[float, Tensor], found: tuple[float, Tensor]) -> None:
    """Functions cannot be compared, but their values at a saved iterate can, but for another CPU's rounding.

    Without this, a saved "met" could be reported of terms or data that were never judged.
    """
    then, now = (
        torch.tensor([objective, *values.tolist()], dtype=torch.float64)
        for objective, values in (saved, found)
    )
    if then.shape != now.shape or not torch.allclose(then, now, rtol=1e-4, atol=1e-9, equal_nan=True):
        raise CheckpointMismatch("the values of the terms, or the data they are judged on")


def _save(content: dict[str, Any], path: Path) -> None:
    with path.open("wb") as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:
            # After a failed write, torch fails again in closing its archive, and that error hides the cause.
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise


def _plain(value: Any) -> Any:
    """What `torch.load(weights_only=True)` can read back. Anything else fails now, and not on resuming."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Tensor) or value is None or type(value) in (bool, int, float, str, bytes, Counter):
        return value
    if isinstance(value, Mapping):
        return {_plain(key): _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        parts = [_plain(part) for part in value]
        return parts if isinstance(value, list) else tuple(parts)
    raise ValueError(
        f"A checkpoint cannot hold a {type(value).__name__}. Keep only tensors and plain Python values "
        "in the state_dict of the model, the optimiser and the scheduler."
    )
