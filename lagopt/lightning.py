"""Limits under Lightning's automatic optimisation. It needs `pip install "lagopt[lightning]"`."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import BatchSampler, DistributedSampler

from ._batches import map_tensors
from ._evaluation import CONFIDENCE, checked_confidence
from ._modes import modes_of, set_modes
from ._own_loop import Lagrangian
from ._own_loop.validation import Pass, Results, Verdict, modes_of_terms, on_every_row, training_metrics
from ._processes import Communicator

try:
    from lightning.fabric.utilities.distributed import DistributedSamplerWrapper
    from lightning.pytorch import Callback, LightningModule, Trainer
    from lightning.pytorch.callbacks import ModelCheckpoint, WeightAveraging
    from lightning.pytorch.plugins.precision import MixedPrecision
    from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy
    from lightning.pytorch.trainer.states import RunningStage, TrainerFn
except ModuleNotFoundError as error:
    raise ImportError('lagopt.lightning needs Lightning: pip install "lagopt[lightning]"') from error

__all__ = ["ConstrainedCheckpoint", "LagrangianCallback"]


class LagrangianCallback(Callback):
    """Steps a module's `Lagrangian` with the optimiser, logs it, and judges it at each validation and test.

    The module holds it as `self.lagrangian`, and returns `self.lagrangian(loss, output)` from
    `training_step`. Its method `constraint_output(batch)` computes that same output, for judging.

    Args:
        tighten: Whether training allows for how much worse the first validation loader's rows are.
        confidence: As for `Lagrangian.judge`.
    """

    def __init__(self, *, tighten: bool = False, confidence: float | None = CONFIDENCE) -> None:
        self._tighten, self._confidence = tighten, checked_confidence(confidence)
        self._training: Any = None
        self._judged: tuple[Verdict, LightningModule] | None = None
        self._modes: dict[nn.Module, bool] = {}
        self._step, self._is_due, self._has_validated = 0, False, False

    @property
    def verdict(self) -> Results:
        """Each constraint's result after `fit`, `validate` or `test`. It raises if the weights change."""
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
        for each in vars(trainer)["callbacks"]:
            # Checkpoints hold the averaged copy, whose own multipliers and adversaries would stay untrained.
            if isinstance(each, WeightAveraging) and each._average_model is not None:
                each._average_model.module.lagrangian = _lagrangian_of(pl_module)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._training = trainer.fit_loop._combined_loader  # Lightning lets go of it after `fit`.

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
            pl_module.log_dict(self._judged[0].metrics("test" if trainer.testing else "val"), sync_dist=True)

    on_test_start = on_validation_start
    on_test_batch_start = on_validation_batch_start
    on_test_epoch_end = on_validation_epoch_end

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if _held_out_loaders(trainer):
            device = pl_module.device  # Lightning has moved it to the CPU by now.
            self._judge(trainer, pl_module.to(trainer.strategy.root_device), tighten=False).warn_if_unmet()
            pl_module.to(device)

    def _judge(self, trainer: Trainer, module: LightningModule, *, tighten: bool) -> Verdict:
        self._training = (
            self._training if trainer.train_dataloader is None else trainer.fit_loop._combined_loader
        )
        self._judged, is_mixed = None, isinstance(trainer.precision_plugin, MixedPrecision)
        passes: list[Pass] = [
            (
                _outputs(trainer, loader, index, as_saved=as_saved),
                None
                if self._training is None
                else _training_outputs(trainer, self._training, as_saved=as_saved),
            )
            for as_saved in ([True, False] if is_mixed else [False])
            for index, loader in enumerate(_held_out_loaders(trainer))
        ]
        with _judging(trainer, module):
            verdict = Verdict(
                _lagrangian_of(module),
                module,
                passes,
                module.device,
                tighten=tighten,
                confidence=self._confidence,
            )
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
        self._module: LightningModule | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        if not any(isinstance(each, LagrangianCallback) for each in vars(trainer)["callbacks"]):
            raise ValueError("ConstrainedCheckpoint needs a LagrangianCallback among the callbacks.")
        self._module = pl_module  # Its own `setup` may be still to make the Lagrangian.

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"limits": self._limits()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict.get("limits") == self._limits():  # The best under other limits may break these.
            super().load_state_dict(state_dict)

    def check_monitor_top_k(self, trainer: Trainer, current: Tensor | None = None) -> bool:
        is_met = bool(trainer.callback_metrics["val_limits_met"])
        return is_met and super().check_monitor_top_k(trainer, current)

    def _limits(self) -> dict[str, object]:
        named = {} if self._module is None else _lagrangian_of(self._module)._terms.constraints
        return {name: (it.sense.value, torch.as_tensor(it.limit).tolist()) for name, it in named.items()}


def _lagrangian_of(module: LightningModule) -> Lagrangian[Any]:
    if not isinstance(found := getattr(module, "lagrangian", None), Lagrangian):
        raise TypeError(f"Set self.lagrangian = Lagrangian([...]) in {type(module).__name__}.__init__.")
    return found


@contextmanager
def _judging(trainer: Trainer, module: LightningModule) -> Iterator[None]:
    """A hook that augments batches asks the trainer for its stage, and a shared step may call `log`."""
    stage = trainer.state.stage
    trainer.state.stage = stage if trainer.testing else RunningStage.VALIDATING
    vars(module)["log"] = lambda *_, **__: None
    try:
        yield
    finally:
        del vars(module)["log"]
        trainer.state.stage = stage


def _held_out_loaders(trainer: Trainer) -> list[Any]:
    """`trainer.val_dataloaders` would give those of `fit`, even in a later `validate` on others."""
    loop = trainer.test_loop if trainer.testing else trainer.validate_loop
    if trainer.state.fn is TrainerFn.FITTING:
        if not trainer.enable_validation:
            return []
        loop = trainer.fit_loop.epoch_loop.val_loop
    if loop._combined_loader is None:  # No validation was due yet.
        loop.setup_data()
    if (loaders := loop._combined_loader) is None:
        return []
    if loaders._mode != "sequential":
        raise ValueError("The limits cannot be judged on a CombinedLoader's joint batches. Give a list.")
    return loaders.flattened


def _training_outputs(trainer: Trainer, loaders: Any, *, as_saved: bool) -> Iterator[Any]:
    """They are computed only for an audit, or for `for_each_row`."""
    if loaders.iterables is not loaders.flattened[0]:
        raise ValueError("An audit needs the training rows from one loader, and not from a list or dict.")
    yield from _outputs(trainer, loaders.iterables, 0, as_saved=as_saved)


def _outputs(trainer: Trainer, loader: Any, index: int, *, as_saved: bool) -> Iterator[Any]:
    """In the trainer's precision, or else in that of the weights."""
    module: Any = trainer.lightning_module
    precision = trainer.precision_plugin

    def run(batch: Any) -> Any:
        batch = module._on_before_batch_transfer(precision.convert_input(batch), dataloader_idx=index)
        batch = trainer.strategy.batch_to_device(batch, dataloader_idx=index)
        with nullcontext() if as_saved else precision.forward_context():
            output = module.constraint_output(batch)
        # The constraints are called outside autocast, with weights in float32.
        return map_tensors(output, _widened) if isinstance(precision, MixedPrecision) else output

    return on_every_row(run, loader, _unsplit)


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
