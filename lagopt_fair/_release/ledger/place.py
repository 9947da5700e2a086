"""Where an encoder's ledger is: beside its file or, until it has one, in a temporary folder."""

import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

from lagopt.files import add_folder

from ..files import LEDGER
from .series import RECORD, entries_in, entry_name, fingerprint


class Ledger:
    """The folder that holds an encoder's series.

    Attributes:
        encoder_file: The file that the encoder was loaded from, if it was.
        is_from_pickle: Whether the encoder came out of a pickle with no lasting ledger.
    """

    def __init__(self, folder: Path | None = None, encoder_file: Path | None = None) -> None:
        self._lasting, self.encoder_file = folder and folder.absolute(), encoder_file
        self._temporary: Path | None = None
        self.is_from_pickle = False

    @classmethod
    def beside(cls, encoder_file: Path) -> "Ledger":
        """A link to the file leads to the same ledger."""
        real = encoder_file.resolve()
        return cls(real.parent / LEDGER, real)

    @property
    def folder(self) -> Path:
        """It is made when the first file is entered."""
        if self._lasting is not None:
            return self._lasting
        if self._temporary is None:
            self._temporary = Path(tempfile.mkdtemp(prefix="lagopt-"))
            weakref.finalize(self, shutil.rmtree, self._temporary, ignore_errors=True)
        return self._temporary / LEDGER

    def copy_to(self, folder: Path, key: bytes) -> None:
        """Add this encoder's entries to another ledger. A temporary one then gives way to it."""
        own = self._lasting or self._temporary
        if own is not None and self.folder.resolve() != folder.resolve():
            for series in self.folder.glob(f"{fingerprint(key)}*"):
                _merge(series, folder / series.name)
        if self._lasting is None:
            self._lasting, self.is_from_pickle = folder.absolute(), False

    def move_to(self, folder: Path, key: bytes) -> None:
        """Go on in another ledger, with the entries so far."""
        self.copy_to(folder, key)
        self._lasting = folder.absolute()

    def __deepcopy__(self, _: object) -> "Ledger":
        """A copy of an encoder hands out the same z, so its files belong in the same ledger."""
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A temporary folder ends with its process, so its files go into the pickle."""
        root = None if self._lasting else self._temporary
        files = {} if root is None else {p.relative_to(root): p.read_bytes() for p in root.rglob("*.*")}
        return {"lasting": self._lasting, "encoder_file": self.encoder_file, "files": files}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Ledger.__init__(self, state["lasting"], state["encoder_file"])
        self.is_from_pickle = self._lasting is None
        for name, content in state["files"].items():
            path = self.folder.parent / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def _merge(series: Path, into: Path) -> None:
    into.parent.mkdir(mode=0o700, exist_ok=True)
    into.mkdir(mode=0o700, exist_ok=True)
    known = {(entry / RECORD).read_bytes() for entry in entries_in(into)}
    for entry in entries_in(series):
        if (entry / RECORD).read_bytes() not in known:
            with tempfile.TemporaryDirectory(prefix=".partial-", dir=into) as scratch:
                copy = shutil.copytree(entry, Path(scratch, entry.name))
                while not add_folder(copy, into / entry_name(len(entries_in(into)) + 1)):
                    pass
