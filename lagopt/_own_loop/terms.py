"""The constraints of a loop, and those of their weights that are neither the model's nor frozen."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .._batches import tensors_in
from .._evaluation import watched
from .._gradients import Graph, graph_nodes, is_sharded, reaches
from .._inspection import adversaries_of, inspect_term, walk
from .._lagrangian import Adversaries
from .._layout import measure
from .._optimizers import adam
from .._processes import Communicator
from .._protocols import Adversary, Constraint, Measurement
from .._randomness import RandomStream


class Terms:
    """They are no submodules of the `Lagrangian`, so that no optimiser or wrapper of the user's finds them.

    Attributes:
        opposed: The adversaries' parameters.
        is_prepared: Whether the terms have seen an output. Until then, a loaded state waits.
        variables: The first training output's leaf tensors that require a gradient.
    """

    def __init__(
        self, constraints: Mapping[str, Constraint[Any]], adversary_lr: float, ranks: Communicator
    ) -> None:
        self.constraints, self._ranks = constraints, ranks
        self._make_optimizer = partial(adam, lr=adversary_lr, momentum=0.5)
        self.infos = {name: inspect_term(each) for name, each in constraints.items()}
        self.is_prepared = False
        self.variables: list[Tensor] = []
        self.opposed: list[Tensor] = []
        self._players: list[Adversary[Any]] = []
        self.adversaries = Adversaries([], [], self._make_optimizer, ranks)
        self._waiting: dict[str, Any] = {}
        self._saved_keys: set[str] = set()
        self._untrained: list[tuple[str, Tensor, Tensor]] = []

    def are_variables(self, output: object) -> bool:
        """Those are no sample. Held-out inputs may require a gradient too, but training never saw them."""
        known, tensors = set(map(id, self.variables)), tensors_in(output)
        return bool(tensors) and all(isinstance(each, nn.Parameter) or id(each) in known for each in tensors)

    def modules(self) -> nn.ModuleList:
        owners = [*(info.term for info in walk(self.infos.values())), *self._players]
        return nn.ModuleList(each for each in owners if isinstance(each, nn.Module))

    def prepare(self, output: object, device: torch.device) -> None:
        for info in walk(self.infos.values()):
            if info.prepare:
                # A resumed loop must not draw again for the weights that it is about to load.
                with RandomStream(0, device) if self._waiting else nullcontext():
                    info.prepare(output)
                if isinstance(info.term, nn.Module):
                    info.term.to(device)
        self.infos = {name: inspect_term(each) for name, each in self.constraints.items()}
        self._players = adversaries_of(walk(self.infos.values()))
        for adversary in self._players:
            if adversary.steps < 1:
                raise ValueError(f"An adversary must take at least 1 step, not {adversary.steps}.")
            if isinstance(adversary, nn.Module):
                adversary.to(device)
        self.is_prepared = True
        self.renew_optimizer()
        if self._waiting:
            self.load_state_dict(self._waiting)

    def renew_optimizer(self) -> None:
        """Its state follows the adversaries to their present device and type."""
        earlier = self.adversaries.optimizer
        listed = (p for each in self._players for p in each.parameters() if p.requires_grad)
        self.opposed = list({id(each): each for each in listed}.values())
        self.adversaries = Adversaries(self._players, self.opposed, self._make_optimizer, self._ranks)
        if earlier is not None and self.adversaries.optimizer is not None:
            self.adversaries.optimizer.load_state_dict(earlier.state_dict())

    def watched(self) -> dict[str, Any]:
        """The constraints, which refuse to call a term whose audit or adversaries would be lost."""
        return {name: watched(info, name, self.opposed) for name, info in self.infos.items()}

    def measure_watched(self, output: object) -> list[Measurement]:
        """An extra call, which a resumed loop makes again. So it leaves the random generators alone."""
        device = next((each.device for each in tensors_in(output)), torch.device("cpu"))
        with RandomStream(0, device):
            return [measure(name, term, output) for name, term in self.watched().items()]

    @contextmanager
    def adversaries_frozen(self) -> Iterator[None]:
        """The user's backward pass then leaves them no gradient for an optimiser to follow."""
        for parameter in self.opposed:
            parameter.requires_grad_(False)
        try:
            yield
        finally:
            for parameter in self.opposed:
                parameter.requires_grad_(True)

    def agree(self, *, on_parameters: bool) -> None:
        """Take rank 0's adversaries. Their buffers differ with the rows that they have seen."""
        modules = [each for each in self._players if isinstance(each, nn.Module)]
        buffers = [buffer for each in modules for buffer in each.buffers()]
        self._ranks.adopt_first([*(self.opposed if on_parameters else ()), *buffers])

    def find_own_weights(self, found: Sequence[Measurement], model_made: object) -> None:
        """A term may hold the user's model. The first graph tells which parameters are the term's alone."""
        upstream = tensors_in(model_made)
        parts = [each.value if each.surrogate is None else each.surrogate for each in found]
        modules = self.modules()
        # Reentrant checkpointing hides the model's parameters, so there only a term's direct ones count.
        is_hidden = Graph.of(*upstream).is_reentrant
        candidates = [
            p for each in modules for p in each.parameters(recurse=not is_hidden) if p.requires_grad
        ]
        of_model = set() if is_hidden or not candidates else _leaves(upstream)
        self._untrained = [
            (name, parameter, parameter.detach().abs().sum())
            for name, part in zip(self.constraints, parts, strict=True)
            for parameter in candidates
            if id(parameter) not in of_model and not is_sharded(parameter) and reaches(part, [parameter])
        ]
        if self._untrained and self._ranks.count > 1:
            raise ValueError(
                f"Constraint '{self._untrained[0][0]}' has parameters of its own, which would differ between "
                "the processes. Make them part of the model, and return them from its forward."
            )
        own = {id(each) for _, each, _ in self._untrained} | set(map(id, self.opposed))
        players = set(map(id, self._players))
        for index, module in enumerate(modules):
            keys = module.state_dict() if id(module) in players else _own_keys(module, own)
            self._saved_keys |= {f"{index}.{key}" for key in keys}

    def warn_if_untrained(self) -> None:
        for name, parameter, size in self._untrained:
            if parameter.grad is not None and parameter.detach().abs().sum() == size.to(parameter.device):
                warnings.warn(
                    f"Constraint '{name}' has parameters of its own that have not moved. "
                    "Give its parameters() to your optimiser.",
                    stacklevel=3,
                )
                break

    def state_dict(self) -> dict[str, Any]:
        if not self.is_prepared:
            return dict(self._waiting)
        weights = self.modules().state_dict()
        state = {f"modules.{key}": each for key, each in weights.items() if key in self._saved_keys}
        # A file of tensors takes none twice, and an adversary may be listed under its term too.
        state = {key: each.clone() if isinstance(each, Tensor) else each for key, each in state.items()}
        for index, parameter in enumerate(self.opposed):
            assert self.adversaries.optimizer is not None
            moments = self.adversaries.optimizer.state.get(parameter, {})
            state[f"adversaries.{index}"] = parameter.detach()
            state |= {f"optimizer.{index}.{key}": each for key, each in moments.items()}
        return state

    @torch.no_grad()
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        state = {key: each.clone() if isinstance(each, Tensor) else each for key, each in state.items()}
        if not self.is_prepared:
            self._waiting = state
            return
        weights, saved = under("modules.", state), under("adversaries.", state)
        shapes = {str(index): each.shape for index, each in enumerate(self.opposed)}
        fits = not state or {key: each.shape for key, each in saved.items()} == shapes
        if not fits or self.modules().load_state_dict(weights, strict=False).unexpected_keys:
            raise ValueError("The saved state is of other adversaries or terms than these constraints have.")
        self._saved_keys |= weights.keys()
        self._waiting = {}
        for key, each in saved.items():
            self.opposed[int(key)].copy_(each)
        if optimizer := self.adversaries.optimizer:
            moments = {index: under(f"optimizer.{index}.", state) for index in range(len(self.opposed))}
            started = {index: each for index, each in moments.items() if each}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": started})


def under(prefix: str, state: Mapping[str, Any]) -> dict[str, Any]:
    return {key.removeprefix(prefix): each for key, each in state.items() if key.startswith(prefix)}


def _leaves(values: Sequence[Tensor]) -> set[int]:
    """The ids of the tensors that these values have a gradient in."""
    leaves = (node.variable for node in graph_nodes(*values) if hasattr(node, "variable"))
    return set(map(id, (*leaves, *values)))


def _own_keys(module: nn.Module, own: set[int]) -> list[str]:
    """Of its state, less each parameter that is not `own` and each submodule that has only such."""
    others = tuple(
        f"{name}."
        for name, each in module.named_modules(remove_duplicate=False)
        if name and (held := set(map(id, each.parameters()))) and held.isdisjoint(own)
    )
    return [
        key
        for key, each in module.state_dict(keep_vars=True).items()
        if not key.startswith(others) and (id(each) in own or not isinstance(each, nn.Parameter))
    ]
