"""One of two processes, which trains under each framework in turn."""

import os
import sys
import warnings
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import SubsetRandomSampler

from lagopt import at_most
from tests.core.frameworks import lightning_runs, transformers_runs
from tests.core.frameworks.parts import Counted
from tests.core.own_loop.loops import gap, of_each_kind, standing


def constraints():
    return [*of_each_kind(), at_most(gap, 0.01, name="gap"), Counted(0.01, name="counted")]


def outcome(model, lagrangian, verdict):
    values = {name: each.value for name, each in verdict.items()}
    return {"state": standing(model, lagrangian), "values": values, **verdict["counted"].estimate.notes}


class Gathering(transformers_runs.WithScores):
    """It gathers a metric on each batch, and one rank has a held-out batch more."""

    def compute_loss(self, *args, **kwargs):
        self.accelerator.gather(torch.ones(1))
        return super().compute_loss(*args, **kwargs)


def under_transformers(folder, batch):
    trainer = transformers_runs.trainer_for(
        folder,
        constraints(),
        kind=Gathering,
        per_device_eval_batch_size=3,
        per_device_train_batch_size=batch,
        gradient_accumulation_steps=2,
        dataloader_drop_last=True,
        ddp_backend="gloo" if "RANK" in os.environ else None,
    )
    trainer.train()
    return outcome(trainer.model, trainer.lagrangian, trainer.verdict)


def with_batch_norm():
    module = lightning_runs.Classifier(constraints())
    module.scorer.network.insert(1, nn.BatchNorm1d(8))
    return module


def under_lightning(**settings):
    module, held_out = with_batch_norm(), lightning_runs.loader(lightning_runs.HELD_OUT, **settings)
    limits, _ = lightning_runs.fit(
        module, validation=held_out, strategy="ddp", devices=2, max_steps=7, max_epochs=None
    )
    return outcome(module, module.lagrangian, limits.verdict) | {"saved": module.state_dict()}


def main(rank, port, folder):
    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "RANK": rank, "LOCAL_RANK": rank}
    os.environ.update(place, WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    warnings.simplefilter("ignore")
    found = {
        "transformers": under_transformers(folder, 8),
        "lightning": under_lightning(),
        "subset": under_lightning(sampler=SubsetRandomSampler(range(10, 41))),
    }
    torch.save(found, folder / f"{rank}.pt")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
