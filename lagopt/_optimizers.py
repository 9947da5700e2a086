"""Making, checking and stepping torch optimisers and schedulers."""

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ChainedScheduler, LRScheduler, ReduceLROnPlateau, SequentialLR


def adam(parameters: list[Tensor], lr: float, momentum: float, weight_decay: float = 0.0) -> Optimizer:
    # Momentum is delay, and players who answer each other late go round in circles. The short second
    # moment lets the step size follow a multiplier that grows by factors.
    fused = all(each.is_floating_point() and _is_dense(each) for each in parameters)
    optimizer = torch.optim.AdamW(parameters, lr, (momentum, 0.99), weight_decay=weight_decay, fused=fused)
    optimizer.register_step_pre_hook(_densify_gradients)
    return optimizer


def _is_dense(parameter: Tensor) -> bool:
    """Whether its memory has no gaps. A fused optimiser walks it as one block, and writes into any gaps."""
    by_stride = sorted(range(parameter.dim()), key=parameter.stride, reverse=True)
    return parameter.detach().permute(by_stride).is_contiguous()


def _densify_gradients(optimizer: Optimizer, *_: object) -> None:
    """Adam takes no sparse gradient, as an embedding's may be."""
    for parameter in optimizer.param_groups[0]["params"]:
        if parameter.grad is not None and parameter.grad.is_sparse:
            parameter.grad = parameter.grad.to_dense()


def step_at(optimizer: Optimizer, lr_factor: float | Tensor) -> None:
    """Step at a share of the optimiser's rates. They are put back, as their owner may schedule them too."""
    rates = [group["lr"] for group in optimizer.param_groups]
    try:
        for group in optimizer.param_groups:
            group["lr"] = group["lr"] * lr_factor
        optimizer.step()
    finally:
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate
        torch.clear_autocast_cache()  # It holds casts of the weights as they were.


def step_scheduler(scheduler: LRScheduler | None) -> None:
    """Repairs outlast a schedule of a set length, which then stays at its last rate."""
    if not (scheduler is None or isinstance(scheduler, ReduceLROnPlateau) or _is_spent(scheduler)):
        scheduler.step()


def _is_spent(scheduler: LRScheduler) -> bool:
    if isinstance(scheduler, ChainedScheduler):
        return any(map(_is_spent, scheduler._schedulers))
    if isinstance(scheduler, SequentialLR):
        return _is_spent(scheduler._schedulers[-1])
    return bool(getattr(scheduler, "last_epoch", 0) + 1 >= getattr(scheduler, "total_steps", torch.inf))


def refuse_fused_with_gaps(optimizer: Optimizer) -> None:
    if any(
        group.get("fused") and not all(map(_is_dense, group["params"])) for group in optimizer.param_groups
    ):
        raise ValueError(
            "A fused optimiser would overwrite the memory beside a parameter that is a strided view. "
            "Leave out fused=True, or make the parameter contiguous."
        )


def check_optimizer(optimizer: Optimizer, trained: list[Tensor]) -> None:
    if isinstance(optimizer, torch.optim.LBFGS):
        raise ValueError(
            "LBFGS cannot follow moving multipliers. Use a first-order optimiser, or QuasiNewton."
        )
    refuse_fused_with_gaps(optimizer)
    # Nothing would move, and an objective that stands still looks converged.
    held = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
    if held.isdisjoint(map(id, trained)):
        raise ValueError(
            "The optimiser holds none of the trained parameters. Make it from this model's, or give a "
            "function such as optimizer=lambda parameters: torch.optim.SGD(parameters, lr=0.1)."
        )
