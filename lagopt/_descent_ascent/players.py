"""Who holds which parameters: the model with its terms on one side, the adversaries on the other."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from .._gradients import is_sharded, reaches
from .._inspection import TermInfo, adversaries_of
from .._modes import modes_of, release, set_apart, set_modes, start_training
from .._solver import ProblemSpec
from .._structure import Structure, Variables


class _Variables(nn.Module):
    """Plain variables as a model that ignores its batch."""

    def __init__(self, start: Tensor, structure: Structure) -> None:
        super().__init__()
        self.value = nn.Parameter(start.clone())
        self._structure = structure

    def forward(self, _: object) -> Variables:
        return self._structure.split(self.value)


def model_of(spec: ProblemSpec) -> nn.Module:
    if spec.variables is not None:
        return _Variables(spec.variables, spec.structure)
    assert spec.model is not None
    if any(map(is_sharded, spec.model.parameters())):
        raise ValueError(
            "solve() cannot train a model whose weights are sharded. Give it without fully_shard, or use "
            "Lagrangian in a loop of your own."
        )
    # The wrapper's hooks would wait for ever for a process that has failed, and miss the terms' weights.
    is_wrapped = isinstance(spec.model, nn.parallel.DistributedDataParallel)
    model: nn.Module = spec.model.get_submodule("module" if is_wrapped else "").to(spec.device)
    spec.communicator.adopt_first([*model.parameters(), *model.buffers()])
    return model


class Players:
    """Every tensor that training moves, found once from the model and the terms."""

    def __init__(self, spec: ProblemSpec, model: nn.Module, stated: Iterable[TermInfo]) -> None:
        """`spec` is prepared. `stated` are its terms from before that, whose modules a checkpoint lists."""
        self.model, self.are_variables = model, spec.variables is not None
        self._spec = spec
        self.adversaries = adversaries_of(spec.terms.walk())
        self.objective_is_opposed = bool(adversaries_of(spec.terms.objective.walk()))
        infos = spec.terms.constraints.values()
        self.rests_on_adversaries = [not each.audit and bool(adversaries_of(each.walk())) for each in infos]
        owners = [model, *(info.term for info in stated), *self.adversaries]
        self.modules = nn.ModuleList(each for each in owners if isinstance(each, nn.Module))
        self.modules.to(spec.device)
        self._set_apart = [module for root in self.modules for module in set_apart(root)]
        self._start_training()

        self.opposed = _distinct(p for each in self.adversaries for p in each.parameters() if p.requires_grad)
        opposed = set(map(id, self.opposed))
        self.trained: list[Tensor] = [
            p for p in self.modules.parameters() if p.requires_grad and id(p) not in opposed
        ]
        moving = opposed | set(map(id, self.trained))
        self.frozen: list[Tensor] = [p for p in self.modules.parameters() if id(p) not in moving]
        if not self.trained:
            raise ValueError(
                "The model has no parameter that requires a gradient, so nothing can be trained."
            )
        for adversary in self.adversaries:
            if adversary.steps < 1:
                raise ValueError(f"An adversary must take at least 1 step, not {adversary.steps}.")

    def start_alike(self) -> None:
        """Take all of rank 0's tensors, the frozen ones too."""
        self._spec.communicator.adopt_first(_distinct([*self.modules.parameters(), *self.tensors()]))

    def agree(self) -> None:
        """Take rank 0's weights and buffers. BatchNorm's statistics differ with the rows that it has seen."""
        self._spec.communicator.adopt_first(self.tensors())

    def train_those_reached(self, values: list[Tensor]) -> bool:
        """Of the submodules set to evaluation mode, only those that no gradient reaches are frozen.

        Returns whether any other was switched to training mode.
        """
        trained = [
            module
            for module in self._set_apart
            if (own := [p for p in module.parameters() if p.requires_grad])
            and any(reaches(value, own) for value in values)
        ]
        release(trained)
        self._start_training()
        return bool(trained)

    def resume_training(self) -> None:
        """Undo an `eval()` that the caller's own loop made between two steps."""
        torch.clear_autocast_cache()  # It may have run the model too, with no graph.
        if not all(module.training for module in self._in_training):
            self._start_training()

    def _start_training(self) -> None:
        for root in self.modules:
            start_training(root)
        self.modules.training = True
        self._in_training = [module for module in self.modules.modules() if module.training]

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Evaluation mode, and then each module's mode as it was."""
        modes = modes_of(self.modules)
        self.finish()
        try:
            yield
        finally:
            set_modes(modes)
            torch.clear_autocast_cache()

    def finish(self) -> None:
        """Evaluation mode for good. Autocast must not go on with its casts of earlier weights."""
        self.modules.eval()
        torch.clear_autocast_cache()

    @torch.no_grad()
    def keep_in_bounds(self) -> None:
        if isinstance(self.model, _Variables):
            self.model.value.clamp_(self._spec.lower, self._spec.upper)

    def variables(self) -> Tensor:
        if isinstance(self.model, _Variables):
            return self.model.value.detach().clone()
        frozen = set(map(id, self.frozen))
        own = [p for p in self.model.parameters() if id(p) not in frozen]
        return torch.cat([p.detach().reshape(-1) for p in own or self.trained])

    def snapshot(self) -> list[Tensor]:
        return [tensor.detach().clone() for tensor in self.tensors()]

    @torch.no_grad()
    def restore(self, snapshot: list[Tensor]) -> None:
        for tensor, saved in zip(self.tensors(), snapshot, strict=True):
            tensor.copy_(saved)
            tensor.grad = None

    @contextmanager
    def kept(self) -> Iterator[list[Tensor]]:
        """Gives the present weights, and puts them back afterwards."""
        present = self.snapshot()
        try:
            yield present
        finally:
            self.restore(present)

    def are_finite(self) -> bool:
        return all(parameter.isfinite().all() for parameter in self.trained)

    def tensors(self) -> list[Tensor]:
        return [*self.trained, *self.opposed, *self.modules.buffers()]


def _distinct(items: Iterable[Any]) -> list[Any]:
    return list({id(item): item for item in items}.values())
