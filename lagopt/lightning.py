"""Limits under Lightning's automatic optimisation. It needs `pip install "lagopt[lightning]"`."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import BatchSampler, DistributedSampler

from ._batches import map_tensors
from ._modes import modes_of, set_modes
from ._own_loop import Lagrangian
from ._own_loop.validation import Pass, Results, Verdict, every_row, modes_of_terms, training_metrics
from ._processes import Communicator

try:
    from lightning.fabric.utilities.distributed import DistributedSamplerWrapper
    from lightning.pytorch import Callback, LightningModule, Trainer
    from lightning.pytorch.callbacks import ModelCheckpoint
    from lightning.pytorch.plugins.precision import MixedPrecision
    from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy
    from lightning.pytorch.trainer.states import RunningStage, TrainerFn
except ModuleNotFoundError as error:
    raise ImportError('lagopt.lightning needs Lightning: pip install "lagopt[lightning]"') from error

__all__ = ["ConstrainedCheckpoint", "LagrangianCallback"]


class LagrangianCallback(Callback):
    """Steps a module's `Lagrangian` with the optimiser, logs it, and judges it at each validation.

    The module holds it as `self.lagrangian`, and returns `self.lagrangian(loss, output)` from
    `training_step`. Its method `constraint_output(batch)` computes that same output, for judging.

    Args:
        tighten: Whether training allows for how much worse the first validation loader's rows are.
    """

    def __init__(self, *, tighten: bool = False) -> None:
        self._tighten = tighten
        self._judged: tuple[Verdict, LightningModule] | None = None
        self._modes: dict[nn.Module, bool] = {}
        self._step, self._is_due, self._has_validated = 0, False, False

    @property
    def verdict(self) -> Results:
        """Each constraint's result after `fit` or `validate`. It raises once the weights have changed."""
        if self._judged is None or (results := self._judged[0].of(self._judged[1])) is None:
            raise RuntimeError("The module's present weights have not been judged. Call trainer.validate().")
        return results

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        is_whole = isinstance(trainer.strategy, SingleDeviceStrategy | DDPStrategy)
        if not is_whole or isinstance(trainer.strategy, DeepSpeedStrategy):
            raise ValueError("LagrangianCallback needs the whole model in each process: one device, or DDP.")
        if not hasattr(pl_module, "constraint_output"):
            raise TypeError(
                f"Give {type(pl_module).__name__} a method constraint_output(batch), which returns what "
                "training_step passes to self.lagrangian."
            )

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._judged, self._modes = None, modes_of_terms(_lagrangian_of(pl_module))

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        self._step = trainer.global_step
        if self._has_validated:
            # Lightning restores the submodules' modes without `train`, which misses the constraints'.
            modes, lagrangian = self._modes | modes_of(pl_module), _lagrangian_of(pl_module)
            lagrangian.train(lagrangian.training)
            set_modes(modes)
            self._has_validated = False

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        if trainer.global_step == self._step:
            return
        lagrangian, interval = _lagrangian_of(pl_module), vars(trainer)["log_every_n_steps"]
        lagrangian.step()
        if interval and trainer.global_step % interval == 0:
            pl_module.log_dict(training_metrics(lagrangian))

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._is_due, self._has_validated = not trainer.sanity_checking, True

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any
    ) -> None:
        # Only between the hooks of the start and the end are averaged weights sure to be swapped in.
        if self._is_due:
            self._is_due = False
            self._judge(trainer, pl_module, tighten=self._tighten and trainer.state.fn is TrainerFn.FITTING)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._judged and not self._is_due and not trainer.sanity_checking:
            pl_module.log_dict(self._judged[0].metrics("val"), sync_dist=True)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if _validation_loaders(trainer):
            device = pl_module.device  # Lightning has moved it to the CPU by now.
            self._judge(trainer, pl_module.to(trainer.strategy.root_device), tighten=False).warn_if_unmet()
            pl_module.to(device)

    def _judge(self, trainer: Trainer, module: LightningModule, *, tighten: bool) -> Verdict:
        training, is_mixed = trainer.train_dataloader, isinstance(trainer.precision_plugin, MixedPrecision)
        passes: list[Pass] = [
            (
                _outputs(trainer, loader, index, as_saved=as_saved),
                None if training is None else _outputs(trainer, training, 0, as_saved=as_saved),
            )
            for as_saved in ([True, False] if is_mixed else [False])
            for index, loader in enumerate(_validation_loaders(trainer))
        ]
        # A hook that augments batches asks the trainer whether it is training.
        stage, trainer.state.stage = trainer.state.stage, RunningStage.VALIDATING
        try:
            verdict = Verdict(_lagrangian_of(module), module, passes, module.device, tighten=tighten)
        finally:
            trainer.state.stage = stage
        self._judged = verdict, module
        return verdict


