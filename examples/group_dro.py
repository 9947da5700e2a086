"""Group DRO: minimise the loss of the worst group. An `Adversary` moves weight onto the groups that do worst.

A shortcut feature agrees with the label in the large group, and disagrees with it in the small one,
which is also the harder to learn.
"""

import torch
from torch import Tensor, nn

from lagopt import DescentAscent, ObjectiveTerm, Problem

Batch = tuple[Tensor, Tensor, Tensor]
Output = tuple[Tensor, Tensor]  # each row's loss, and its group
GROUPS = 2


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(2, 1)

    def forward(self, batch: Batch) -> Output:
        features, labels, groups = batch
        logits = self.linear(features)[:, 0]
        return nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="none"), groups


def loss_by_group(output: Output) -> Tensor:
    losses, groups = output
    member = nn.functional.one_hot(groups, GROUPS).float()
    return losses @ member / member.sum(0).clamp(min=1)


class GroupWeights(nn.Module):
    """The adversary: it has `steps`, `parameters()`, and a `loss` of its own to go down."""

    steps = 1

    def __init__(self) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(GROUPS))

    def forward(self, output: Output) -> Tensor:
        return self.logits.softmax(0) @ loss_by_group(output)

    def loss(self, output: Output) -> Tensor:
        return -self.forward(output)


class WorstGroupLoss(ObjectiveTerm[Output]):
    def __init__(self) -> None:
        super().__init__()
        self.weights = GroupWeights()

    def adversaries(self) -> list[GroupWeights]:
        return [self.weights]

    def __call__(self, output: Output) -> Tensor:
        return self.weights.forward(output)


def table(rows: int) -> Batch:
    signs, groups = torch.randn(rows).sign(), (torch.rand(rows) < 0.1).long()
    features = signs[:, None] * torch.tensor([[1.5, 2.0], [0.8, -1.0]])[groups] + torch.randn(rows, 2)
    return features, (signs > 0).float(), groups


torch.manual_seed(0)
training, held_out = [table(256) for _ in range(32)], table(4096)
solver, worst = DescentAscent(steps=600), WorstGroupLoss()
average, by_worst = Classifier(), Classifier()
Problem(lambda output: output[0].mean(), model=average, data=training).solve(solver)
Problem(worst, model=by_worst, data=training).solve(solver)

with torch.no_grad():
    plain, robust = loss_by_group(average(held_out)), loss_by_group(by_worst(held_out))
print(f"loss of the worst group: {plain.max():.2f} trained on the mean, {robust.max():.2f} with group DRO")
