"""A classifier for a rare class that must find 90% of it. Recall has no gradient, so it gets a surrogate."""

import torch
from torch import Tensor, nn

from lagopt import DescentAscent, Problem, at_least

Pair = tuple[Tensor, Tensor]


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(5, 1)

    def forward(self, batch: Pair) -> Pair:
        features, labels = batch
        return self.linear(features)[:, 0], labels


def loss(output: Pair) -> Tensor:
    logits, labels = output
    return nn.functional.binary_cross_entropy_with_logits(logits, labels.float())


def recall(output: Pair) -> Tensor:
    logits, labels = output
    return (logits[labels] > 0).float().mean()


def soft_recall(output: Pair) -> Tensor:
    logits, labels = output
    return logits[labels].sigmoid().mean()


def batches(rows: int) -> list[Pair]:
    labels = torch.rand(rows) < 0.1
    features = torch.randn(rows, 5) + 0.8 * labels[:, None]
    return list(zip(features.split(256), labels.split(256), strict=True))


torch.manual_seed(0)
model, training, held_out = Classifier(), batches(8192), batches(16_384)
floor = at_least(recall, 0.9, name="recall", surrogate=soft_recall)
solution = Problem(loss, [floor], model=model, data=training, validation=held_out).solve(
    DescentAscent(steps=3000)
)

print(solution)
