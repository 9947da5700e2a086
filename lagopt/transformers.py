"""Limits under the Hugging Face `Trainer`. It needs `pip install "lagopt[transformers]"`."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ._evaluation import CONFIDENCE, checked_confidence
from ._own_loop import Lagrangian
from ._own_loop.saved_adapter import require_saved_whole
from ._own_loop.validation import Pass, Results, Verdict, on_every_row, training_metrics
from ._processes import Communicator
from ._protocols import Constraint
from .files import WeightsFile

try:
    from accelerate.data_loader import BatchSamplerShard
    from transformers import Trainer, TrainerCallback
except ModuleNotFoundError as error:
    raise ImportError(
        'lagopt.transformers needs Transformers and Accelerate: pip install "lagopt[transformers]"'
    ) from error

__all__ = ["ConstrainedTrainer"]

_FILE = WeightsFile("lagrangian", format=1)
_PLACE = Path("lagopt", "lagrangian.safetensors")  # Some servers load every such file beside the model.


class ConstrainedTrainer(Trainer):
    """A `Trainer` that trains within limits, and judges them at each evaluation and after training.

    To add limits to another trainer, list this one first: `class Mine(ConstrainedTrainer, Seq2SeqTrainer)`.
    The best checkpoint is the best among those that meet all limits.

    Args:
        constraints: Each is called with what `constraint_output` returns.
        lagrangian: In place of `constraints`, for other settings than the defaults.
        tighten: Whether training allows for how much worse the first evaluation set's rows are.
        confidence: As for `Lagrangian.judge`.

    Attributes:
        lagrangian: It holds the multipliers.
    """

    def __init__(
        self,
        *args: Any,
        constraints: Sequence[Constraint[Any]] | None = None,
        lagrangian: Lagrangian[Any] | None = None,
        tighten: bool = False,
        confidence: float | None = CONFIDENCE,
        **kwargs: Any,
    ) -> None:
        if (constraints is None) == (lagrangian is None):
            raise ValueError("Give either constraints=[...] or lagrangian=Lagrangian([...]).")
        super().__init__(*args, **kwargs)
        if self.is_fsdp_enabled or self.is_deepspeed_enabled or self.is_distributed_loading_by_transformers:
            raise ValueError("ConstrainedTrainer needs the whole model in each process: one device, or DDP.")
        self.lagrangian = (lagrangian or Lagrangian(constraints or [])).to(self.args.device)
        self._confidence = checked_confidence(confidence)
        self._tighten, self._calls, self._is_evaluating = tighten, 0, False
        self._first_state = copy.deepcopy(self.lagrangian.state_dict())
        self._verdict: Verdict | None = None
        self.add_callback(_Step(self.lagrangian))
        require_saved_whole(self._bare_model())

    def constraint_output(self, model: nn.Module, inputs: dict[str, Any], outputs: Any) -> Any:
        """What the constraints are called with: the model's `outputs`, unless you override this."""
        return outputs

    @property
    def verdict(self) -> Results:
        """Each constraint's result after `train` or `evaluate`. It raises once the weights have changed."""
        if self._verdict is None or (results := self._verdict.of(self._bare_model())) is None:
            raise RuntimeError("The model's present weights have not been judged. Call trainer.evaluate().")
        return results

    def train(self, *args: Any, **kwargs: Any) -> Any:
        self._verdict, self._calls = None, 0
        if self.model_init is not None:  # Each run has a new model.
            self.lagrangian.load_state_dict(self._first_state)
        result = super().train(*args, **kwargs)
        if self.eval_dataset is not None:
            self._judge(None, tighten=False).warn_if_unmet()
        return result

    def training_step(self, *args: Any, **kwargs: Any) -> Tensor:
        calls, loss = self._calls, super().training_step(*args, **kwargs)
        if self._calls == calls:
            raise RuntimeError(
                f"{type(self).__name__} computes its loss without the limits. Override compute_loss in a "
                "plain Trainer, and list that second: class Mine(ConstrainedTrainer, MyTrainer)."
            )
        return loss

    def compute_loss(
        self, model: nn.Module, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if not (model.training and torch.is_grad_enabled()):
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        # It may take the labels out of the inputs.
        loss, outputs = super().compute_loss(model, dict(inputs), True, num_items_in_batch)
        loss, output = loss.mean(), self.constraint_output(self._bare_model(), inputs, outputs)
        self._calls += 1
        parts = self.current_gradient_accumulation_steps if self._is_a_share(num_items_in_batch) else 1
        total = self.lagrangian(loss * parts, output) / parts
        loss = loss.detach() + (total - total.detach())  # The logs show the task's loss.
        return (loss, outputs) if return_outputs else loss

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        super().log(logs | training_metrics(self.lagrangian) if "loss" in logs else logs, start_time)

    def evaluate(
        self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval", **more: Any
    ) -> dict[str, float]:
        is_one_of_several, self._is_evaluating, self._verdict = self._is_evaluating, True, None
        try:
            metrics = super().evaluate(eval_dataset, ignore_keys, metric_key_prefix, **more)
        finally:
            self._is_evaluating = is_one_of_several
        if is_one_of_several:
            return metrics
        verdict = self._judge(eval_dataset, tighten=self._tighten and self.is_in_train)
        self.log(verdict.metrics(metric_key_prefix))
        return metrics | verdict.metrics(metric_key_prefix)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        if self.args.should_save:
            path = Path(output_dir or str(self.args.output_dir), _PLACE)
            path.parent.mkdir(parents=True, exist_ok=True)
            _FILE.write(path, "", self.lagrangian.state_dict())
        super().save_model(output_dir, _internal_call)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: nn.Module | None = None) -> None:
        super()._load_from_checkpoint(resume_from_checkpoint, model)
        self._load_lagrangian(resume_from_checkpoint)

    def _load_best_model(self) -> None:
        super()._load_best_model()
        # A later adversary would find less in these weights than their own did.
        self._load_lagrangian(str(self.state.best_model_checkpoint))

    def _determine_best_metric(self, metrics: dict[str, float], trial: Any) -> bool:
        return bool(metrics["eval_limits_met"]) and super()._determine_best_metric(metrics, trial)

    def _load_lagrangian(self, folder: str) -> None:
        if not Path(folder, _PLACE).exists():
            raise ValueError(
                f"{folder} holds no multipliers. To go on from a run that had no limits, load its model "
                "and train without resume_from_checkpoint."
            )
        self.lagrangian.load_state_dict(_FILE.read(Path(folder, _PLACE))[1])

    def _is_a_share(self, num_items_in_batch: object) -> bool:
        """Whether `training_step` takes the loss to be divided among the accumulated batches already."""
        if self.loss_is_scaled_for_ga is not None:
            return self.loss_is_scaled_for_ga
        is_counted = self.model_accepts_loss_kwargs and num_items_in_batch is not None
        return is_counted or self.compute_loss_func is not None

    def _bare_model(self) -> nn.Module:
        model: nn.Module = self.accelerator.unwrap_model(self.model, keep_torch_compile=False)
        return model

    def _judge(self, dataset: Any, *, tighten: bool) -> Verdict:
        if dataset is None:
            dataset = {it: it for it in self.eval_dataset} if isinstance(self.eval_dataset, dict) else None
        sets, model = dataset.values() if isinstance(dataset, dict) else [dataset], self._bare_model()
        passes: list[Pass] = [
            (
                self._outputs(each, as_saved=as_saved),
                None if self.train_dataset is None else self._outputs(self.train_dataset, as_saved=as_saved),
            )
            for as_saved in ([True, False] if "_original_forward" in vars(model) else [False])
            for each in sets
        ]
        self._verdict = Verdict(
            self.lagrangian, model, passes, self.args.device, tighten=tighten, confidence=self._confidence
        )
        return self._verdict

    def _outputs(self, dataset: Any, *, as_saved: bool) -> Iterator[Any]:
        """In the trainer's precision, or else in that of the weights."""
        # With persistent workers, get_eval_dataloader gives the first loader again for any dataset.
        is_own = dataset is None or isinstance(dataset, str)
        loader = self.get_eval_dataloader(dataset) if is_own else self.get_test_dataloader(dataset)
        model = self._bare_model()

        def run(batch: Any) -> Any:
            inputs = self._prepare_inputs(batch)
            with _without_autocast(model) if as_saved else nullcontext():
                return self.constraint_output(model, inputs, self._forward(model, inputs))

        yield from on_every_row(run, getattr(loader, "base_dataloader", loader), _unsplit)

    def _forward(self, model: nn.Module, inputs: dict[str, Any]) -> Any:
        """As in the Trainer's evaluation. A `compute_loss` may keep some inputs from the model."""
        if any(inputs.get(name) is None for name in self.label_names):
            return model(**inputs)
        # With a count of all ranks' items, the model's own loss would be no mean over this batch.
        items = self._get_num_items_in_batch([inputs], self.args.device) if self.compute_loss_func else None
        return self.compute_loss(model, dict(inputs), return_outputs=True, num_items_in_batch=items)[1]


class _Step(TrainerCallback):
    def __init__(self, lagrangian: Lagrangian[Any]) -> None:
        self._lagrangian = lagrangian

    def on_optimizer_step(self, *_: Any, **__: Any) -> None:
        self._lagrangian.step()


def _unsplit(batches: Any) -> Any:
    if isinstance(batches, BatchSamplerShard):
        return batches.batch_sampler
    return batches if Communicator(alone=False).count == 1 else None


@contextmanager
def _without_autocast(model: nn.Module) -> Iterator[None]:
    """For mixed precision, Accelerate gives the instance a `forward` of its own, and leaves it there."""
    wrapped = vars(model).pop("forward")
    try:
        yield
    finally:
        vars(model)["forward"] = wrapped
