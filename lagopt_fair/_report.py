"""The pages of a fit: its report, and the data sheet for whoever gets its files."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from sklearn.utils.validation import check_is_fitted

from lagopt.files import replacing

from ._estimator import FairEncoder
from ._problem.config import Config
from ._problem.reading import read_sample
from ._release.report.page import report_page
from ._release.report.sheets import data_sheet


def write_report(
    encoder: FairEncoder, X: Any, y: Any, path: str | PathLike[str], *, sensitive_features: Any = None
) -> None:
    """Write the verdict as one HTML page that needs no other file.

    It covers the first file that `write_release` wrote, if there is one.

    Args:
        encoder: As `fit` left it. A loaded one no longer knows which rows it trained on.
        X: The table that it was fitted on, with its rows in the same order.
        y: The label, or None.
    """
    check_is_fitted(encoder)
    fitted, config = (
        replace(encoder.fitted_, verdict=encoder.verdict_),
        Config.of(encoder.get_params(deep=False)),
    )
    sample = read_sample(config, X, y, sensitive_features)
    _write(report_page(fitted, config, sample, next(iter(encoder.records()), None)), path)


def write_data_sheet(encoder: FairEncoder, path: str | PathLike[str]) -> None:
    """Write the page that goes with this encoder's files: what z is, and what it may be used for."""
    check_is_fitted(encoder)
    _write(data_sheet(encoder.fitted_), path)


def _write(page: str, path: str | PathLike[str]) -> None:
    with replacing(Path(path)) as partial:
        partial.write_text(page, encoding="utf-8")
