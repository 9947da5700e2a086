"""The options that several commands share, and the NAME=VALUE form."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from .console import BadInput
from .flags import with_flags

Command = Callable[..., None]

LIMITS_HELP = (
    "parity_gap: the widest difference between two groups' shares of any decision, such as 0.1. odds_gap, "
    "opportunity_gap: the same within each class of the label, or the positive one. parity_ratio: the least "
    "ratio of those shares, such as 0.8. leakage, odds_leakage, opportunity_leakage: the most information "
    "about the group, in nats."
)
EXISTING_TABLE = click.Path(exists=True, path_type=Path)

out_folder_option = click.option(
    "--out", metavar="DIR", type=click.Path(path_type=Path), required=True, help="The folder to write."
)
out_table_option = click.option(
    "--out",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help="A .csv, .tsv or .parquet file.",
)
fitted_folder_argument = click.argument(
    "directory", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path)
)


def assignments(
    flag: str, name: str, form: str, read: Callable[[str], object], bare: object = None, **settings: Any
) -> Callable[[Command], Command]:
    """A repeated NAME=VALUE option, passed on as a dict. A name alone has the value `bare`, if any."""

    def collect(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, object]:
        values: dict[str, object] = {}
        for text in texts:
            key, value = assignment(text)
            if key in values:
                raise click.BadParameter(f"{key!r} is given twice. Give it once.")
            values[key] = value
        return values

    def assignment(text: str) -> tuple[str, object]:
        if "=" not in text and bare is not None:
            return text.strip(), bare
        # A column's name may hold "=", and a value never does.
        key, _, value = text.rpartition("=")
        try:
            if key.strip():
                return key.strip(), read(value.strip())
        except ValueError:
            hint = " Write 10% as 0.1." if "%" in value else ""
            raise click.BadParameter(
                f"{value!r} in {text!r} is not a number such as 0.1 or 25.{hint}"
            ) from None
        raise click.BadParameter(f"{text!r} is not of the form {form}.")

    return click.option(flag, name, metavar=form, multiple=True, callback=collect, **settings)


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda inner, add: add(inner), reversed(options), command)


def _pairs(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[tuple[str, str]]:
    for text in texts:
        if "=" not in text[1:]:
            raise click.BadParameter(f"{text!r} is not of the form COL=VALUE.")
    return [(text[: text.index("=", 1)].strip(), text[text.index("=", 1) + 1 :]) for text in texts]


def _edges(text: str) -> list[float]:
    return [float(edge) for edge in text.split(",")]


def _sensitive_options(*, required: bool = True) -> Callable[[Command], Command]:
    return _together(
        click.option(
            "--sensitive",
            metavar="COL",
            multiple=True,
            required=required,
            help="A sensitive column. Repeat it for the intersections of several.",
        ),
        assignments("--cut", "cuts", "COL=EDGE[,EDGE]", _edges, help="Cut a sensitive number into groups."),
    )


_keep_missing_option = click.option(
    "--keep-missing", is_flag=True, help="Keep rows with no sensitive value, as a group."
)

_judging_options = _together(
    click.option(
        "--positive", metavar="CLASS", help="The positive class. [default: 1, true or yes, else the rarest]"
    ),
    click.option(
        "--confidence",
        type=float,
        default=0.95,
        show_default=True,
        help="The confidence at which limits are judged.",
    ),
)

_other_role_options = _together(
    click.option(
        "--continuous", metavar="COL", help="Treat a sensitive number as continuous, to limit its leakage."
    ),
    _keep_missing_option,
    click.option("--label", metavar="COL", help="The outcome that will be predicted from z."),
    _judging_options,
)

group_options = _together(_sensitive_options(), _other_role_options)

SEED = click.IntRange(0, 2**32 - 1)

device_option = click.option(
    "--device", metavar="NAME", default="cpu", show_default=True, help="Such as cuda."
)

_column_options = _together(
    click.option(
        "--id",
        "id_column",
        metavar="COL",
        help="The column that identifies a person. It is copied into the release.",
    ),
    click.option("--drop", metavar="COL", multiple=True, help="A column to leave out."),
    assignments(
        "--type", "types", "COL=TYPE", str, help="boolean, category, number, date, date-dmy or date-mdy."
    ),
)

row_id_option = click.option(
    "--row-id", metavar="COL", help="Each row's own key, where a person has several rows."
)

pseudonyms_option = click.option(
    "--pseudonyms", is_flag=True, help="Replace the ids by keyed hashes, and keep a private map."
)

_small_groups_option = click.option(
    "--small-groups",
    type=click.Choice(["refuse", "pool", "measure"]),
    default="refuse",
    show_default=True,
    help="For levels: pool groups too small to certify, or measure them and certify the others.",
)

_seed_option = click.option(
    "--seed", "random_state", metavar="N", type=SEED, help="Makes the run repeatable."
)

encoder_options = _together(
    group_options,
    _column_options,
    assignments(
        "--objective",
        "objective",
        "NAME[=WEIGHT]",
        float,
        bare=1.0,
        help="What z should keep: reconstruction (the whole row) or label. [default: reconstruction]",
    ),
    click.option(
        "--form",
        type=click.Choice(["auto", "levels", "gaussian", "table"]),
        default="auto",
        show_default=True,
        help="z as a few ordered levels, a noisy vector, or the table's own columns. auto takes levels for "
        "--objective label, and else the vector.",
    ),
    assignments(
        "--weight",
        "weights",
        "COL=WEIGHT",
        float,
        help="For --form table: the cost of changing this column. [default: 1]",
    ),
    click.option(
        "--fix", "fixed", metavar="COL", multiple=True, help="For --form table: a column to leave as it is."
    ),
    click.option(
        "--levels",
        metavar="K",
        type=int,
        help="The largest number of levels. [default: by the groups' sizes]",
    ),
    _small_groups_option,
    click.option("--components", "n_components", metavar="N", type=int, help="The number of columns of z."),
    click.option(
        "--needs-sensitive/--no-needs-sensitive",
        default=True,
        help="Whether the encoder sees the sensitive columns, so that transform needs them. [default: yes]",
    ),
    _seed_option,
    device_option,
)

classifier_options = _together(
    _sensitive_options(),
    _keep_missing_option,
    click.option("--label", metavar="COL", required=True, help="The class to predict."),
    _judging_options,
    _column_options,
    _small_groups_option,
    click.option(
        "--needs-sensitive/--no-needs-sensitive",
        default=False,
        help="Whether decisions may depend on the group, so that predict needs its columns. [default: no]",
    ),
    _seed_option,
)

inspect_options = _together(
    _sensitive_options(required=False), _other_role_options, _column_options, _small_groups_option
)

_reading_options = _together(
    click.option("--separator", metavar="CHAR", help="Between cells: one character, 'tab' or 'space'."),
    click.option("--decimal", metavar="MARK", help="The decimal mark, '.' or ','."),
    click.option("--encoding", metavar="NAME", help="Such as cp1250. [default: UTF-8, UTF-16 or cp1252]"),
    click.option("--skip-rows", metavar="N", type=int, default=0, help="Lines above the header."),
    click.option("--names", metavar="A,B,...", multiple=True, help="Column names, if there is no header."),
    click.option("--missing", metavar="TEXT", multiple=True, help="Another spelling of a missing value."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook."),
    click.option(
        "--drop-rows", metavar="COL=VALUE", multiple=True, callback=_pairs, help="Leave these rows out."
    ),
)


def reading_options(command: Command) -> Command:
    """Add the options that say how to read TABLE, and pass them on as one `reading`."""

    @functools.wraps(command)
    def with_reading(**given: Any) -> None:
        from .._table.options import ReadOptions

        stated = {field.name: given.pop(field.name) for field in dataclasses.fields(ReadOptions)}
        names = stated["names"]
        # Given once it is a list. Given once for each column, a name may hold a comma.
        stated["names"] = [name.strip() for name in names[0].split(",")] if len(names) == 1 else names or None
        try:
            reading = ReadOptions(**stated)
        except ValueError as error:
            raise BadInput(with_flags(error)) from error
        command(reading=reading, **given)

    return _reading_options(with_reading)
