"""Where an encoder's ledger is: beside its file or, until it has one, in a temporary folder."""

import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lagopt.files import add_folder

from ..._options import Option, OptionError
from ..files import LEDGER
from .series import RECORD, Series, entries_in, entry_name, fingerprint


class Ledger:
    """The folder that holds an encoder's series.

    Attributes:
        encoder_file: The file that the encoder was loaded from, if it was.
        expected: The names of the series that it is known to have had, as when the encoder was saved.
    """

    def __init__(
        self, folder: Path | None = None, encoder_file: Path | None = None, expected: Sequence[str] = ()
    ) -> None:
        self._lasting, self.encoder_file, self.expected = folder and folder.absolute(), encoder_file, expected
        self._temporary: Path | None = None
        self._is_from_pickle = False

    @classmethod
    def beside(cls, encoder_file: Path, expected: Sequence[str]) -> "Ledger":
        """A link to the file leads to the same ledger."""
        real = encoder_file.resolve()
        return cls(real.parent / LEDGER, real, expected)

    @property
    def folder(self) -> Path:
        """It is made when the first file is entered."""
        if self._lasting is not None:
            return self._lasting
        if self._temporary is None:
            self._temporary = Path(tempfile.mkdtemp(prefix="lagopt-"))
            weakref.finalize(self, shutil.rmtree, self._temporary, ignore_errors=True)
        return self._temporary / LEDGER

    def series_of(self, key: bytes) -> list[str]:
        """The names of this encoder's series, with any that are lost."""
        found = self.folder.glob(f"{fingerprint(key)}*") if self._lasting or self._temporary else ()
        return sorted({*self.expected, *(each.name for each in found)})

    def require(self, series: Series) -> None:
        """Raise if a file of this series would be judged without some that the recipient has."""
        if self._is_from_pickle and self._lasting is None:
            raise ValueError(
                "This encoder came out of a pickle, and has no lasting ledger, so its files could not be "
                "judged together. Give write_release the same folder as ledger= every time, or save the "
                "encoder and load it from there."
            )
        if series.folder.name in self.expected and not series.folder.is_dir():
            raise lost_files(
                f"This encoder has released files that the ledger {self.folder} lacks", "the ledger"
            )

    def copy_to(self, folder: Path, key: bytes) -> None:
        """Add this encoder's entries to another ledger. A temporary one then gives way to it."""
        own = self._lasting or self._temporary
        if own is not None and self.folder.resolve() != folder.resolve():
            for series in self.folder.glob(f"{fingerprint(key)}*"):
                _merge(series, folder / series.name)
        if self._lasting is None:
            self._lasting = folder.absolute()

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
        return {"place": (self._lasting, self.encoder_file, self.expected), "files": files}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Ledger.__init__(self, *state["place"])
        self._is_from_pickle = True
        for name, content in state["files"].items():
            path = self.folder.parent / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def lost_files(cause: str, what: str) -> OptionError:
    return OptionError(
        f"{cause}, so a new file cannot be judged together with them. Put {what} back. Or, if the file is "
        "for someone who has no earlier one, name them with ",
        Option("recipient"),
        ".",
    )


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
