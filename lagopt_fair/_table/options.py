"""What the user says about a file that the file cannot say itself."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True)
class ReadOptions:
    separator: str | None = None  # One character, "tab" or "space". None: found from the first lines.
    decimal: str | None = None  # "." or ",", and the other then marks thousands. None: "." and no marks.
    encoding: str | None = None  # None: UTF-8.
    skip_rows: int = 0  # Lines to pass over before looking for the header.
    names: Sequence[str] | None = None  # The column names of a file that has no header.
    missing: Sequence[str] = ()  # More spellings of a missing value.
    sheet: str | None = None  # Needed when a workbook has several sheets with data.
    drop_rows: Sequence[tuple[str, str]] = ()  # Columns, each with a value whose rows are left out.

    def __post_init__(self) -> None:
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise ValueError(f"--separator is {self.separator!r}. Give one character, 'tab' or 'space'.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal is {self.decimal!r}. Give '.' or ','.")
        if self.skip_rows < 0:
            raise ValueError(f"--skip-rows is {self.skip_rows}. Give a number of lines, 0 or more.")
        try:
            "".encode(self.codec)
        except LookupError:
            raise ValueError(
                f"--encoding is {self.encoding!r}, which is not a known text encoding. "
                "Give a name such as utf-8, cp1252 or utf-16."
            ) from None

    @property
    def delimiter(self) -> str | None:
        return None if self.separator is None else _SEPARATOR_NAMES.get(self.separator, self.separator)

    @property
    def codec(self) -> str:
        """The encoding, in the form that also accepts the byte-order mark that Excel writes."""
        name = codecs.lookup(self.encoding or "utf-8").name
        return "utf-8-sig" if name == "utf-8" else name
