"""From z back to the table's own columns, by the decoder of the objective."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lagopt import inspect_term

from ..._features import membership
from ..._features.decoding import likeliest_cells
from ..._features.groups import Groups
from ..._features.likelihood import Beliefs
from ..._features.task import Task
from ..._precision import without_autocast
from ..._table.alignment import aligned
from ..._table.frame import as_frame
from ..._table.roles import sensitive_columns
from ..._terms.objectives import Reconstruction
from ..form import Form
from .form import GaussianForm

_BLOCK_NUMBERS = 4_000_000


@torch.no_grad()
@without_autocast()
def decoded(form: Form[Any], task: Task, z: Any, sensitive_features: Any) -> pd.DataFrame:
    """Without u, the decoder's law is p(x | z) = sum over groups g of p(g) p(x | z, g): it reads z alone."""
    if not isinstance(form, GaussianForm):
        raise ValueError(
            f"z has the form {form.name!r}, which has no decoder. For inverse_transform, fit with "
            "form='gaussian' and an objective that includes 'reconstruction'."
        )
    term, device = _reconstruction(form), form.model.device
    (sensitive_features,) = aligned("z", z, sensitive_features=sensitive_features)
    frame = as_frame(z)
    # The decoder learned before any noise was added, and this is the best guess of z as it was then.
    numbers = _numbers(frame, form.columns) * (1 - form.model.noise_share) ** 0.5
    u = None if sensitive_features is None else _membership(task.groups, frame, sensitive_features)
    shares = (task.counts.sum(1) / task.counts.sum()).tolist()
    one_hot = torch.eye(len(shares), dtype=torch.float32, device=device)

    def beliefs(rows: slice) -> Beliefs:
        block = numbers[rows].to(device)
        mixture = [(1.0, u[rows].to(device))] if u is not None else zip(shares, one_hot, strict=True)
        total = sum(
            share * term.columns.expectations(term.decode(block, group.expand(len(block), -1)))
            for share, group in mixture
        )
        return term.columns.beliefs(torch.as_tensor(total).cpu())

    size = max(1, _BLOCK_NUMBERS // term.columns.n_inputs)
    blocks = [
        likeliest_cells(task.schema, beliefs(slice(at, at + size))) for at in range(0, len(frame), size)
    ]
    return pd.concat(blocks).set_axis(frame.index)


def _reconstruction(form: GaussianForm) -> Reconstruction:
    if form.objective is None:
        raise ValueError(
            "The decoder is part of the objective, which was your own and is not stored. Pass it again: "
            "FairEncoder.load(path, objective=...)."
        )
    for part in inspect_term(form.objective).walk():
        if isinstance(part.term, Reconstruction):
            return part.term
    raise ValueError(
        "This encoder's objective has no 'reconstruction', so no decoder was trained. For inverse_transform, "
        "fit with one that has, such as objective={'reconstruction': 1, 'label': 5}."
    )


def _numbers(frame: pd.DataFrame, names: list[str]) -> Tensor:
    """A released file has ids beside z, so its columns are taken by name where they have theirs."""
    z = frame[names] if set(names) <= set(frame.columns) else frame
    if z.shape[1] != len(names):
        raise ValueError(f"z has {z.shape[1]} columns, but this encoder's z has {len(names)}.")
    numbers = torch.tensor(
        z.apply(pd.to_numeric, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    ).float()
    if len(bad := (~numbers.isfinite().all(1)).nonzero()):
        raise ValueError(f"z must hold finite numbers, but its row {int(bad[0]) + 1:,} does not.")
    return numbers.contiguous()


def _membership(groups: Groups, z: pd.DataFrame, given: Any) -> Tensor:
    sensitive = sensitive_columns(z, groups.columns, given)
    group, lean = torch.as_tensor(groups.encode(sensitive)), groups.lean(sensitive)
    return membership.weights(group, None if lean is None else torch.from_numpy(lean), len(groups))
