"""The output folder, which never holds a release beside another run's verdict or encoder."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._release.files import CLASSIFIER, DATA_SHEET, ENCODER, RELEASE, REPORT, VERDICT, recorded_in

VERDICT_FORMAT = 1

# Old files go in this order and new ones come in reverse, so the release is the first out and the last in.
FILES = (RELEASE, ENCODER, CLASSIFIER, VERDICT, REPORT, DATA_SHEET)

_REPORT_MARK = b'<meta name="generator" content="lagopt'


def refuse_unwritable(folder: Path) -> None:
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    if not nearest.is_dir():
        raise ValueError(f"{nearest} is not a folder. Choose another --out.")
    try:
        with tempfile.TemporaryFile(dir=nearest) as file:
            file.write(b"\0")  # A full disk may still take an empty file.
    except OSError as error:
        raise ValueError(f"{folder} cannot be written: {error.strerror}. Choose another --out.") from error


@dataclass(frozen=True)
class Folder:
    path: Path
    overwrite: bool = False

    @property
    def files(self) -> list[Path]:
        return [self.path / name for name in FILES]

    def verdict(self) -> dict[str, Any]:
        """What an earlier run of ours recorded here, if anything."""
        return recorded_in(self.path / VERDICT)

    def whole_verdict(self) -> dict[str, Any]:
        """The same, but a file that cannot be understood is an error."""
        recorded, path = self.verdict(), self.path / VERDICT
        if path.exists() and recorded.get("lagopt_verdict") != VERDICT_FORMAT:
            cause = "is from a newer lagopt: upgrade" if recorded else "is damaged: restore it"
            raise ValueError(f"{path} says how to read the table and which rows to leave out, and {cause}.")
        return recorded

    def check(self) -> None:
        """Refuse a folder that cannot be written or would lose something. Nothing is changed."""
        refuse_unwritable(self.path)
        for path in filter(os.path.lexists, self.files):
            if path.is_dir():
                raise ValueError(f"{path} is a folder, where a file must go. Move it, or change --out.")
            if not (self.overwrite or self._is_our_record(path)):
                raise ValueError(
                    f"{self.path} already holds {path.name}. Choose another --out, or pass --overwrite to "
                    "replace it. Two releases of the same rows can tell more than the limits allow."
                )

    @contextmanager
    def publishing(self) -> Iterator[Path]:
        """Gives a place to write. What was written there then takes the place of all the old files."""
        from lagopt.files import replacing_together

        with replacing_together(self.path, FILES) as partial:
            yield partial
            self.check()  # Another run may have ended here while this one trained.

    def _is_our_record(self, path: Path) -> bool:
        """The verdict and report of a run that missed its limits need not stop the next try."""
        if path.name in (REPORT, DATA_SHEET) and path.is_file():
            with path.open("rb") as file:
                return _REPORT_MARK in file.read(1024)
        return path.name == VERDICT and bool(self.verdict())
