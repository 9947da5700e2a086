"""A probe that remembers rows, where trees and networks only learn regions."""

import math
from collections.abc import Sequence

import torch
from scipy.spatial import KDTree
from sklearn.metrics import pairwise_distances_argmin_min
from torch import Tensor

from lagopt import RandomStream

from .._features import membership
from .exact_values import NATS_BEYOND_CHANCE, ExactValues
from .probes import Probe, draws_of
from .sample import Sample

_BAND_QUANTILES = (0.05, 0.15, 0.3, 0.5, 0.75)
_VOTES = (0.0, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
_BETWEEN_STRATA = 100.0
_WIDEST_FOR_A_TREE = 14


class Lookup:
    """The mean guess of other probes, drawn towards the groups of the known rows with the nearest z.

    With little or no noise, z repeats when its row does, in spots far too many to learn. `stopping` decides
    how many votes a known row has against the probes' one, in each band of distances. Where neighbours tell
    no more than chance would, they have none. A z with no noise is also looked up a column at a time.
    """

    def __init__(self, probes: Sequence[Probe], fitting: Sample, stopping: Sample, log_prior: Tensor) -> None:
        self._probes, self._log_prior = probes, log_prior
        self._edges, self._votes = fitting.mean.new_zeros(0), fitting.mean.new_zeros(1)
        self._values: ExactValues | None = None
        if not len(fitting) or not len(stopping):
            return
        if not fitting.std.any():
            known, scored = (self._mean_guess(each.mean, each.stratum) for each in (fitting, stopping))
            self._values = ExactValues(fitting, stopping, (known, scored))
        # A stream of its own leaves the other probes' draws as they are.
        with RandomStream(len(fitting), fitting.mean.device):
            self._remember(Sample.joined([fitting] * draws_of(fitting)))
            self._calibrate(stopping)

    def logits(self, z: Tensor, stratum: Tensor) -> Tensor:
        return self.refined(self._mean_guess(z, stratum), z, stratum)

    def refined(self, guess: Tensor, z: Tensor, stratum: Tensor) -> Tensor:
        """`guess` is the probes' mean, as log shares."""
        guess = guess if self._values is None else self._values.refined(guess, z)
        if not self._votes.any():
            return guess
        distance, counts = self._nearest(z, stratum)
        return _outvoted(guess, counts * self._votes[torch.bucketize(distance, self._edges), None])

    def _remember(self, rows: Sample) -> None:
        spots, spot = _places(rows.draw(), rows.stratum).unique(dim=0, return_inverse=True)
        shape = len(spots), self._log_prior.shape[1]
        self._counts = membership.counts(rows.group, rows.lean, spot, shape).to(self._log_prior)
        self._spots = spots.cpu().numpy()
        self._tree = KDTree(self._spots) if spots.shape[1] <= _WIDEST_FOR_A_TREE else None

    def _calibrate(self, rows: Sample) -> None:
        z = rows.draw()
        guess = self.refined(self._mean_guess(z, rows.stratum), z, rows.stratum)
        distance, counts = self._nearest(z, rows.stratum)
        self._edges = distance.quantile(distance.new_tensor(_BAND_QUANTILES)).unique()
        band, log_prior = torch.bucketize(distance, self._edges), self._log_prior[rows.stratum]
        by_row = [
            membership.own(_outvoted(guess, counts * votes) - log_prior, rows.group, rows.lean)
            for votes in _VOTES
        ]
        nats = z.new_zeros(len(self._edges) + 1, len(_VOTES)).index_add(0, band, torch.stack(by_row, 1))
        nats[:, 0] += NATS_BEYOND_CHANCE
        self._votes = z.new_tensor(_VOTES)[nats.argmax(1)]

    def _mean_guess(self, z: Tensor, stratum: Tensor) -> Tensor:
        guesses = torch.stack([probe.logits(z, stratum).log_softmax(1) for probe in self._probes])
        return guesses.logsumexp(0) - math.log(len(guesses))

    def _nearest(self, z: Tensor, stratum: Tensor) -> tuple[Tensor, Tensor]:
        """How far the nearest known spot is, and its rows by group."""
        places = _places(z, stratum).cpu().numpy()
        if self._tree is None:
            spot, distance = pairwise_distances_argmin_min(places, self._spots)
        else:
            # Ten times faster than an exact search, and errs only between spots that are about as near.
            distance, spot = self._tree.query(places, eps=1)
        return z.new_tensor(distance), self._counts[torch.from_numpy(spot)]


def _places(z: Tensor, stratum: Tensor) -> Tensor:
    return torch.cat([z, _BETWEEN_STRATA * stratum[:, None].to(z.dtype)], dim=1)


def _outvoted(log_guess: Tensor, votes: Tensor) -> Tensor:
    return torch.logaddexp(log_guess, votes.log()).log_softmax(1)
