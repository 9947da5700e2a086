"""The audit: how much of the groups fresh probes recover, on rows that they did not learn from."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lagopt import Estimate

from .._features import membership
from .._precision import in_float64
from .density import density_guess, density_votes
from .intervals import mean_with_interval
from .lookup import Lookup
from .mixtures import kl_from_prior
from .probes import MOST_ROWS, Net, Probe, fitting_and_stopping, trees_and_net
from .sample import Sample
from .shortfall import shortfall
from .stacking import stacked

TRAINING_ROWS = "training rows"

_ADVERSARY = "training adversary"
_DENSITIES = "densities"
_EXTRAPOLATED = ("densities, extrapolated", "held-out densities, extrapolated")
_DRAWS = 3
_ENOUGH_DRAWS_FOR_DENSITIES = 10_000
_FORECAST_DRAWS = 6_000
_SHARE_AFTER_THE_FIRST = 0.2


@dataclass
class KeptProbe:
    """The network of the last audit. For an encoder that has moved little since, it need not start again.

    Attributes:
        excess: How far the verdicts lately lay above the training adversary's figure.
    """

    network: Net | None = None
    excess: float = 0.0


@torch.no_grad()
def audit_information(
    held_out: Sample,
    trained_on: Sample | None,
    confidence: float,
    adversary: Probe | None = None,
    kept: KeptProbe | None = None,
) -> Estimate:
    """I(z; u | stratum) in nats, as the best probe's mean gain in log-likelihood on the held-out rows.

    Probes learn from the encoder's training rows, which are many. An encoder can hide the groups on those
    rows alone, so probes also learn from each half of the held-out rows and are scored on the other half.
    The training `adversary` is scored beside them: it can only raise the finding. Where z has noise, so is
    the ratio of the groups' mixture densities over all known rows, stacked with the other probes.

    That ratio finds more with each doubling of the known rows, and an outsider may have many more. So the
    classifiers' gain plus their `shortfall`, an estimate of what more rows would show, is a finding too.
    """
    known = held_out if trained_on is None else Sample.joined([held_out, trained_on])
    if len(held_out.person.unique()) < 4 or not (known.mean + known.std).isfinite().all():
        return Estimate(math.nan, 0.0, math.inf)
    held_out = held_out.at_most(MOST_ROWS)
    log_prior = known.log_prior()
    scores: dict[str, Tensor] = {}
    start, on_training, kept = None, None, kept or KeptProbe()
    if trained_on is not None and len(trained_on.person.unique()) >= 4:
        fitting, stopping = fitting_and_stopping(trained_on)
        trees, start = trees_and_net(fitting, stopping, log_prior, kept.network, _SHARE_AFTER_THE_FIRST)
        kept.network = start
        probes: dict[str, Probe] = {"trees": trees, "network": start}
        lookup = Lookup(list(probes.values()), fitting, stopping, log_prior)
        with_adversary = probes | ({_ADVERSARY: adversary} if adversary else {})
        scores |= _gains(with_adversary, lookup, held_out, log_prior, [held_out, trained_on])
        on_training = best_of(_gains(probes, lookup, stopping, log_prior, [trained_on]), stopping, confidence)
    elif known.std.all():
        z = torch.cat([held_out.draw() for _ in range(_DRAWS)])
        scores |= _density_gains(z, held_out, [known], {}, log_prior)
    scores |= _cross_fitted_gains(held_out, log_prior, start)

    value, low, high, notes = best_of(scores, held_out, confidence)
    high = max(high, detection_limit(held_out, trained_on, log_prior))
    if held_out.std.all():
        # The rate is a true upper bound, and the only way to vouch for a z that is all noise.
        rates = kl_from_prior(in_float64(held_out.mean), in_float64(held_out.std).log())
        ceiling = float(mean_with_interval(rates, held_out.person, confidence).high)
        value, low, high = min(value, ceiling), min(low, ceiling), min(high, ceiling)
    if on_training is not None:
        # The training rows are released too: what they leak beyond doubt counts against the limit.
        notes, high = {**(notes or {}), TRAINING_ROWS: float(on_training.value)}, max(high, on_training.low)
    if notes and _ADVERSARY in notes:
        excess = float(high) - notes[_ADVERSARY]
        kept.excess = max(excess, (excess + kept.excess) / 2)
    return Estimate(value, low, high, notes)


def forecast_information(held_out: Sample, known: Sample, probe: Probe) -> tuple[float, float]:
    """What this probe finds, and its shortfall. Their sum is about what the audit would find, far sooner."""
    if not len(held_out) or not (known.mean + known.std).isfinite().all():
        return 0.0, 0.0
    rows = Sample.joined([held_out] * min(_DRAWS, math.ceil(_FORECAST_DRAWS / len(held_out))))
    rows = rows.at_most(_FORECAST_DRAWS)
    z, log_prior = rows.draw(), known.log_prior()
    guess = probe.logits(z, rows.stratum)[:, : log_prior.shape[1]].log_softmax(1)
    (votes,) = density_votes(z, rows, [known], log_prior.shape[1])
    return float(mean_gain(guess, rows, log_prior).mean()), float(
        shortfall(guess, votes, rows, log_prior).mean()
    )


def detection_limit(held_out: Sample, trained_on: Sample | None, log_prior: Tensor) -> float:
    """The leakage that so few rows could not show, so that finding nothing does not pass for having none.

    A perfect probe needs about 3 nats in all to stand out from chance, and a linear one pays half a nat for
    each weight that it has to learn.
    """
    weights = held_out.mean.shape[1] * (log_prior.shape[1] - 1) * len(log_prior)
    learned_from = max(len(held_out), 0 if trained_on is None else len(trained_on))
    return 3 / len(held_out.person.unique()) + weights / (2 * learned_from)


def _cross_fitted_gains(rows: Sample, log_prior: Tensor, start: Net | None) -> dict[str, Tensor]:
    # With no other rows to learn from, more folds give each probe more of these.
    count = 2 if start else 4
    folds = rows.folds(count)
    scores: dict[str, Tensor] = {}
    for fold in range(count):
        fitting, stopping = fitting_and_stopping(rows[folds != fold])
        trees, network = trees_and_net(fitting, stopping, log_prior, start)
        probes: dict[str, Probe] = {"trees": trees, "network": network}
        lookup = Lookup(list(probes.values()), fitting, stopping, log_prior)
        for name, gains in _gains(probes, lookup, rows[folds == fold], log_prior).items():
            scores.setdefault(f"{name}, cross-fitted", rows.mean.new_zeros(len(rows)))[folds == fold] = gains
    return scores


def _gains(
    probes: Mapping[str, Probe],
    lookup: Lookup,
    rows: Sample,
    log_prior: Tensor,
    known: Sequence[Sample] = (),
) -> dict[str, Tensor]:
    """Each row's gain: for each probe, their means, the lookup, and the densities of the `known` rows."""
    draws = _DRAWS if rows.std.any() else 1
    z, stratum = torch.cat([rows.draw() for _ in range(draws)]), rows.stratum.repeat(draws)
    n_groups = log_prior.shape[1]  # The adversary may know further groups, which have no rows here.
    guesses = {name: probe.logits(z, stratum)[:, :n_groups].log_softmax(1) for name, probe in probes.items()}
    for count, name in zip(range(2, len(probes) + 1), ("both", "all three"), strict=False):
        guesses[name] = torch.stack(list(guesses.values())[:count]).logsumexp(0) - math.log(count)
    guesses["lookup"] = lookup.refined(guesses["both"], z, stratum)
    gains = {name: mean_gain(guess, rows, log_prior) for name, guess in guesses.items()}
    if known and all(part.std.all() for part in known):
        others = {name: guesses[name] for name in (*probes, "lookup")}
        gains |= _density_gains(z, rows, known, others, log_prior, guesses["both"])
    return gains


