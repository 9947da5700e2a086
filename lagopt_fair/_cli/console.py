"""What the commands print, and how they end."""

import io
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout

import click

from .._problem.faults import TableError
from .correction import with_command
from .flags import with_flags


class BadInput(click.ClickException):
    exit_code = 2


class NotMet(click.ClickException):
    exit_code = 3


def is_writer() -> bool:
    """Under torchrun, the process of rank 0. It is read before torch is, so that a refusal stays quick."""
    in_a_job = os.environ.keys() >= {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}
    return not in_a_job or os.environ["WORLD_SIZE"] == "1" or os.environ["RANK"] == "0"


@contextmanager
def plain_messages() -> Iterator[None]:
    """Show each warning once as a plain line, and bad input as one message with no traceback.

    Under torchrun, the other processes print nothing but their errors.
    """
    shown: set[str] = set()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that a console cannot show must not end the run.
        sys.stdout.reconfigure(errors="backslashreplace")

    def show(message: Warning | str, *_: object, **__: object) -> None:
        line = " ".join(with_flags(message).splitlines())
        if line not in shown and is_writer():
            shown.add(line)
            click.echo(f"Warning: {line}", err=True)

    with warnings.catch_warnings(), nullcontext() if is_writer() else redirect_stdout(io.StringIO()):
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = show
        try:
            yield
        except BrokenPipeError:
            raise  # The reader of our output has left, which click handles.
        except (ValueError, OSError) as error:
            faults = error.faults if isinstance(error, TableError) else ()
            raise BadInput(with_command(with_flags(error), faults)) from error
        except MemoryError as error:
            raise BadInput(
                "There is not enough memory. Allow the process more, or export the table without the "
                "columns that it does not need."
            ) from error
        except RuntimeError as error:
            from .._release.refusal import FileRefusedError

            if isinstance(error, FileRefusedError):
                raise NotMet(f"{with_flags(error)} Nothing was written.") from error
            raise


def print_table(rows: Sequence[Sequence[str]]) -> None:
    # Not by lagopt.text, whose package imports torch.
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    click.echo("".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in rows))
