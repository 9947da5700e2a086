"""What fresh probes find in a table as it would be written."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lagopt import Estimate

from ..._evidence.exact_values import ExactValues
from ..._evidence.histograms import Array
from ..._evidence.information import TRAINING_ROWS, best_of, detection_limit, mean_gain
from ..._evidence.lookup import Lookup
from ..._evidence.probes import Net, Probe, Trees, fitting_and_stopping
from ..._evidence.sample import Sample
from ..._evidence.separation import Guesses, gap_at_most
from ..._evidence.stacking import stacked
from ..._features import membership
from ..._features.task import Rows
from ..._terms.adversary import GroupLimit
from ..._terms.encoded import Encoded
from ..._terms.gap import Gap
from ..._terms.strata import Strata

_FEWEST_PERSONS, _PARTS = 8, 20


@dataclass(frozen=True, eq=False)
class Audit:
    """`rows` are the training rows, and then the held-out ones. A view has a line for each."""

    rows: Rows
    n_training: int

    def samples(self, view: Array, limit: GroupLimit) -> tuple[Sample, Sample, Strata]:
        """The training rows that the limit compares, and the held-out ones."""
        z, rows = torch.from_numpy(view), self.rows.to("cpu")
        strata, no_noise = (
            Strata(rows.task, limit.of, limit.given, limit.name),
            torch.full_like(z, -torch.inf),
        )
        parts = (slice(None, self.n_training), slice(self.n_training, None))
        training, held_out = (strata.sample([Encoded(z[it], z[it], no_noise[it], rows[it])]) for it in parts)
        return training, held_out, strata

    @torch.no_grad()
    def of(self, view: Array, limit: GroupLimit, by_laws: Array | None = None) -> Estimate:
        """The most that any probe finds on the held-out rows, or all of them stacked.

        Probes learn from the training rows. The laws were fitted to those, and can hide the groups there
        alone, so probes also learn from each half of the held-out rows, and guess for the other half.

        Args:
            by_laws: The laws' guess for each row. They learned the groups from the raw table, where these
                show far more clearly, and so find what a probe of the moved rows is too weak for.
        """
        training, held_out, strata = self.samples(view, limit)
        if min(len(each.person.unique()) for each in (training, held_out)) < _FEWEST_PERSONS:
            return Estimate(math.nan, 0.0, math.inf)
        log_prior, (fitting, stopping) = strata.log_shares, fitting_and_stopping(training)
        probes, network = _probes(fitting, stopping, log_prior)
        guesses = _guesses(probes, held_out) | _cross_fitted(held_out, log_prior, network)
        if by_laws is not None:
            log_shares = self.samples(by_laws, limit)[1].mean
            shares = torch.zeros(len(held_out), log_prior.shape[1]).index_add(
                1, strata.coarser, log_shares.exp()
            )
            guess = (shares + 1e-6).log() - (shares.mean(0) + 1e-6).log() + log_prior[held_out.stratum]
            guesses["the laws"] = stacked([guess.log_softmax(1)], held_out, log_prior)
        guesses["stacked"] = stacked(list(guesses.values()), held_out, log_prior)
        found = _found(limit, guesses, held_out, strata)
        # The training rows are released too: what they leak beyond doubt counts against the limit.
        on_training = _found(limit, _guesses(probes, stopping), stopping, strata)
        least = 0.0 if isinstance(limit, Gap) else detection_limit(held_out, training, log_prior)
        notes = {**(found.notes or {}), TRAINING_ROWS: float(on_training.value)}
        return found._replace(high=max(float(found.high), float(on_training.low), least), notes=notes)

    @torch.no_grad()
    def tells(self, level: Array, details: Sequence[Array], limit: GroupLimit) -> bool:
        """Whether these details of a column tell of the groups, beyond what its level does.

        They are ranks, and the first is the cell's own. Each is counted as it is, and cut into a few parts.
        """
        within = pd.Series(details[0]).groupby(level).rank(pct=True).to_numpy()
        coarse = [np.ceil(each * _PARTS) for each in (within, *details[1:])]
        view = np.column_stack([level, *details, *coarse]).astype(np.float32)
        training, held_out, strata = self.samples(view, limit)
        rows = Sample.joined([training, held_out])

        def level_of(part: Sample) -> Tensor:
            return part.mean[:, 0].long() * len(strata.counts) + part.stratum

        shape = int(level_of(rows).max()) + 1, strata.counts.shape[1]
        counts = membership.counts(
            rows.group, rows.lean, level_of(rows), shape
        ) + strata.log_shares.exp().mean(0)
        log_shares = (counts / counts.sum(1, keepdim=True)).log().float()
        parts = fitting_and_stopping(rows)
        fitting, stopping = (replace(each, mean=each.mean[:, 1:]) for each in parts)
        by_level = log_shares[level_of(parts[0])], log_shares[level_of(parts[1])]
        return bool(ExactValues(fitting, stopping, by_level).gains)


def _probes(
    fitting: Sample, stopping: Sample, log_prior: Tensor, start: Net | None = None
) -> tuple[dict[str, Probe], Net]:
    trees = Trees(fitting, stopping, log_prior, regularised=True)
    network = Net(fitting, stopping, log_prior, start, share=0.25, regularised=True)
    lookup = Lookup([trees, network], fitting, stopping, log_prior)
    return {"trees": trees, "network": network, "lookup": lookup}, network


def _guesses(probes: dict[str, Probe], rows: Sample) -> dict[str, Tensor]:
    return {name: each.logits(rows.mean, rows.stratum).log_softmax(1) for name, each in probes.items()}


def _cross_fitted(rows: Sample, log_prior: Tensor, start: Net) -> dict[str, Tensor]:
    guesses: dict[str, Tensor] = {}
    is_first = rows.folds(2) == 0
    for scored in (is_first, ~is_first):
        probes, _ = _probes(*fitting_and_stopping(rows[~scored]), log_prior, start)
        for name, guess in _guesses(probes, rows[scored]).items():
            guesses.setdefault(f"{name}, cross-fitted", log_prior[rows.stratum])[scored] = guess
    return guesses


def _found(limit: GroupLimit, guesses: dict[str, Tensor], rows: Sample, strata: Strata) -> Estimate:
    log_prior = strata.log_shares
    if not isinstance(limit, Gap):
        return best_of(
            {name: mean_gain(it, rows, log_prior) for name, it in guesses.items()}, rows, limit.confidence
        )
    found, shape = {}, (len(log_prior), log_prior.shape[1])
    # Each guess travels with its row, in the place of z.
    chosen = replace(rows, mean=torch.stack(list(guesses.values()), 1)).one_row_a_person()
    for name, guess in zip(guesses, chosen.mean.unbind(1), strict=True):
        scored = Guesses(chosen, guess - log_prior[chosen.stratum], shape, guess)
        found[name] = gap_at_most(scored, strata.counts.numpy() > 0, limit.confidence)
    value, low, high = (max(float(each[part]) for each in found.values()) for part in range(3))  # type: ignore[arg-type]
    return Estimate(value, low, high, {name: float(each.value) for name, each in found.items()})
