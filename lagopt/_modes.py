"""Training and evaluation mode, with frozen submodules left as the user set them."""

from collections.abc import Iterator, Mapping

from torch import nn


def modes_of(root: nn.Module) -> dict[nn.Module, bool]:
    return {module: module.training for module in root.modules()}


def set_modes(modes: Mapping[nn.Module, bool]) -> None:
    """Through `train`, which a module may override. Parents must come before their children."""
    for module, training in modes.items():
        if module.training != training:
            module.train(training)


def frozen_modes(module: nn.Module, in_training_parent: bool = False) -> dict[nn.Module, bool]:
    """The modes inside the submodules that have no parameter to train.

    One with no parameters at all, such as dropout, counts only if it was set apart from a parent in training
    mode. Otherwise it is in evaluation mode just because the whole model is.
    """
    trains = [parameter.requires_grad for parameter in module.parameters()]
    if not any(trains) and (trains or (in_training_parent and not module.training)):
        return modes_of(module)
    return dict(_of_children(module))


def _of_children(module: nn.Module) -> Iterator[tuple[nn.Module, bool]]:
    for child in module.children():
        yield from frozen_modes(child, module.training).items()


def start_training(root: nn.Module, frozen: Mapping[nn.Module, bool]) -> None:
    root.train()
    set_modes(frozen)
