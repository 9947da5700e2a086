"""What fresh probes find in a table as it would be written."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lagopt import Estimate

from ..._evidence.exact_values import ExactValues
from ..._evidence.histograms import Array
from ..._evidence.information import audit_information
from ..._evidence.probes import MOST_ROWS, fitting_and_stopping
from ..._evidence.sample import Sample
from ..._evidence.separation import Guesses, gap_at_most, learned_probe
from ..._features import membership
from ..._features.task import Rows
from ..._terms.adversary import GroupLimit
from ..._terms.encoded import Encoded
from ..._terms.gap import Gap
from ..._terms.strata import Strata

_LAWS = "the laws"


@dataclass(frozen=True, eq=False)
class Audit:
    """`rows` are the training rows, and then the held-out ones. A view has a line for each."""

    rows: Rows
    n_training: int

    def samples(self, view: Array, limit: GroupLimit) -> tuple[Sample, Sample, Strata]:
        """The training rows that the limit compares, and the held-out ones."""
        z, rows = torch.from_numpy(view), self.rows.to("cpu")
        strata = Strata(rows.task, limit.of, limit.given, limit.name)
        output = Encoded(z, z, torch.full_like(z, -torch.inf), rows)
        parts = (slice(None, self.n_training), slice(self.n_training, None))
        training, held_out = (
            strata.sample([Encoded(z[each], z[each], output.log_std[each], rows[each])]) for each in parts
        )
        return training, held_out, strata

    @torch.no_grad()
    def of(self, view: Array, limit: GroupLimit, *, has_laws: bool = True) -> Estimate:
        """With `has_laws`, the view ends in the laws' guess of the group, which is then a probe too."""
        training, held_out, strata = self.samples(view, limit)
        laws = {_LAWS: _LawsProbe(strata, training)} if has_laws else {}
        if not isinstance(limit, Gap):
            return audit_information(held_out, training, limit.confidence, others=laws)
        if len(training.person.unique()) < 8 or not len(held_out):
            return Estimate(torch.nan, 0.0, 1.0)
        scoring, log_prior = held_out.one_row_a_person().at_most(MOST_ROWS), strata.log_shares
        found = {}
        for name, probe in {"fresh probes": learned_probe(training, log_prior), **laws}.items():
            logits = probe.logits(scoring.mean, scoring.stratum).log_softmax(1)
            shape = len(log_prior), log_prior.shape[1]
            guesses = Guesses(scoring, logits - log_prior[scoring.stratum], shape, logits)
            found[name] = gap_at_most(guesses, strata.counts.numpy() > 0, limit.confidence)
        value, low, high = (max(float(each[part]) for each in found.values()) for part in range(3))  # type: ignore[arg-type]
        return Estimate(value, low, high, {name: float(each.value) for name, each in found.items()})

    @torch.no_grad()
    def tells(self, level: Array, details: Sequence[Array], limit: GroupLimit) -> bool:
        """Whether these details of a column tell of the groups, beyond what its level does."""
        view = torch.stack([torch.from_numpy(each).float() for each in (level, *details)], 1).numpy()
        training, held_out, strata = self.samples(view, limit)
        rows = Sample.joined([training, held_out])
        cell = rows.mean[:, 0].long() * len(strata.counts) + rows.stratum
        shape = int(cell.max()) + 1, strata.counts.shape[1]
        counts = membership.counts(rows.group, rows.lean, cell, shape) + strata.log_shares.exp().mean(0)
        guess = (counts / counts.sum(1, keepdim=True)).log().float()[cell]
        # The guess travels with its row through the split.
        rows = Sample(rows.mean[:, 1:], guess, rows.group, rows.stratum, rows.person, rows.lean)
        fitting, stopping = fitting_and_stopping(rows)
        return bool(ExactValues(fitting, stopping, (fitting.std, stopping.std)).gains)


class _LawsProbe:
    """The laws learned the groups from the raw table, where they show far more clearly than they do here."""

    def __init__(self, strata: Strata, training: Sample) -> None:
        self._strata = strata
        self._mean = self._shares(training.mean).mean(0).log()

    def logits(self, z: Tensor, stratum: Tensor) -> Tensor:
        return self._shares(z).log() - self._mean + self._strata.log_shares[stratum]

    def _shares(self, z: Tensor) -> Tensor:
        coarser, n_groups = self._strata.coarser, self._strata.log_shares.shape[1]
        return z.new_full((len(z), n_groups), 1e-6).index_add(1, coarser, z[:, -len(coarser) :].exp())
