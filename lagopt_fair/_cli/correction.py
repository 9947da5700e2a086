"""The user's own command, with the remedies of a table's faults added."""

from collections.abc import Iterator, Sequence
from typing import Any

import click

from .._problem.faults import Fault
from .flags import quoted, words_of

_TYPED = "lagopt_fair.typed"
_OF_A_COLUMN = ("--sensitive", "--label", "--id", "--row-id", "--drop", "--continuous", "--fix")
_OF_A_COLUMN_AND_VALUE = ("--type", "--cut", "--weight")


class Remembering(click.Group):
    """Keeps the arguments as they were typed."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_TYPED] = list(args)
        return super().parse_args(ctx, args)


def with_command(message: str, faults: Sequence[Fault]) -> str:
    remedies = list(dict.fromkeys(fault.remedy for fault in faults if fault.remedy is not None))
    if not remedies:
        return message
    context = click.get_current_context()
    typed = context.meta[_TYPED]
    arguments = list(_arguments(context.command, typed[typed.index(context.info_name) + 1 :]))
    for old, new in (remedy.respelling for remedy in remedies if remedy.respelling):
        arguments = [_respelt(each, old, new) for each in arguments]
    options = list(dict.fromkeys(option for remedy in remedies for option in remedy.options))
    # A column cannot both have a type and be left out.
    dropped = [option.column for option in options if option.name == "drop"]
    arguments = [each for each in arguments if not _states_a_type(each, dropped)]
    end = next((index for index, each in enumerate(arguments) if each[0] == "--"), len(arguments))
    arguments[end:end] = map(words_of, options)
    words = ["lagopt-fair", str(context.info_name), *(word for each in arguments for word in each)]
    lead = "This command has the remedies"
    if any(fault.remedy is None for fault in faults):
        lead = "Put right what has no remedy first. This command has the other remedies"
    return f"{message}\n\n{lead}. Read what they assume before you run it:\n{' '.join(map(quoted, words))}"


def _arguments(command: click.Command, words: list[str]) -> Iterator[list[str]]:
    """Each option with its value, and each other argument."""
    with_value = {
        flag
        for each in command.params
        if isinstance(each, click.Option) and not each.is_flag
        for flag in each.opts
    }
    rest = iter(words)
    for word in rest:
        flag, equals, value = word.partition("=")
        if word == "--":
            yield [word, *rest]
        else:
            yield [flag, value if equals else next(rest)] if flag in with_value else [word]


def _respelt(argument: list[str], old: str, new: str) -> list[str]:
    def right(name: str) -> str:
        return new if name.strip() == old.strip() else name

    flag, text = argument[0], argument[-1]
    if flag in _OF_A_COLUMN:
        return [flag, right(text)]
    if flag in (*_OF_A_COLUMN_AND_VALUE, "--drop-rows"):
        name, _, value = text.partition("=") if flag == "--drop-rows" else text.rpartition("=")
        return [flag, f"{right(name)}={value}"]
    if flag == "--limit" and ":" in text:
        name, _, value = text.rpartition("=")
        limit, _, columns = name.partition(":")
        return [flag, f"{limit}:{'+'.join(map(right, columns.split('+')))}={value}"]
    return argument


def _states_a_type(argument: list[str], columns: Sequence[Any]) -> bool:
    from .._table.spelling import fold

    return argument[0] == "--type" and fold(argument[1].rpartition("=")[0]) in map(fold, columns)
