"""What the commands print, and how they end."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click


class BadInput(click.ClickException):
    exit_code = 2


class NotMet(click.ClickException):
    exit_code = 3


@contextmanager
def plain_messages() -> Iterator[None]:
    """Show each warning once as a plain line, and bad input as one message with no traceback."""
    shown: set[str] = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        line = " ".join(str(message).splitlines())
        if line not in shown:
            shown.add(line)
            click.echo(f"Warning: {line}", err=True)

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = show
        try:
            yield
        except BrokenPipeError:
            raise  # The reader of our output has left, which click handles.
        except (ValueError, OSError) as error:
            raise BadInput(str(error)) from error


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
    click.echo()
