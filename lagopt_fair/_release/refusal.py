"""The error for a file that is over a limit: which part leaks, and what to do."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._options import NamesOptions, Option, worded
from .._verdict import LimitNotMetError, Verdict
from .record import FileCheck, FileRecord, Part
from .report.wording import joined

Pieces = list[str | Option]


class FileRefusedError(NamesOptions, LimitNotMetError):
    """A file would break a limit beyond chance, so it was not written. It is a `LimitNotMetError`.

    Attributes:
        verdict: The fit's.
        record: What was found of the file.
        leaking: The parts that are to blame, as `FileCheck.parts` names them.
    """

    def __init__(self, verdict: Mapping[str, Verdict], record: FileRecord, leaking: Sequence[Part]) -> None:
        figures = " ".join(_figure(each) for each in record.checks if each.over)
        advice = [piece for part in leaking for piece in (" ", *_advice(part, record))]
        RuntimeError.__init__(self, f"{record.file} would break a limit. {figures}", *advice)
        self.verdict, self.record, self.leaking = verdict, record, list(leaking)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.verdict, self.record, self.leaking)

    def __str__(self) -> str:
        return worded(self, str)


def _figure(check: FileCheck) -> str:
    side = "least" if check.sense == "<=" else "most"
    return (
        f"From {joined(check.parts)}, {check.name} is {check.value:.3f} (allowing for chance, at {side} "
        f"{check.at_best:.3f}), and must be {check.sense} {check.limit:g}."
    )


def _advice(part: Part, record: FileRecord) -> Pieces:
    if part == "the ids":
        return ["The ids reveal the groups. Replace them with ", Option("pseudonyms"), "."]
    if part == "the order of the rows":
        return [
            "The order of the rows reveals the groups, and with no id they cannot be shuffled and joined "
            "again. Shuffle the table first, or name a column that tells its rows apart with ",
            Option("row_id"),
            ".",
        ]
    if part == "a person's several rows":
        return ["A person's several rows tell more together than one does. Release one row a person."]
    if part == "who is in the file":
        return [
            "The file has only some of the people whom the recipient knows, and that choice reveals the "
            "groups. Release them all. Or, if it is for someone who has no earlier file, name them with ",
            Option("recipient"),
            ".",
        ]
    if part.startswith("the earlier files"):
        remedy: Pieces = [
            "To release the earlier z of people whose rows have changed, use ",
            Option("keep_earlier"),
            ". ",
        ]
        return [
            "It leaks together with the earlier files, in which the same ",
            "people had another z. " if record.has_ids else "positions had another z. ",
            *(remedy if record.has_ids else []),
            "If it is for someone who has none of those files, name them with ",
            Option("recipient"),
            ".",
        ]
    which = "It is z itself that leaks" if part == "z" else "The later files leak when taken together"
    return [
        f"{which}. The limits were met on the population of the fit, and need not hold on a part of it or "
        "on other people. Release a table like that of the fit, or fit an encoder on rows like these."
    ]
