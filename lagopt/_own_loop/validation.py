"""The verdict for a framework's loop, from a pass of our own over every held-out row."""

import copy
import random
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import BatchSampler, DataLoader, IterableDataset

from .._checkpoint import digest
from .._loaders import persistent_loaders, reseeded, with_new_workers
from .._modes import modes_of, set_modes
from .._processes import Communicator
from .._randomness import RandomStream
from .._solution import ConstraintResult
from .lagrangian import Lagrangian

Results = dict[str, ConstraintResult]
# The outputs on one set of held-out rows, and on the training rows if there are any. Both are lazy.
Pass = tuple[Iterable[Any], Iterable[Any] | None]


class Verdict:
    """Each constraint's worst result over some passes, tied to the weights that were judged.

    With `tighten`, the first pass steers later training.
    """

    def __init__(
        self,
        lagrangian: Lagrangian[Any],
        model: nn.Module,
        passes: Sequence[Pass],
        device: torch.device,
        *,
        tighten: bool,
        confidence: float | None,
    ) -> None:
        # Rank 0's model is the one that is saved, and each rank has its own running statistics.
        Communicator(alone=False).adopt_first(_saved_buffers(model))
        with _evaluating(lagrangian, model), _own_randomness(device):
            found = [
                lagrangian.judge(
                    outputs, training=training, tighten=tighten and not index, confidence=confidence
                )
                for index, (outputs, training) in enumerate(passes)
            ]
        self._results = {name: max((each[name] for each in found), key=_badness) for name in found[0]}
        self._weights = _weights_of(model)

    def of(self, model: nn.Module) -> Results | None:
        """The results, if the model still has the weights that were judged."""
        return dict(self._results) if _weights_of(model) == self._weights else None

    def metrics(self, prefix: str) -> dict[str, float]:
        found = {f"{prefix}_limits_met": float(all(each.met for each in self._results.values()))}
        for name, each in self._results.items():
            found[f"{prefix}_limits/{name}"] = float(each.worst().value)
            found[f"{prefix}_limits/{name}_met"] = float(each.met)
        return found

    def warn_if_unmet(self) -> None:
        unmet = [each.worst() for each in self._results.values() if not each.met]
        if unmet and Communicator(alone=False).rank == 0:
            listed = ", ".join(f"'{it.name}' is {it.bound:.4g} against {it.limit:.4g}" for it in unmet)
            warnings.warn(f"The trained model does not meet its limits: {listed}.", stacklevel=3)


def training_metrics(lagrangian: Lagrangian[Any]) -> dict[str, float]:
    return {f"limits/{key}": each for key, each in lagrangian.metrics().items()}


def modes_of_terms(lagrangian: Lagrangian[Any]) -> dict[nn.Module, bool]:
    """The constraints' networks are no submodules of the `Lagrangian`."""
    return modes_of(lagrangian._terms.modules())


def _batch_sampler_of(loader: object) -> Any:
    """None unless the loader draws indices from a batch sampler."""
    is_indexed = isinstance(loader, DataLoader) and not isinstance(loader.dataset, IterableDataset)
    return getattr(loader, "batch_sampler", None) if is_indexed else None


def on_every_row(
    run: Callable[[Any], Any], loader: Any, unsplit: Callable[[Any], BatchSampler | None]
) -> Iterator[Any]:
    """The outputs for this rank's batches. Together the ranks get each row once.

    Args:
        run: Computes a batch's output. All ranks call it equally often, since it may gather a metric.
        unsplit: Makes of the loader's batch sampler one over the rows of all ranks, or None if it cannot.
    """
    if isinstance(loader, Iterator):
        raise ValueError("The limits need a pass of their own over the rows. Give a loader, not a generator.")
    ranks, own, count = Communicator(alone=False), _batch_sampler_of(loader), None
    with reseeded(loader):
        whole = unsplit(own)
        if type(whole) is BatchSampler:
            rows = sorted(whole.sampler)
            longest, batches = (
                list(BatchSampler(rows[rank :: ranks.count], whole.batch_size, drop_last=False))
                for rank in (0, ranks.rank)
            )
            loader, count = copy.copy(loader), len(batches)
            # A DataLoader refuses plain assignment.
            vars(loader).update(batch_sampler=batches + longest[count:])
        elif ranks.count > 1:
            raise ValueError(
                "The limits cannot be judged on this loader in several processes: it may repeat or leave out "
                "rows. Give a dataset with a length and a batch_size, and let the trainer share it out."
            )
        elif getattr(loader, "drop_last", False) or getattr(own, "drop_last", False):
            raise ValueError("The limits cannot be judged on all rows of this loader. Switch off drop_last.")
        with with_new_workers(persistent_loaders(loader)):
            outputs = map(run, loader)
            yield from islice(outputs, count)
            next(outputs, None)  # This rank may have had one batch less.


def _badness(result: ConstraintResult) -> tuple[bool, float]:
    return not result.met, float(result._overshoot().nan_to_num(torch.inf).max())


def _saved_buffers(model: nn.Module) -> list[Tensor]:
    saved = model.state_dict().keys()
    return [each for name, each in model.named_buffers() if name in saved]


def _weights_of(model: nn.Module) -> str:
    return digest(*model.parameters(), *_saved_buffers(model))


@contextmanager
def _evaluating(lagrangian: Lagrangian[Any], model: nn.Module) -> Iterator[None]:
    modes, was_training = modes_of_terms(lagrangian) | modes_of(model), lagrangian.training
    model.eval()
    lagrangian.eval()
    try:
        yield
    finally:
        lagrangian.train(was_training)  # It reaches networks that were made in the meantime.
        set_modes(modes)


@contextmanager
def _own_randomness(device: torch.device) -> Iterator[None]:
    """A dataset or a collator may draw from Python's generator or NumPy's, as well as from torch's."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with RandomStream(0, device):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
