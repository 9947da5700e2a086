"""From what the caller passed to a table sample."""

from functools import partial
from typing import Any

from .._features.rare import rare_rows
from .._table.alignment import aligned
from .._table.chunks import Chunks
from .._table.sample import TableSample
from .config import Config
from .request import hints_of


def read_sample(config: Config, X: Any, y: Any = None, sensitive_features: Any = None) -> TableSample:
    """One pass over the table. X may be the result of an earlier call, which saves that pass."""
    if isinstance(X, TableSample):
        return X
    sensitive = () if config.sensitive is None else config.sensitive
    y, sensitive_features = aligned("X", X, y=y, sensitive_features=sensitive_features)
    table = Chunks(X, y, sensitive_features, sensitive, config.id_column, config.progress, hints_of(config))
    return TableSample.of(table, partial(rare_rows, cuts=config.cuts, continuous=config.continuous))
