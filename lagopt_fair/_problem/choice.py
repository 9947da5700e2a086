"""Which form of z a problem is solved in. It decides which rows are sealed, so it comes before the split."""

from collections.abc import Iterator
from typing import Literal

from .._options import Option, OptionError
from .._terms.adversary import GroupLimit
from .._terms.gap import ParityRatio
from .._terms.objectives import LabelLoss
from .config import Config
from .terms import Terms

FormName = Literal["gaussian", "levels"]

_OF_GAUSSIAN = ("n_components", "network", "multipliers", "solver", "batch_size")


def chosen_form(config: Config, terms: Terms) -> FormName:
    """Levels wherever they can serve, unless the Gaussian form is asked for."""
    against_levels = next(_against_levels(config, terms), None)
    if config.form != "gaussian" and against_levels is None:
        return "levels"
    needs_levels = next(_needs_levels(config, terms), None)
    if config.form == "levels" or needs_levels:
        why = "the form 'gaussian' was asked for" if config.form == "gaussian" else against_levels
        subject = [needs_levels, " needs z as levels"] if needs_levels else ["z was asked for as levels"]
        raise OptionError(*subject, f", which cannot be: {why}.")
    return "gaussian"


def _against_levels(config: Config, terms: Terms) -> Iterator[str]:
    if [type(term) for _, term in terms.objectives] != [LabelLoss]:
        yield "the objective must be 'label' alone"
    if any(isinstance(term, LabelLoss) and term.has_own_network for _, term in terms.objectives):
        yield "the objective has a classifier of its own"
    if not terms.limits:
        yield "there is no limit"
    for limit in terms.limits:
        # A subclass from another package may measure something else.
        if not (isinstance(limit, GroupLimit) and type(limit).__module__.startswith("lagopt_fair._")):
            yield f"'{limit.name}' is no gap, ratio or leakage"
        elif limit.has_own_adversary:
            yield f"'{limit.name}' has an adversary of its own"
    if config.continuous is not None:
        yield f"{config.continuous!r} is kept continuous"
    yield from (
        f"{name} is set, which is for a Gaussian z"
        for name in _OF_GAUSSIAN
        if getattr(config, name) is not None
    )


def _needs_levels(config: Config, terms: Terms) -> Iterator[str | Option]:
    yield from (f"'{limit.name}'" for limit in terms.limits if isinstance(limit, ParityRatio))
    if config.decides:
        yield "A classifier"
    if config.estimator is not None:
        yield "An estimator of your own"
    if config.levels is not None:
        yield Option("levels")
    if config.small_groups != "refuse":
        yield Option("small_groups")
