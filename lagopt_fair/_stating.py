"""From a table to a stated problem, or else to one error with all of the table's faults."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from lagopt import RandomStream, inspect_term
from lagopt.threads import one_thread

from ._forms import chosen_form, form_for, limits_of
from ._forms.form import Form
from ._precision import for_training
from ._problem.coding import CodedTable, code_table
from ._problem.config import Config
from ._problem.faults import TableError
from ._problem.reading import read_sample
from ._problem.request import Request
from ._problem.spec import ProblemSpec
from ._problem.split import split_sample
from ._problem.terms import Terms
from ._problem.validation import Validation, all_faults
from ._table.sample import TableSample


def state_problem(
    config: Config, seed: int, X: Any, y: Any = None, sensitive_features: Any = None
) -> tuple[ProblemSpec, CodedTable]:
    """Check the settings and every row. Nothing is trained, and one error names all of the table's faults."""
    with all_faults_at_once(config, seed, X, y, sensitive_features):
        return stated(config, seed, X, y, sensitive_features)


@contextmanager
def all_faults_at_once(
    config: Config,
    seed: int,
    X: Any,
    y: Any = None,
    sensitive_features: Any = None,
    *,
    checks_label: bool = False,
) -> Iterator[None]:
    """Replace an error by one with all of the table's faults. A sound table pays nothing for this.

    Args:
        checks_label: Whether a bad label is a fault even if no term needs it.
    """
    try:
        yield
    except ValueError as error:
        if not isinstance(config.continuous, str | None):  # The error is of the settings.
            raise
        if isinstance(X, TableSample):
            X, y, sensitive_features = X.table.X, X.table.y, X.table.sensitive_features
        request = _request(config, seed, X, y, sensitive_features, checks_label)

        first = error

        def verify(mended: Request, sample: TableSample) -> None:
            if mended is request:
                raise first
            spec, _ = stated(replace(config, **mended.settings), seed, sample)
            form_for(spec).refuse_unsupported(spec)

        with warnings.catch_warnings(action="ignore"):
            faults, _ = all_faults(request, Validation.of, verify)
        if [(fault.error, fault.remedy) for fault in faults] == [(error, None)]:
            raise
        raise TableError.of(faults) from None


def _request(
    config: Config, seed: int, X: Any, y: Any, sensitive_features: Any, checks_label: bool
) -> Request:
    terms, form, _ = _terms_and_form(config, seed)
    needs_label = config.positive is not None or any(
        inspect_term(each).hints.needs_label for each in terms.all
    )
    may_be_number = form.split_plan(terms).takes_numbers and not config.decides
    return Request(
        X,
        y,
        sensitive_features,
        sensitive=_names(config.sensitive),
        id_column=config.id_column,
        types=config.types or {},
        cuts=config.cuts or {},
        continuous=config.continuous,
        keep_missing=config.keep_missing,
        small_groups=config.small_groups,
        positive=config.positive,
        limits=config.limits,
        other_names=[*_names(config.fixed), *(config.weights or ())],
        label_use="any" if may_be_number else "classes" if needs_label or checks_label else "unused",
        may_pool=form.name == "levels",
        embeddings=form.name != "table" and config.estimator is None,
        progress=config.progress,
    )


def _names(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else [str(name) for name in (() if given is None else given)]


def _terms_and_form(config: Config, seed: int) -> tuple[Terms, type[Form[Any]], RandomStream]:
    random = RandomStream(seed, config.usable_device())
    with random:
        terms = Terms.of(config.objective, limits_of(config), config.confidence)
    return terms, chosen_form(config, terms), random


@for_training()
@one_thread()
def stated(
    config: Config, seed: int, X: Any, y: Any = None, sensitive_features: Any = None
) -> tuple[ProblemSpec, CodedTable]:
    """It stops at the first fault."""
    # Before the table, so that a bad limit need not wait for a long read.
    terms, form, random = _terms_and_form(config, seed)
    config = replace(config, form=form.name)
    sample = read_sample(config, X, y, sensitive_features)
    table = code_table(split_sample(sample, config, terms, seed, form.split_plan(terms)), config)
    return ProblemSpec.of(config, form.name, terms, table, seed, random), table
