"""The one place that looks at what a term declares. All other code reads the `TermInfo` made here."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields
from typing import Any

from torch import nn

from ._protocols import Adversary, Estimate, Hints, Sense

Audit = Callable[[Iterable[Any], Iterable[Any]], Estimate]


class Wrapper:
    """Marks a constraint that only puts a limit on its first part."""


@dataclass(frozen=True)
class TermInfo:
    """What an objective or a constraint declares. A hook that it lacks is None.

    Attributes:
        term: The term itself.
        sense: None for an objective or a plain function.
        parts: The same for each term that it is made of.
        wrapped: The part whose value it returns unchanged, as `at_most` does with no surrogate.
        hints: As they were when it was inspected. `prepare` may change them.
    """

    term: object
    sense: Sense | None
    parts: tuple["TermInfo", ...]
    wrapped: "TermInfo | None"
    prepare: Callable[[Any], None] | None
    adversaries: Callable[[], Iterable[Adversary[Any]]] | None
    audit: Audit | None
    hints: Hints

    def walk(self) -> Iterator["TermInfo"]:
        """This record, followed by those of its parts at any depth."""
        yield self
        for part in self.parts:
            yield from part.walk()


def inspect_term(term: object) -> TermInfo:
    """Read a term's hooks and hints.

    >>> import torch
    >>> from lagopt import at_most
    >>> info = inspect_term(at_most(torch.sum, 1.0, tolerance=0.01))
    >>> info.hints.tolerance, info.audit
    (0.01, None)
    """
    declared = {field.name: getattr(term, field.name, None) for field in fields(Hints)}
    hints: dict[str, Any] = {name: value for name, value in declared.items() if not _is_foreign(value)}
    sense = getattr(term, "sense", None)
    parts = tuple(inspect_term(part) for part in _parts(term) if callable(part) or _is_an_owner(part))
    return TermInfo(
        term=term,
        sense=sense if isinstance(sense, Sense) else None,
        parts=parts,
        wrapped=parts[0] if isinstance(term, Wrapper) and len(parts) == 1 else None,
        prepare=_hook(term, "prepare"),
        adversaries=_listing(term, "adversaries"),
        audit=_hook(term, "audit"),
        hints=Hints(**hints),
    )


def walk(terms: Iterable[object]) -> list[TermInfo]:
    """The records of these terms and of all their parts, each once."""
    return list({id(info.term): info for term in terms for info in inspect_term(term).walk()}.values())


def require_audit_kept(name: str, info: TermInfo) -> None:
    """Only a constraint's own audit is run, so one without must not stand on a term that needs one."""
    if info.audit is not None:
        return
    inner = [each.term for each in info.walk()]
    inner += [module for term in inner if isinstance(term, nn.Module) for module in term.modules()]
    if any(_hook(term, "audit") for term in inner):
        raise ValueError(
            f"Constraint '{name}' is made of a term that has an audit, and has none itself, so it could be "
            "called met when it is not. Give it an audit(validation, training) that calls that term's, or "
            "build it with at_most and weighted_sum, which keep audits."
        )


def _hook(term: object, name: str) -> Any:
    found = getattr(term, name, None)
    return found if callable(found) else None


def _listing(term: object, name: str) -> Callable[[], Iterable[Any]] | None:
    """A hook that lists things, or the list itself. Anything else has that name by chance."""
    found = getattr(term, name, None)
    if isinstance(found, list | tuple | nn.ModuleList):
        return lambda: found
    if not callable(found) or isinstance(found, nn.Module):
        return None
    try:
        inspect.signature(found).bind()
    except TypeError:
        return None
    return found  # type: ignore[no-any-return]


def _is_an_owner(part: object) -> bool:
    return any(_hook(part, name) for name in ("adversaries", "prepare", "audit", "parts"))


def _is_foreign(hint: object) -> bool:
    """Whether it is absent, or is a method or a submodule that has a hint's name by chance."""
    return hint is None or callable(hint)


def _parts(term: object) -> Iterable[object]:
    if isinstance(term, functools.partial):
        return [term.func]
    if getattr(term, "__name__", None) in ("__call__", "forward"):
        return [getattr(term, "__self__", None)]
    if inspect.isfunction(term) and hasattr(term, "__wrapped__"):
        return [term.__wrapped__]
    listing = _listing(term, "parts")
    parts = () if listing is None else listing()
    return parts if isinstance(parts, Iterable) else ()