def _density_gains(
    z: Tensor,
    rows: Sample,
    known: Sequence[Sample],
    others: Mapping[str, Tensor],
    log_prior: Tensor,
    classified: Tensor | None = None,
) -> dict[str, Tensor]:
    """Each row's gain by the densities: as a probe, and extrapolated to many more rows.

    Args:
        z: `_DRAWS` draws of all the `rows` in turn.
        others: The other probes' guesses at `z`.
        classified: The guess whose shortfall is estimated. Not the lookup, which shares the votes' noise.
    """
    # Each draw meets every known row, so where the rows are many, fewer draws of each must do.
    drawn = Sample.joined([rows] * min(_DRAWS, math.ceil(_ENOUGH_DRAWS_FOR_DENSITIES / len(rows))))
    guesses = {name: guess[: len(drawn)] for name, guess in others.items()}
    prior = log_prior[drawn.stratum]
    votes = density_votes(z[: len(drawn)], drawn, known, log_prior.shape[1])
    densities = [density_guess(each, prior) for each in votes]
    if guesses:
        densities.append(density_guess(votes[0], guesses["lookup"]))
    gains = {
        _DENSITIES: mean_gain(stacked([*densities, *guesses.values()], drawn, log_prior), rows, log_prior)
    }
    guess = prior if classified is None else classified[: len(drawn)]
    for name, each in zip(_EXTRAPOLATED, votes, strict=False):
        missed = shortfall(guess, each, drawn, log_prior).reshape(-1, len(rows)).mean(0)
        gains[name] = mean_gain(guess, rows, log_prior) + missed
    return gains


def mean_gain(guess: Tensor, rows: Sample, log_prior: Tensor) -> Tensor:
    """Each row's log p(u | z, stratum) - log p(u | stratum), as the mean over its draws in `guess`."""
    draws = len(guess) // len(rows)
    group, lean = rows.group.repeat(draws), None if rows.lean is None else rows.lean.repeat(draws)
    gains = membership.own(guess - log_prior[rows.stratum.repeat(draws)], group, lean)
    return gains.reshape(draws, -1).mean(0)


def best_of(scores: Mapping[str, Tensor], rows: Sample, confidence: float) -> Estimate:
    found = {name: mean_with_interval(gains, rows.person, confidence) for name, gains in scores.items()}
    if any(math.isnan(each.value) for each in found.values()):
        return Estimate(math.nan, 0.0, math.inf)
    value, low, high = (max(0.0, *(float(each[part]) for each in found.values())) for part in range(3))  # type: ignore[arg-type]
    return Estimate(value, low, high, {name: float(each.value) for name, each in found.items()})
