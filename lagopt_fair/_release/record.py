"""What was found of one file, before it was handed out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

Part = Literal[
    "z",
    "the ids",
    "the order of the rows",
    "a person's several rows",
    "the earlier files",
    "the earlier files (with people who left)",
    "all later files",
    "who is in the file",
]


@dataclass(frozen=True)
class FileCheck:
    """One limit, against some parts of what the recipient gets.

    Attributes:
        name: The limit's.
        sense: "<=", or ">=" for a ratio.
        parts: What was read together: "z", "the ids", "the order of the rows", "a person's several rows",
            "the earlier files", "the earlier files (with people who left)", "who is in the file", or
            "all later files": those after the first.
        value: The figure on the file. It is `exact` for levels alone, and otherwise what a probe reached.
        at_best: The end of its interval that is better for the limit.
        over: Whether even that end breaks the limit, so that the file is refused.
    """

    name: str
    limit: float
    sense: str
    parts: Sequence[Part]
    value: float
    at_best: float
    exact: bool
    over: bool


@dataclass(frozen=True)
class FileRecord:
    """One file's record. It holds totals only.

    Attributes:
        file: The file's name.
        sha256: Of its bytes. It is empty for a file that was refused.
        date: When it was judged, in UTC.
        table: The input's name.
        recipient: None for the series that has no name.
        groups: The rows of each group, as far as the table tells.
        new: The people whom the recipient had not been given before.
        unchanged: Those whose z is that of their last file.
        changed: Those whose rows now give another z.
        kept_earlier: Whether the changed people got the z that they had.
        has_ids: If false, a row's position stands for the person.
        row_id: The column with each row's own key, if there is one.
        shuffled: Whether the rows are in another order than the table's.
        pseudonyms: Whether the ids were replaced.
        notes: What could not be judged, and why.
    """

    file: str
    sha256: str
    date: str
    table: str
    table_sha256: str
    recipient: str | None
    columns: Sequence[str]
    rows: int
    groups: Mapping[str, int]
    new: int
    unchanged: int
    changed: int
    kept_earlier: bool
    has_ids: bool
    row_id: str | None
    shuffled: bool
    pseudonyms: bool
    checks: Sequence[FileCheck]
    notes: Sequence[str]

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "FileRecord":
        return cls(**{**stored, "checks": [FileCheck(**each) for each in stored["checks"]]})
