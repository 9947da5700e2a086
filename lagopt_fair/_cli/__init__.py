"""The `lagopt-fair` command. Each command imports torch and pandas only when it runs, so --help is quick."""

import os

import click

from .audit import audit
from .classify import classify, predict
from .correction import Remembering
from .demo import demo
from .fit import fit
from .inspect import inspect
from .sweep import sweep
from .transform import transform


@click.group(
    cls=Remembering,
    commands=[inspect, fit, transform, classify, predict, audit, sweep, demo],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="lagopt")
def main() -> None:
    """Release a table as a representation z, under limits on what it reveals about sex, race or age.

    z is what each row is replaced by, and the encoder is the model that computes it.

    Exit status: 0 done, 2 bad input, 3 a limit not met.
    """
    # pyarrow's allocator would reserve a gigabyte of addresses, which counts against `ulimit -v`. The
    # system's is no way out: it fragments on long rows, and so grows with the file.
    os.environ.setdefault("MIMALLOC_ARENA_RESERVE", "32MiB")
