"""`write_report`: a fit's verdict as a page."""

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


def write_report(
    encoder: FairEncoder, X: Any, y: Any, path: str | PathLike[str], *, sensitive_features: Any = None
) -> None:
    """Write the verdict as one HTML page that needs no other file.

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
    page = report_page(fitted, config, read_sample(config, X, y, sensitive_features))
    with replacing(Path(path)) as partial:
        partial.write_text(page, encoding="utf-8")
