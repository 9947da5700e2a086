"""Refuses a term that calls another whose audit or adversaries the solver would never run."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from inspect import isfunction
from types import FrameType
from typing import Any, cast

from torch import Tensor

from .._inspection import TermInfo, audit_is_lost, describe, inspect_term, is_audited, opposed_parameters
from .._references import held_by
from .calls import on_each_call


def watched(
    info: TermInfo, name: str | None, opposed: Iterable[Tensor] | None = None
) -> Callable[[Any], Any]:
    """The term, but each call raises ValueError if it calls a term whose audit or adversaries are lost.

    Args:
        info: The record of an objective or a constraint.
        name: The constraint's. None for the objective, which needs no audit.
        opposed: The parameters of the adversaries that are trained. Left out, only audits are looked for.
    """
    term = cast("Callable[[Any], Any]", info.term)
    trained = None if opposed is None else set(map(id, opposed))

    # A frame does not know its function, which may carry hooks too.
    functions = [each for part in info.walk() for each in held_by(part.term, _has_attributes, callable)]
    parts = {id(part.term): part for part in info.walk()}
    cleared: dict[int, object] = {}

    def record_of(called: object) -> TermInfo:
        return parts.get(id(called)) or inspect_term(called)

    def call(output: object) -> Any:
        seen: dict[int, object] = {}
        try:
            with _noting_calls(seen, output, functions):
                value = term(output)
        finally:  # A hidden term may fail because it was never prepared.
            called = [each for key, each in seen.items() if key not in cleared]
            for each in called:
                if name is not None and info.audit is None and is_audited(each):
                    raise audit_is_lost(name, each)
        for each in called:
            if trained is not None and not trained.issuperset(map(id, opposed_parameters(record_of(each)))):
                label = "The objective" if name is None else f"Constraint '{name}'"
                raise ValueError(
                    f"{label} calls {describe(each)}, whose adversaries would never be trained. Return "
                    "that term from parts(), or build with at_most and weighted_sum, which keep adversaries."
                )
        cleared.update(seen)
        return value

    return call


def _has_attributes(thing: object) -> bool:
    return isfunction(thing) and bool(vars(thing))


def _noting_calls(
    seen: dict[int, object], output: object, functions: Sequence[Any]
) -> AbstractContextManager[None]:
    """Add to `seen` each callable that is called or has a method called on data, and the `functions` run."""

    def note(frame: FrameType) -> None:
        code = frame.f_code
        for function in functions:
            if function.__code__ is code:
                seen[id(function)] = function
        owner = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
        if callable(owner) and hasattr(type(owner), code.co_name):
            has_data = (each is output or isinstance(each, Tensor) for each in frame.f_locals.values())
            if code.co_name in ("__call__", "forward") or any(has_data):
                seen[id(owner)] = owner

    return on_each_call(note)  # Module hooks miss a term that defines __call__.
