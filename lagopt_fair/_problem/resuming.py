"""Tying a folder of checkpoints to one table and one split.

The solver compares only the rows that it judges on. On a changed table, rows that trained the saved encoder
could end up sealed, and the certificate would be worthless.
"""

import hashlib
import os
from os import PathLike
from pathlib import Path

from lagopt import Processes
from lagopt.files import replacing, require_room

from .._features.task import Rows
from .format_1 import NOTE, Format1Fit

_FINGERPRINT = "rows.sha256"
LEAST_ROOM = 2**17  # Bytes. A disk with less counts as full.


def claim_folder(folder: str | PathLike[str], *parts: Rows, format_1: Format1Fit | None) -> None:
    """Refuse checkpoints of other rows, or else mark the folder as belonging to these."""
    digest = hashlib.sha256()
    for part in parts:
        for name, tensor in part.tensors():
            digest.update(f"{name} {list(tensor.shape)}".encode() + tensor.cpu().numpy().tobytes())
    processes, mark = Processes(), Path(folder, _FINGERPRINT)
    with processes.together():
        if not processes.writes:
            return
        if os.path.lexists(folder) and not Path(folder).is_dir():
            raise ValueError(f"{folder} is not a folder. Give a folder for the checkpoints.")
        require_room(Path(folder), LEAST_ROOM)
        if any(Path(folder).glob("run-*.pt")):
            if not mark.is_file() or mark.read_text() != digest.hexdigest():
                raise ValueError(
                    f"The checkpoints in {folder} are of another table, or of other settings or another "
                    "seed. They are left as they are: to start afresh, delete them or give another folder."
                )
            if format_1 is not None:
                format_1.note_in(folder)
            return
        try:
            mark.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise ValueError(f"{folder} cannot be made: {error.strerror}. Give another folder.") from error
        Path(folder, NOTE).unlink(missing_ok=True)
        with replacing(mark) as partial:
            partial.touch(mode=0o600)
            partial.write_text(digest.hexdigest())
