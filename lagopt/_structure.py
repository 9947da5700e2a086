"""`variables=` as a tensor, or a dict or list of them. The solvers see one tensor, and its bounds."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Variables = Tensor | dict[Any, Tensor] | list[Tensor]
Bound = float | Tensor | None
Bounds = Bound | Mapping[Any, Bound] | Sequence[Bound]


@dataclass(frozen=True)
class Structure:
    """How the solvers' tensor is cut into the user's. With no `shapes`, it is the user's.

    Attributes:
        keys: A dict's, or None for a list.
    """

    shapes: tuple[torch.Size, ...] = ()
    keys: tuple[Hashable, ...] | None = None

    @classmethod
    def of(cls, variables: Variables) -> "Structure":
        if isinstance(variables, Tensor):
            return cls()
        shapes = tuple(each.shape for each in _by_key(variables).values())
        return cls(shapes, tuple(variables) if isinstance(variables, dict) else None)

    def split(self, joined: Tensor) -> Variables:
        """Views of `joined`, as the terms and the caller see the variables."""
        if not self.shapes:
            return joined
        flat = joined.split([shape.numel() for shape in self.shapes])
        parts = [part.view(shape) for part, shape in zip(flat, self.shapes, strict=True)]
        return parts if self.keys is None else dict(zip(self.keys, parts, strict=True))


def joined(variables: Variables) -> Tensor:
    if isinstance(variables, Tensor):
        return variables.detach()
    return torch.cat([each.detach().reshape(-1) for each in _by_key(variables).values()])


def check_variables(variables: Variables) -> None:
    parts = list(_by_key(variables).values()) if isinstance(variables, dict | list) else [variables]
    if not all(isinstance(each, Tensor) and each.is_floating_point() for each in parts):
        raise ValueError(
            "variables must be a floating-point tensor, such as torch.zeros(2, dtype=float), or a dict or a "
            "list of such tensors."
        )
    if len(kinds := {f"{each.dtype} on {each.device}" for each in parts}) > 1:
        raise ValueError(f"variables must have one dtype and device, not {' and '.join(sorted(kinds))}.")
    if not any(each.numel() for each in parts) or not all(each.isfinite().all() for each in parts):
        raise ValueError("variables must hold a finite starting point.")


def box(variables: Variables, bounds: tuple[Bounds, Bounds]) -> tuple[Tensor, Tensor]:
    """The lower and upper bounds of the joined variables, with infinities where there are none."""
    # scipy's pair for each variable would pass for (lower, upper) where there are two variables.
    takes_lists = isinstance(variables, list) and isinstance(bounds, tuple)
    refused = tuple if takes_lists else (list, tuple)
    if isinstance(bounds, Mapping) or len(bounds) != 2 or any(isinstance(side, refused) for side in bounds):
        raise ValueError(
            "bounds must be one (lower, upper) pair. Each may be None, a number or a tensor. It may be a "
            "dict or a list only if the variables are one."
        )
    lower, upper = _side(variables, bounds[0], -torch.inf), _side(variables, bounds[1], torch.inf)
    if not ((lower <= upper) & (lower < torch.inf) & (upper > -torch.inf)).all():
        raise ValueError("Every lower bound must be at most its upper bound, and leave a finite value.")
    return lower, upper


def _side(variables: Variables, bound: Any, absent: float) -> Tensor:
    if isinstance(bound, Mapping) and not isinstance(variables, dict):
        raise ValueError("A bound may be a dict only if the variables are one.")
    if isinstance(variables, Tensor):
        return _expanded(bound, variables, absent, "variables")
    parts = _by_key(variables)
    if isinstance(bound, list) and len(bound) != len(parts):
        raise ValueError(
            f"A list of {len(bound)} bounds does not fit {len(parts)} variables. Use None for no bound."
        )
    if isinstance(bound, Mapping | list):
        given = _by_key(bound)
    elif torch.as_tensor(absent if bound is None else bound).dim():
        raise ValueError(
            f"A bound for several tensors must be one number, or a {type(variables).__name__} like them."
        )
    else:
        given = dict.fromkeys(parts, bound)
    for key in given.keys() - parts.keys():
        raise ValueError(
            f"There is a bound for {key!r}, but the variables are {', '.join(map(repr, parts))}."
        )
    return joined(
        [_expanded(given.get(key), each, absent, f"variables[{key!r}]") for key, each in parts.items()]
    )


def _expanded(bound: Bound, like: Tensor, absent: float, label: str) -> Tensor:
    side = torch.as_tensor(absent if bound is None else bound, dtype=like.dtype)
    try:
        return side.detach().to(like.device).expand_as(like)
    except RuntimeError:
        raise ValueError(
            f"A bound of shape {tuple(side.shape)} does not fit {label} of shape {tuple(like.shape)}."
        ) from None


def _by_key(parts: Mapping[Any, Any] | list[Any]) -> Mapping[Any, Any]:
    return parts if isinstance(parts, Mapping) else dict(enumerate(parts))
