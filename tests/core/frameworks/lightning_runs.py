"""A small classifier under Lightning."""

import torch
from lightning.pytorch import LightningModule, Trainer
from torch.utils.data import DataLoader, TensorDataset

from lagopt import Lagrangian
from lagopt.lightning import LagrangianCallback
from tests.core.own_loop.loops import Scorer, of_each_kind, table, task_loss

TRAINING, HELD_OUT = table(200), table(45, seed=1)


class Classifier(LightningModule):
    def __init__(self, constraints=None):
        super().__init__()
        self.scorer = Scorer()
        self.lagrangian = Lagrangian(constraints or of_each_kind())

    def constraint_output(self, batch):
        return self.scorer(batch)

    def training_step(self, batch):
        output = self.constraint_output(batch)
        return self.lagrangian(task_loss(output), output)

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.log("val_loss", task_loss(self.scorer(batch)), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.2, momentum=0.5)


def loader(rows, size=20, **settings):
    return DataLoader(TensorDataset(*rows), size, **settings)


def trainer_with(limits, callbacks=(), **settings):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    usual = {"accelerator": "cpu", "max_epochs": 2, "enable_checkpointing": False}
    return Trainer(callbacks=[limits, *callbacks], **quiet | usual | settings)


def fit(module, *, training=None, validation=None, ckpt_path=None, tighten=False, **settings):
    limits = LagrangianCallback(tighten=tighten)
    trainer = trainer_with(limits, **settings)
    trainer.fit(module, training or loader(TRAINING), validation or loader(HELD_OUT), ckpt_path=ckpt_path)
    return limits, trainer
