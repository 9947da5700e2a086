"""What z should be good for: rebuilding the row, or predicting the label."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from lagopt import ObjectiveTerm

from .._features.likelihood import Columns, entropies
from .._networks import Network, build
from .encoded import Encoded, label_targets

_LEAST_ENTROPY = 0.5


class Reconstruction(ObjectiveTerm[Encoded]):
    """L_r = -E log p(x | z, u), in nats a row.

    Args:
        decoder: From z and the one-hot group to the parameters of every column's likelihood.
        balanced: Whether training weighs each column by 1 / its entropy. With only a few nats to spend,
            plain L_r gives them all to long columns that repeat each other. Out of training, the value is
            always plain L_r.
    """

    columns: Columns
    decoder: nn.Module
    weights: Tensor

    def __init__(self, decoder: Network | None = None, *, balanced: bool = False) -> None:
        super().__init__()
        self.balanced = balanced
        # Sure guesses need large logits, which the default decoder reaches in half the steps this way.
        self.gain = 2.0 if decoder is None else 1.0
        self._given = [decoder]

    def prepare(self, output: Encoded) -> None:
        if self._given:
            self.columns = Columns(output.task.schema)
            n_inputs = output.z.shape[1] + len(output.task.groups)
            self.decoder = build(self._given.pop(), n_inputs, (128,), self.columns.n_parameters, "decoder")
            spread = entropies(output.rows).clamp(min=_LEAST_ENTROPY)
            self.register_buffer("weights", spread.mean() / spread, persistent=False)

    def __call__(self, output: Encoded, /) -> Tensor:
        losses = self.columns.losses(self.decode(output.z, output.rows.membership()), output.rows)
        return losses @ self.weights if self.balanced and self.training else losses.sum()

    def decode(self, z: Tensor, membership: Tensor) -> Tensor:
        """The parameters of every column's likelihood."""
        parameters: Tensor = self.decoder(torch.cat([z, membership], dim=1))
        return self.gain * parameters


class LabelLoss(ObjectiveTerm[Encoded]):
    """The cross-entropy of predicting the label from z alone, in nats a row.

    Args:
        classifier: From z to a logit for each class. Linear by default, so that any vendor's model can
            read the label from z.
    """

    needs_label = True
    classifier: nn.Module

    def __init__(self, classifier: Network | None = None) -> None:
        super().__init__()
        self._given = [classifier]
        self.has_own_network = classifier is not None

    def prepare(self, output: Encoded) -> None:
        if self._given:
            n_classes = len(output.task.needed_label("label").classes)
            self.classifier = build(self._given.pop(), output.z.shape[1], (), n_classes, "classifier")

    def __call__(self, output: Encoded, /) -> Tensor:
        return functional.cross_entropy(self.classifier(output.z), label_targets(output, "label"))
