"""One limit against one view of a file: exactly for levels alone, and otherwise by probes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from lagopt import RandomStream

from ..._evidence import excess
from ..._evidence.comparison import Comparison
from ..._evidence.sample import Sample
from ..._evidence.separation import Guesses, gap_reached, guess_groups, leakage_reached, ratio_reached
from ..._forms.form import Form
from ..record import FileCheck, Part
from .findings import Findings

_AT_BEST = {"gap": excess.least_gap, "ratio": excess.greatest_ratio, "leakage": excess.least_leakage}
_REACHED = {"gap": gap_reached, "ratio": ratio_reached, "leakage": leakage_reached}


@dataclass(frozen=True)
class View:
    """Some people, one row each, with the columns of each part that is read."""

    people: pd.DataFrame
    parts: dict[Part, NDArray[Any]]

    def beside(self, more: dict[Part, NDArray[Any]]) -> "View":
        return View(self.people, self.parts | more)

    def only(self, part: Part) -> "View":
        """z and this part."""
        return View(self.people, {name: self.parts[name] for name in ("z", part)})

    def sample(self, limit: Comparison | None = None) -> Sample:
        """With a limit, only the rows that it compares, in its groups and strata."""
        group, stratum = self.people["group"].to_numpy(np.int64), np.zeros(len(self.people), np.int64)
        if limit is not None:
            group, stratum = limit.group_of[group], limit.stratum_of[self.people["label"].to_numpy()]
        rows = Sample.of(as_inputs(*self.parts.values()), torch.tensor(group), torch.tensor(stratum))
        return rows[(rows.group >= 0) & (rows.stratum >= 0)]


def as_inputs(*columns: NDArray[Any]) -> Tensor:
    """Those that vary, standardised."""
    joined = np.column_stack(columns).astype(np.float64)
    varying = joined[:, np.ptp(joined, axis=0) > 0]
    return torch.tensor((varying - varying.mean(0)) / varying.std(0), dtype=torch.float32).contiguous()


def counted(findings: Findings, limits: Sequence[Comparison], risk: float) -> Iterator[FileCheck]:
    """All rows count. For chance, a group counts as fewer rows where its people have several."""
    for limit in limits:
        counts = limit.merged(findings.counts)
        sizes = counts.sum(-1, keepdims=True)
        independent = sizes / limit.merged(findings.cluster_sizes[..., None]).clip(min=1.0)
        if limit.measure == "leakage":  # The groups' shares are part of the figure, so all shrink alike.
            independent = sizes.sum() / max(limit.merged(findings.cluster_sizes[..., None]).sum(), 1.0)
        at_best = _AT_BEST[limit.measure](counts * independent, risk)
        yield _check(limit, ["z"], limit.of(counts), at_best, exact=True)


def probed(view: View, limits: Sequence[Comparison], risk: float, form: Form[Any]) -> Iterator[FileCheck]:
    """Trees suffice for levels. A limit that has too few rows for a probe gets no check."""
    guesses: dict[bytes, Guesses | None] = {}
    for limit in limits:
        key = limit.group_of.tobytes() + limit.stratum_of.tobytes()
        with RandomStream(0, torch.device("cpu")):
            if key not in guesses:
                rows = view.sample(limit)
                guesses[key] = (
                    guess_groups(rows, trees_only=not form.is_random, regularised=form.has_own_columns)
                    if rows.mean.numel()
                    else None
                )
            value, low, high, _ = _REACHED[limit.measure](guesses[key], 1 - risk)
        if not math.isnan(value):
            at_best = high if limit.measure == "ratio" else low
            yield _check(limit, list(view.parts), float(value), float(at_best), exact=False)


def _check(limit: Comparison, parts: list[Part], value: float, at_best: float, exact: bool) -> FileCheck:
    sense = ">=" if limit.measure == "ratio" else "<="
    return FileCheck(limit.name, limit.limit, sense, parts, value, at_best, exact, not limit.allows(at_best))