class ConstrainedCheckpoint(ModelCheckpoint):
    """A `ModelCheckpoint` that keeps the best by `monitor` among the validations that meet all limits.

    It takes the same options, apart from those that would save between validations. If no validation meets
    the limits, `best_model_path` stays empty.
    """

    def __init__(self, *, monitor: str, **settings: Any) -> None:
        for name in settings.keys() & {"every_n_train_steps", "train_time_interval"}:
            raise ValueError(f"{name} would save weights that were not judged. Set val_check_interval.")
        super().__init__(monitor=monitor, save_on_train_epoch_end=False, **settings)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        if not any(isinstance(each, LagrangianCallback) for each in vars(trainer)["callbacks"]):
            raise ValueError("ConstrainedCheckpoint needs a LagrangianCallback among the callbacks.")

    def check_monitor_top_k(self, trainer: Trainer, current: Tensor | None = None) -> bool:
        is_met = bool(trainer.callback_metrics["val_limits_met"])
        return is_met and super().check_monitor_top_k(trainer, current)


def _lagrangian_of(module: LightningModule) -> Lagrangian[Any]:
    if not isinstance(found := getattr(module, "lagrangian", None), Lagrangian):
        raise TypeError(f"Set self.lagrangian = Lagrangian([...]) in {type(module).__name__}.__init__.")
    return found


def _validation_loaders(trainer: Trainer) -> list[Any]:
    """`trainer.val_dataloaders` would give those of `fit`, even in a later `validate` on others."""
    is_fitting = trainer.state.fn is TrainerFn.FITTING
    loop = trainer.fit_loop.epoch_loop.val_loop if is_fitting else trainer.validate_loop
    if loop._combined_loader is None:  # No validation was due yet.
        loop.setup_data()
    return [] if loop._combined_loader is None else loop._combined_loader.flattened


def _outputs(trainer: Trainer, loader: Any, index: int, *, as_saved: bool) -> Iterator[Any]:
    """In the trainer's precision, or else in that of the weights."""
    module: Any = trainer.lightning_module
    precision = trainer.precision_plugin
    for batch in every_row(loader, _unsplit):
        batch = module._on_before_batch_transfer(precision.convert_input(batch), dataloader_idx=index)
        batch = trainer.strategy.batch_to_device(batch, dataloader_idx=index)
        with nullcontext() if as_saved else precision.forward_context():
            output = module.constraint_output(batch)
        # The constraints are called outside autocast, with weights in float32.
        yield map_tensors(output, _widened) if isinstance(precision, MixedPrecision) else output


def _widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


def _unsplit(batches: Any) -> BatchSampler | None:
    if type(batches) is not BatchSampler:
        return None
    sampler: Any = batches.sampler
    if type(sampler) is DistributedSamplerWrapper:  # Its dataset lists the indices of the user's sampler.
        return BatchSampler(list(vars(sampler)["dataset"]), batches.batch_size, drop_last=False)
    if type(sampler) is DistributedSampler:
        return BatchSampler(range(len(vars(sampler)["dataset"])), batches.batch_size, drop_last=False)
    return batches if Communicator(alone=False).count == 1 else None
