"""The one place that looks at what a term declares. All other code reads the `TermInfo` made here."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from difflib import get_close_matches
from typing import Any

from torch import Tensor, nn

from ._protocols import Adversary, Estimate, Hints, Sense

Audit = Callable[[Iterable[Any], Iterable[Any]], Estimate]


class Composed:
    """Our own composite terms, whose `parts` are all that they hold."""

    def parts(self) -> Sequence[object]:
        raise NotImplementedError

    def hints_from(self, parts: Sequence["TermInfo"]) -> Hints:
        raise NotImplementedError


class Wrapper(Composed):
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


@dataclass(frozen=True)
class Terms:
    """The records of a problem's objective and constraints."""

    objective: TermInfo
    constraints: Mapping[str, TermInfo]

    @classmethod
    def of(cls, objective: object, constraints: Mapping[str, object]) -> "Terms":
        return cls(inspect_term(objective), {name: inspect_term(each) for name, each in constraints.items()})

    def walk(self) -> list[TermInfo]:
        return walk([self.objective, *self.constraints.values()])


def inspect_term(term: object) -> TermInfo:
    """Read a term's hooks and hints.

    >>> import torch
    >>> from lagopt import at_most
    >>> info = inspect_term(at_most(torch.sum, 1.0, tolerance=0.01))
    >>> info.hints.tolerance, info.audit
    (0.01, None)
    """
    return _inspect(term, ())


def _inspect(term: object, outer: tuple[int, ...]) -> TermInfo:
    """`outer` holds the ids of the terms that this is a part of, which it may refer back to."""
    outer = (*outer, id(term))
    if isinstance(term, Composed):
        parts = tuple(_inspect(part, outer) for part in term.parts())
        hints = term.hints_from(parts)
    else:
        parts = tuple(_inspect(part, outer) for part in _parts(term) if id(part) not in outer)
        hints = _declared_hints(term)
    sense = getattr(term, "sense", None)
    return TermInfo(
        term=term,
        sense=sense if isinstance(sense, Sense) else None,
        parts=parts,
        wrapped=parts[0] if isinstance(term, Wrapper) and len(parts) == 1 else None,
        prepare=_hook(term, "prepare"),
        adversaries=_listing(term, "adversaries"),
        audit=_hook(term, "audit"),
        hints=hints,
    )


def walk(infos: Iterable[TermInfo]) -> list[TermInfo]:
    """These records and those of all their parts, one for each term."""
    return list({id(each.term): each for info in infos for each in info.walk()}.values())


def adversaries_of(infos: Iterable[TermInfo]) -> list[Adversary[Any]]:
    """Those that these terms list now, each once."""
    return list(
        {id(each): each for info in infos if info.adversaries for each in info.adversaries()}.values()
    )


def declares_a_sense(make: object) -> bool:
    """Whether a class is one of constraints."""
    return isinstance(getattr(make, "sense", None), Sense)


def is_constraint(term: object) -> bool:
    return callable(term) and all(hasattr(term, part) for part in ("name", "sense", "limit"))


def misspelt(term: object) -> dict[str, str]:
    """The term's attributes that look like a hook or a hint which it lacks, each with the name meant."""
    hooks = ("adversaries", "audit", "prepare")  # "parts" is a letter away from too many ordinary words.
    lacking = [
        name for name in (*hooks, *(each.name for each in fields(Hints))) if getattr(term, name, None) is None
    ]
    found = {}
    for name in sorted(set(dir(term)) - set(dir(nn.Module))):
        near = get_close_matches(name.lower().removeprefix("get_"), lacking, n=1, cutoff=0.8)
        if near and name not in lacking and not name.startswith("_"):
            value = getattr(term, name, None)
            is_an_adversary = near[0] == "adversaries" and _hook(value, "loss") is not None
            if inspect.ismethod(value) == (near[0] in hooks) or is_an_adversary:
                found[name] = near[0]
    return found


def require_audit_kept(name: str, info: TermInfo) -> None:
    """Only a constraint's own audit is run, so one without must not stand on a term that needs one."""
    for each in info.walk():
        if each.audit and not info.audit:
            raise audit_is_lost(name, each.term)


def audit_is_lost(name: str, audited: object) -> ValueError:
    return ValueError(
        f"Constraint '{name}' is made of {describe(audited)}, which has an audit, and has none itself, so it "
        "could be called met when it is not. Give it an audit(validation, training) that calls that term's, "
        "or build it with at_most and weighted_sum, which keep audits."
    )


def describe(term: object) -> str:
    """For a message: its class or function, and its name if it has one."""
    kind, name = getattr(term, "__name__", type(term).__name__), getattr(term, "name", None)
    if isinstance(term, Wrapper):
        kind = "the constraint" if name else "a constraint"
    return f"{kind} '{name}'" if isinstance(name, str) and name else kind


def is_audited(thing: object) -> bool:
    """For an object that was not given as a term, so that it may have an `audit` by chance."""
    return _takes(_hook(thing, "audit"), 2)


def opposed_parameters(info: TermInfo) -> list[Tensor]:
    """What the adversaries of a term and its parts would train."""
    listed = adversaries_of(info.walk())
    return [p for each in listed if _hook(each, "loss") for p in each.parameters() if p.requires_grad]


def _takes(function: Any, arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * arguments)
    except TypeError:
        return False
    return True


def _hook(term: object, name: str) -> Any:
    found = getattr(term, name, None)
    return found if callable(found) else None


def _listing(term: object, name: str) -> Callable[[], Iterable[Any]] | None:
    """A hook that lists things, or the list itself. Anything else has that name by chance."""
    found = getattr(term, name, None)
    if isinstance(found, list | tuple | nn.ModuleList):
        return lambda: found
    return found if not isinstance(found, nn.Module) and _takes(found, 0) else None


def _declared_hints(term: object) -> Hints:
    """A method or a submodule has a hint's name by chance."""
    found: dict[str, Any] = {field.name: getattr(term, field.name, None) for field in fields(Hints)}
    return Hints(**{name: value for name, value in found.items() if not (value is None or callable(value))})


def _parts(term: object) -> list[object]:
    """Those that it lists, and its submodules if their audit or adversaries would be lost."""
    listing = _listing(term, "parts")
    listed = None if listing is None else listing()
    parts = [
        part for part in (listed if isinstance(listed, Iterable) else ()) if callable(part) or _owned(part)
    ]
    if not isinstance(term, nn.Module):
        return parts
    owned = _owned(term)
    held = [module for module in term.modules() if _owned(module) - owned]
    return list({id(part): part for part in (*parts, *held)}.values())


def _owned(term: object) -> set[str]:
    hooks = {"audit": _hook(term, "audit"), "adversaries": _listing(term, "adversaries")}
    return {name for name, hook in hooks.items() if hook is not None}
