"""Figures of a history and of a sweep."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import pandas as pd
import torch

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_history(history: pd.DataFrame, limits: Mapping[str, float | torch.Tensor]) -> Figure:
    from matplotlib import pyplot

    rows = 1 + len(limits)
    figure = pyplot.figure(figsize=(8, 2 * rows), layout="constrained")
    grid = figure.add_gridspec(rows, 2)
    panels = [(grid[0, :], "objective", "objective")]
    for row, name in enumerate(limits, start=1):
        panels += [(grid[row, 0], name, name), (grid[row, 1], f"{name}_multiplier", f"{name}: multiplier")]
    for place, column, title in panels:
        axes = figure.add_subplot(place)
        axes.plot(history.index, history[column], marker=".")
        axes.set_xlabel("step")
        # A name with dollar signs is not a formula.
        axes.set_title(title, parse_math=False, usetex=False)
        if column in limits:
            distinct = torch.as_tensor(limits[column]).cpu().unique()
            if len(distinct) == 1 and distinct.isfinite():
                axes.axhline(float(distinct), color="black", linestyle="--", label="limit")
            if f"{column}_audit" in history and f"{column}_audit" not in limits:
                axes.plot(history.index, history[f"{column}_audit"], "o", label="audit")
            if axes.get_legend_handles_labels()[0]:
                axes.legend()
    return figure


def plot_curve(table: pd.DataFrame, swept: list[str], value: str, met: str) -> Figure:
    """`value` against the last swept column. A row that is not `met` gets a cross, and is off the line."""
    from matplotlib import pyplot

    *others, along = swept
    figure, axes = pyplot.subplots(figsize=(6.4, 4), layout="constrained")
    for key, rows in table.sort_values(along).groupby(others or (lambda _: 0)):
        label = (
            ", ".join(f"{name} {each:g}" for name, each in zip(others, key, strict=True)) if others else None
        )
        (line,) = axes.plot(rows[along], rows[value].where(rows[met]), "o-", label=label)
        axes.plot(rows[along], rows[value].mask(rows[met]), "x", color=line.get_color())
    if not table[met].all():
        axes.plot([], [], "kx", label="not met")
    if 0 < 20 * table[along].min() < table[along].max():
        axes.set_xscale("log")
    texts = [axes.set_xlabel(along), axes.set_ylabel(value)]
    if axes.get_legend_handles_labels()[0]:
        texts += axes.legend(frameon=False).get_texts()
    for text in texts:
        text.set_parse_math(False)
    return figure
