"""`lagopt-fair demo`."""

from pathlib import Path

import click

from .console import plain_messages, print_table
from .folder import Folder

_USUAL_FOLDER = Path("lagopt-demo")
_LIMITS = {"parity_gap": 0.1, "leakage": 0.02}
_CREDIT = (
    "Data: Becker, B. and Kohavi, R. (1996). Adult. UCI Machine Learning Repository. "
    "doi:10.24432/C5XW20. CC BY 4.0."
)


@click.command(short_help="Release the Adult census table under a certified parity gap.")
@click.option(
    "--out",
    metavar="DIR",
    type=click.Path(path_type=Path),
    default=_USUAL_FOLDER,
    show_default=True,
    help="The folder to write. An earlier demo in it is replaced.",
)
@click.option("--overwrite", is_flag=True, help="Replace a release in DIR that is not a demo.")
@plain_messages()
def demo(out: Path, overwrite: bool) -> None:
    """Release the Adult census table so that z predicts income and reveals little about sex."""
    is_the_demos = out == _USUAL_FOLDER or Folder(out).verdict().get("command") == "demo"
    folder = Folder(out, overwrite or is_the_demos)
    folder.check()

    from .._estimator import FairEncoder
    from .._evidence.downstream import compare
    from .._problem.config import Config
    from .._problem.reading import read_sample
    from .._release.report.versions import both_versions
    from .._table.options import ReadOptions
    from ..datasets import load_adult
    from . import release

    train, test = load_adult()
    y_train, y_test = train.pop("income"), test.pop("income")
    click.echo(
        f"Fitting on {len(train):,} rows of Adult: z should predict income, and reveal little about sex.\n"
    )
    encoder = FairEncoder(["sex"], _LIMITS, objective="label", random_state=0)
    config = Config.of(encoder.get_params())
    samples = [read_sample(config, *rows) for rows in ((train, y_train), (test, y_test))]
    written = release.fit_and_publish(encoder, samples[0], folder, {"command": "demo"})
    release.print_verdict(encoder)

    label = encoder.fitted_.task.needed_label("demo")
    learning, scoring = (both_versions(encoder.fitted_, sample.kept, label) for sample in samples)
    scores = compare(learning, scoring, label.positive, seed=0)
    rows = [
        (name, f"{each.accuracy:.3f}", f"{each.parity_gap:.3f}")
        for name, each in (("the raw table, without sex", scores.raw), ("z", scores.z))
    ]
    click.echo(f"Boosted trees that predict income, measured on the {len(test):,} test rows:")
    print_table([("given", "accuracy", "parity gap"), *rows])
    click.echo(f"{_CREDIT}\n")
    release.conclude(encoder, folder, written, ReadOptions())
