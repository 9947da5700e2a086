"""Fresh classifiers of two families that try to tell the group from z."""

import copy
import math
from collections.abc import Iterator
from typing import Any, Protocol

import torch
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier
from torch import Tensor

from lagopt.threads import in_parallel

from .._features import membership
from .._networks import Smoothing, one_hot, perceptron
from .._precision import for_training, without_autocast
from .network_training import FlatPerceptron
from .sample import Sample

MOST_ROWS = 100_000
_MOST_DRAWS = 3


def fitting_and_stopping(rows: Sample) -> tuple[Sample, Sample]:
    """The rows that a probe learns from, and those that tell it when to stop."""
    rows = rows.at_most(MOST_ROWS)
    stops = rows.folds(7) == 0
    return rows[~stops], rows[stops]


def draws_of(fitting: Sample) -> int:
    """How many times to draw each row for a probe that learns from a fixed table.

    An outsider has more rows than these, but one draw of each. Trees that see small clusters only once stop
    early, and find half of what the outsider does.
    """
    return min(_MOST_DRAWS, math.ceil(MOST_ROWS / len(fitting))) if fitting.std.any() else 1


class Probe(Protocol):
    def logits(self, z: Tensor, stratum: Tensor) -> Tensor:
        """Rows by groups."""


class Trees:
    """Gradient-boosted trees, stopped when the rows of `stopping` no longer gain.

    `regularised` is for a table, whose many columns and exact values they would otherwise learn by heart.
    If `deferred`, they learn when `fit` is called, which draws no random numbers and so suits any thread.
    """

    def __init__(
        self,
        fitting: Sample,
        stopping: Sample,
        log_prior: Tensor,
        *,
        regularised: bool = False,
        deferred: bool = False,
    ) -> None:
        self._log_prior = log_prior
        self._known = fitting.group.unique()
        stopping = stopping[torch.isin(stopping.group, self._known)]
        self._model = None
        if len(self._known) < 2 or not len(stopping):
            return
        draws = draws_of(fitting)
        of_stopping = self._drawn(stopping, draws)
        self._model = HistGradientBoostingClassifier(
            learning_rate=0.1 if regularised else 0.2,
            max_depth=5 if regularised else None,
            max_iter=300,
            min_samples_leaf=min(40, max(2, len(fitting) // 20) * draws),
            l2_regularization=5.0,
            max_bins=127,
            early_stopping=True,
            n_iter_no_change=10,
            tol=2e-5,
            random_state=int(torch.randint(2**31, ())),
        )
        self._rows = [*self._drawn(fitting, draws), *of_stopping]
        if not deferred:
            self.fit()

    def fit(self) -> None:
        if self._model is not None:
            (z, groups, stopping_z, stopping_groups), self._rows = self._rows, []
            self._model.fit(z, groups, X_val=stopping_z, y_val=stopping_groups)

    def logits(self, z: Tensor, stratum: Tensor) -> Tensor:
        logits = self._log_prior[stratum]
        if self._model is not None:
            shares = torch.from_numpy(self._model.predict_proba(self._inputs(z, stratum).numpy()))
            logits[:, self._known] = shares.clamp(min=1e-6).log().to(logits)
        return logits

    def _drawn(self, rows: Sample, draws: int) -> tuple[NDArray[Any], NDArray[Any]]:
        inputs = torch.cat([self._inputs(rows.draw(), rows.stratum) for _ in range(draws)])
        return inputs.numpy(), rows.group.repeat(draws).cpu().numpy()

    def _inputs(self, z: Tensor, stratum: Tensor) -> Tensor:
        return (z if len(self._log_prior) == 1 else torch.cat([z, stratum[:, None]], dim=1)).cpu()


class Net:
    """A network on standardised z, trained on new noise at every step and kept at its best on `stopping`.

    Given `start`, it goes on from that network, for a `share` of the steps and at a smaller step size.
    `regularised` is as for `Trees`.
    """

    BATCH = 256

    @for_training()
    def __init__(
        self,
        fitting: Sample,
        stopping: Sample,
        log_prior: Tensor,
        start: "Net | None" = None,
        share: float = 0.05,
        *,
        regularised: bool = False,
    ) -> None:
        self._log_prior = log_prior
        if start is None:
            z = fitting.draw()
            self._centre: Tensor = z.mean(0)
            # A column that is constant here may not be so in the rows that are scored.
            self._spread: Tensor = (
                z.std(0, correction=0).clamp(min=1e-12).masked_fill((z == z[0]).all(0), 1.0)
            )
            n_strata, n_groups = log_prior.shape
            network = perceptron(z.shape[1] + n_strata, 128, 128, n_groups, activation=torch.nn.ReLU)
            if fitting.lean is not None:
                network.append(Smoothing(n_groups))
            self._network: torch.nn.Module = network.to(z.device)
        else:
            self._centre, self._spread = start._centre, start._spread
            self._network = copy.deepcopy(start._network)
        if len(stopping):
            # Small clusters take long to find: a third of these steps misses a third of the leakage.
            steps = min(max(300, 28 * len(fitting) // self.BATCH), 5000)
            steps, lr = (steps, 1e-2) if start is None else (int(share * steps), 1e-2 * share**0.5)
            self._train(fitting, stopping, *((max(300, steps // 4), lr / 10) if regularised else (steps, lr)))

    @without_autocast()
    def logits(self, z: Tensor, stratum: Tensor) -> Tensor:
        logits: Tensor = self._network(self._inputs(z, stratum)) + self._log_prior[stratum]
        return logits

    def _inputs(self, z: Tensor, stratum: Tensor) -> Tensor:
        return torch.cat([(z - self._centre) / self._spread, one_hot(stratum, len(self._log_prior))], dim=1)

    def _loss(self, z: Tensor, rows: Sample) -> Tensor:
        log_ratios = self.logits(z, rows.stratum).log_softmax(1) - self._log_prior[rows.stratum]
        return -membership.own(log_ratios, rows.group, rows.lean).mean()

    @torch.no_grad()
    def _train(self, fitting: Sample, stopping: Sample, steps: int, lr: float) -> None:
        network = FlatPerceptron(self._network)
        blur = next((each.blur for each in self._network.modules() if isinstance(each, Smoothing)), None)
        stopping_z, best_loss, best = stopping.draw(), math.inf, network.flat.clone()
        for step, (inputs, log_prior, weights) in zip(range(steps + 1), self._batches(fitting), strict=False):
            is_check = (steps - step) % (steps // 6) == 0
            if is_check and (loss := float(self._loss(stopping_z, stopping))) < best_loss:
                best_loss, best = loss, network.flat.clone()
            outputs = network.forward(inputs)
            if blur is None:
                slope = (outputs + log_prior).softmax(1) - weights
            else:
                outputs = outputs @ blur
                slope = ((outputs + log_prior).softmax(1) - (outputs + weights.log()).softmax(1)) @ blur.T
            network.step(slope / self.BATCH, lr * min((step + 1) / 20, 1.0, 2 * (1 - step / steps)))
        network.flat.copy_(best)

    def _batches(self, rows: Sample) -> Iterator[tuple[Tensor, ...]]:
        """Random rows with new noise: their inputs, priors and groups. Many batches are drawn at once."""
        count = min(64, 1 + 2**22 // (self.BATCH * rows.mean.shape[1]))
        while True:
            drawn = rows[torch.randint(len(rows), (count * self.BATCH,), device=rows.group.device)]
            weights = membership.weights(drawn.group, drawn.lean, self._log_prior.shape[1])
            parts = self._inputs(drawn.draw(), drawn.stratum), self._log_prior[drawn.stratum], weights
            yield from zip(*(part.split(self.BATCH) for part in parts), strict=True)


def trees_and_net(
    fitting: Sample, stopping: Sample, log_prior: Tensor, start: Net | None, share: float = 0.05
) -> tuple[Trees, Net]:
    """Both probes, which learn side by side."""
    trees = Trees(fitting, stopping, log_prior, deferred=True)
    network, _ = in_parallel(lambda: Net(fitting, stopping, log_prior, start, share), trees.fit)
    assert network is not None
    return trees, network
