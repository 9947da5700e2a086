"""PEFT saves only the adapter. A verdict on weights that are lost with it would not hold for that file."""

import warnings
from typing import Any

from torch import Tensor, nn

_OF_PEFT = {"modules_to_save", "original_module", "prompt_encoder"}


def require_saved_whole(model: Any) -> None:
    """Refuse a PEFT model that its base model's file and its adapter would not give back."""
    if not getattr(model, "peft_config", None):
        return
    # An adapter's name is a key in a dict of layers or weights. A layer of the base model may have it too.
    dicts = [name for name, it in model.named_modules() if isinstance(it, nn.ModuleDict | nn.ParameterDict)]
    adapters = tuple(f"{name}.{adapter}." for name in dicts for adapter in model.peft_config)

    def is_of_base(name: str) -> bool:
        return _OF_PEFT.isdisjoint(name.split(".")) and not f"{name}.".startswith(adapters)

    modules = {name: each for name, each in model.named_modules() if is_of_base(name)}
    for name, each in modules.items():
        if isinstance(each, nn.modules.batchnorm._NormBase) and each.track_running_stats:
            raise _refusal(f"the running statistics of {name}", "the batch normalisation layers")
    weights = {name: each for name, each in model.named_parameters() if is_of_base(name)}
    # With no mark at all, the base model was built or copied, and nothing shows what its file holds.
    is_marked = any(map(_was_loaded, weights.values()))
    at_risk = {
        name: each
        for name, each in weights.items()
        if each.requires_grad or (is_marked and not _was_loaded(each))
    }
    saved = _saved_memory(model) if at_risk else set()
    for name, each in at_risk.items():
        if each.data_ptr() not in saved:
            reason = "is trained" if each.requires_grad else "was not in the base model's file"
            raise _refusal(f"{name}, which {reason}", "its layer")


def _was_loaded(weight: Tensor) -> bool:
    """`from_pretrained` marks the weights that it has read."""
    return getattr(weight, "_is_hf_initialized", False)


def _saved_memory(model: Any) -> set[int]:
    """An adapter's file may also hold biases and embeddings of the base model."""
    from peft import get_peft_model_state_dict

    with warnings.catch_warnings(action="ignore"):  # They are about saving, which gives them again.
        states = [get_peft_model_state_dict(model, adapter_name=name) for name in model.peft_config]
    return {each.data_ptr() for state in states for each in state.values()}


def _refusal(lost: str, layers: str) -> ValueError:
    return ValueError(
        f"PEFT does not save {lost}, so the verdict would not hold for the saved model. List {layers} in "
        "modules_to_save."
    )
