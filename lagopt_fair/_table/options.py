"""What the user says about a file that the file cannot say itself."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .._options import Option, OptionError

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What a file cannot say of itself. Each has a flag of the same name on the command line.

    Attributes:
        separator: One character, "tab" or "space". By default it is found from the first lines.
        decimal: "." or ",", and the other then marks thousands. By default ".", or "," where the numbers
            between semicolons or tabs show it.
        encoding: By default UTF-8, UTF-16 with a byte-order mark, or cp1252.
        skip_rows: Lines to pass over before looking for the header.
        names: The column names of a file that has no header.
        missing: More spellings of a missing value.
        sheet: Needed when a workbook has several sheets with data.
        drop_rows: Pairs of a column and a value whose rows are left out.
    """

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int = 0
    names: Sequence[str] | None = None
    missing: Sequence[str] = ()
    sheet: str | None = None
    drop_rows: Sequence[tuple[str, str]] = ()

    def __post_init__(self) -> None:
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise OptionError(
                Option("separator"), f" is {self.separator!r}. Give one character, 'tab' or 'space'."
            )
        if self.decimal not in (None, ".", ","):
            raise OptionError(Option("decimal"), f" is {self.decimal!r}. Give '.' or ','.")
        if self.skip_rows < 0:
            raise OptionError(
                Option("skip_rows"), f" is {self.skip_rows}. Give a number of lines, 0 or more."
            )
        try:
            "".encode(self.codec or "utf-8")
        except LookupError:
            raise OptionError(
                Option("encoding"),
                f" is {self.encoding!r}, which is not a known text encoding. Give a name such as utf-8, "
                "cp1252 or utf-16.",
            ) from None

    @property
    def delimiter(self) -> str | None:
        return None if self.separator is None else _SEPARATOR_NAMES.get(self.separator, self.separator)

    @property
    def codec(self) -> str | None:
        """The encoding, in the form that also accepts the byte-order mark that Excel writes."""
        name = codecs.lookup(self.encoding).name if self.encoding else None
        return "utf-8-sig" if name == "utf-8" else name


@dataclass(frozen=True, kw_only=True)
class LaterOptions(ReadOptions):
    """Those of a table that a fitted encoder is applied to, with what the fit saw.

    Attributes:
        kept_at_fit: For a column of `drop_rows` with few values, those of the rows that the fit kept.
        may_be_western: False if the fit's text was not cp1252, so that this table's is unlikely to be.
    """

    kept_at_fit: Mapping[str, Sequence[str]] = field(default_factory=dict)
    may_be_western: bool = True

    @classmethod
    def of(cls, options: ReadOptions) -> "LaterOptions":
        return cls(**vars(options))
