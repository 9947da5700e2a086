"""A torch module of the user's as the model of the label."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor, nn

from lagopt import DescentAscent, Problem, Processes, RandomStream, Status

from ..._evidence.histograms import Array
from ..._networks import Network, build
from ..._precision import without_autocast

_BATCH = 256
_PASSES, _FEWEST_STEPS, _MOST_STEPS = 20, 100, 3_000


@dataclass(frozen=True, eq=False)
class TrainedNetwork:
    """It gives a logit for each class, or the one number.

    Attributes:
        classes: The label's code for each logit. One that only sealed rows have must not size the network.
    """

    network: nn.Module
    classes: Array

    @classmethod
    def fit(
        cls, given: Network, inputs: Array, target: Array, n_classes: int, learning: Array, seed: int
    ) -> "TrainedNetwork":
        """Learn from the rows `learning` until the others gain no more."""
        x = torch.from_numpy(inputs).float()
        classes = np.arange(n_classes)
        if n_classes > 1 and not isinstance(given, nn.Module):
            classes = np.unique(target)
        y = torch.from_numpy(target.astype(np.float32) if n_classes == 1 else classes.searchsorted(target))
        stopping = torch.from_numpy(learning if learning.all() else ~learning)
        steps = int(np.clip(_PASSES * learning.sum() // _BATCH, _FEWEST_STEPS, _MOST_STEPS))
        solver = DescentAscent(lr=2e-2, steps=steps, check_every=steps // 10, repairs=0)
        with RandomStream(seed + 1, torch.device("cpu")):
            other = _new(given, x.shape[1], len(classes))
        with Processes.alone(), RandomStream(seed, torch.device("cpu")):
            made = _new(given, x.shape[1], len(classes))
            _refuse_kept_weights(made, other)
            network = build(made, x.shape[1], (), len(classes), "estimator").train()
            solution = Problem(
                torch.mean,
                model=_Losses(network),
                data=_Shuffled(x[learning], y[learning]),
                validation=[(x[stopping], y[stopping])],
            ).solve(solver, progress=False)
        if solution.status is Status.INTERRUPTED:
            raise KeyboardInterrupt
        return cls(network.eval(), classes)

    @torch.no_grad()
    @without_autocast()
    def predict(self, inputs: Array, n_classes: int) -> Array:
        # Rounding in float32 depends on the size of a batch, so all have one size.
        padded = torch.from_numpy(np.pad(inputs, [(0, -len(inputs) % _BATCH), (0, 0)])).float()
        outputs = torch.cat([self.network(batch) for batch in padded.split(_BATCH)])[: len(inputs)]
        found: Array = outputs.double().numpy()
        shares = np.zeros((len(found), n_classes))
        shares[:, self.classes] = found if n_classes == 1 else softmax(found, axis=1)
        return shares


class _Losses(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        inputs, target = batch
        outputs: Tensor = self.network(inputs)
        if target.is_floating_point():
            return (outputs[:, 0] - target) ** 2
        return nn.functional.cross_entropy(outputs, target, reduction="none")


@dataclass(frozen=True)
class _Shuffled:
    inputs: Tensor
    target: Tensor

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        for rows in torch.randperm(len(self.target)).tensor_split(-(-len(self.target) // _BATCH)):
            yield self.inputs[rows], self.target[rows]


def _new(given: Network, n_inputs: int, n_outputs: int) -> nn.Module:
    if isinstance(given, nn.Module):
        return _untrained(given)
    return copy.deepcopy(given(n_inputs, n_outputs)).cpu()


def _refuse_kept_weights(one: nn.Module, other: nn.Module) -> None:
    """New weights differ between two seeds, unless they are as plain as zeros, ones or an identity."""
    for (name, weights), others in zip(one.named_parameters(), other.parameters(), strict=False):
        if not nn.parameter.is_lazy(weights) and weights.equal(others) and len(weights.unique()) > 2:
            raise ValueError(
                f"The estimator is trained afresh, but its weights '{name}' are the same for any seed. "
                "If they have learned from any of these rows, the certificate would be false. Give a "
                "function (n_inputs, n_outputs) -> module that draws new ones and sets no seed. Or, if the "
                "model has seen none of these rows, pass it as a scikit-learn estimator in FittedOnOtherRows."
            )


def _untrained(module: nn.Module) -> nn.Module:
    """A copy with new weights, since the given ones may have learned from the sealed rows."""
    module = copy.deepcopy(module).cpu()
    # Children come first, so that a parent's own initialisation has the last word.
    for part in reversed(list(module.modules())):
        if reset := getattr(part, "reset_parameters", getattr(part, "_reset_parameters", None)):
            reset()
        elif list(part.parameters(recurse=False)):
            raise ValueError(
                f"The estimator is trained afresh, but its {type(part).__name__} has weights and no "
                "reset_parameters(). Give a function (n_inputs, n_outputs) -> module that makes a new one."
            )
    return module
