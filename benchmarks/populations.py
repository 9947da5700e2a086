"""Populations whose truth is known: each split is drawn from a table's rows, and the table is the truth."""

from dataclasses import dataclass

import pandas as pd
import torch
from torch import nn

from lagopt_fair.datasets import load_adult

from .data import load_acs

TRAINING, VALIDATION, TEST, BATCH = 20_000, 10_000, 20_000, 256


@dataclass(frozen=True, eq=False)
class Population:
    """`rows` are the features, the label and the group."""

    rows: tuple

    def split(self, seed):
        """Training, validation and test rows, each drawn independently with replacement."""
        generator = torch.Generator().manual_seed(seed)
        draws = [
            torch.randint(len(self.rows[0]), (size,), generator=generator)
            for size in (TRAINING, VALIDATION, TEST)
        ]
        return [tuple(column[index] for column in self.rows) for index in draws]


def figures(yes, rows):
    """Of the decisions, or of each row's chance of a yes."""
    yes, (_, label, group) = yes.double(), rows
    low, high = sorted(yes[group == each].mean().item() for each in (0, 1))
    return {
        "accuracy": torch.where(label > 0, yes, 1 - yes).mean().item(),
        "recall": yes[label > 0].mean().item(),
        "gap": high - low,
        "ratio": low / high if high else 0.0,
    }


def adult():
    table = pd.concat(load_adult(), ignore_index=True).drop(columns="fnlwgt")
    return _coded(table.drop(columns="income"), table.income == ">50K", table.sex == "Male")


def acs(folder):
    table = pd.concat(load_acs(folder), ignore_index=True)
    features = table.drop(columns=["PINCP", "INDP"])
    features = features.astype(
        {name: str for name in features if name not in ("AGEP", "DENSITY", "NOC", "NPF")}
    )
    return _coded(features, table.PINCP > 50_000, table.SEX == 1)


def _coded(features, label, group):
    numbers = features.select_dtypes("number")
    scaled = ((numbers - numbers.mean()) / numbers.std()).fillna(0.0)
    coded = pd.concat([scaled, pd.get_dummies(features.drop(columns=numbers.columns))], axis=1)
    x, y, u = (torch.tensor(each.to_numpy("float32")) for each in (coded, label, group))
    return Population((x, y, u.long()))


class Network(nn.Module):
    def __init__(self, inputs, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.layers = nn.Sequential(nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, batch):
        return self.layers(batch[0])[:, 0], *batch[1:]


class Shuffled:
    """As a DataLoader that shuffles, without its cost for each row."""

    def __init__(self, rows, size=BATCH):
        self._rows, self._size = rows, size

    def __iter__(self):
        for index in torch.randperm(len(self._rows[0])).split(self._size):
            yield tuple(column[index] for column in self._rows)


def loss(output):
    return nn.functional.binary_cross_entropy_with_logits(output[0], output[1])
