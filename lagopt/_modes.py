"""Training and evaluation mode, with frozen submodules left as the user set them."""

from collections.abc import Iterable, Mapping
from weakref import WeakSet

from torch import nn

# A run leaves the whole model in evaluation mode, so the next could not tell which parts the user set to it.
_set_apart: WeakSet[nn.Module] = WeakSet()


def modes_of(root: nn.Module) -> dict[nn.Module, bool]:
    return {module: module.training for module in root.modules()}


def set_modes(modes: Mapping[nn.Module, bool]) -> None:
    """Through `train`, which a module may override. Parents must come before their children."""
    for module, training in modes.items():
        if module.training != training:
            module.train(training)


def set_apart(root: nn.Module) -> list[nn.Module]:
    """Remember and return the submodules that are in evaluation mode inside a parent in training mode."""
    for parent in root.modules():
        _set_apart.update(child for child in parent.children() if parent.training and not child.training)
    return [module for module in root.modules() if module in _set_apart and not module.training]


def release(modules: Iterable[nn.Module]) -> None:
    """These were set apart, but have turned out to be trained."""
    _set_apart.difference_update(modules)


def start_training(root: nn.Module) -> None:
    """Training mode, but for the submodules that are set apart or whose parameters are all frozen."""
    kept: dict[nn.Module, bool] = {}
    for module in root.modules():
        if module not in kept and ((module in _set_apart and not module.training) or _is_frozen(module)):
            kept |= modes_of(module)
    root.train()
    set_modes(kept)


def _is_frozen(module: nn.Module) -> bool:
    has_parameters = next(module.parameters(), None) is not None
    return has_parameters and not any(parameter.requires_grad for parameter in module.parameters())
