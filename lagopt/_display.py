"""Results for people: as text, and as figures."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd
import torch

from ._protocols import Sense

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ._solution import ConstraintResult, Solution


def as_text(solution: Solution) -> str:
    verdict = "feasible" if solution.feasible else "NOT feasible"
    lines = [
        f"{solution.status.name} after {solution.steps:,} steps: {verdict}",
        solution.message,
        f"objective  {solution.objective:.6g}",
    ]
    if solution.constraints:
        rows = [("constraint", "value", "limit", "multiplier", "verdict")]
        rows += map(_row, solution.constraints.values())
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join(lines)


def _row(result: ConstraintResult) -> tuple[str, str, str, str, str]:
    """A vector constraint is shown by its worst entry."""
    parts = (result.value, result.limit, result.multiplier, result.tolerance)
    tensors = torch.broadcast_tensors(*(torch.as_tensor(p, dtype=torch.float64).cpu() for p in parts))
    value, limit, multiplier, tolerance = (tensor.detach().flatten() for tensor in tensors)
    over = value - limit
    over = {Sense.AT_MOST: over, Sense.AT_LEAST: -over, Sense.EQUAL: over.abs()}[result.sense] - tolerance
    over = over.masked_fill(~value.isfinite(), torch.inf).masked_fill(limit.isinf(), -torch.inf)
    worst = int(over.argmax())
    verdict = "met" if result.met else "NOT met"
    if result.estimate is not None:
        verdict += ", audited"
    if len(value) > 1:
        broken = "" if result.met else f"{int((over > 0).sum()):,} broken; "
        verdict += f" ({broken}worst of {len(value):,} entries: {worst})"
    bound = f"{result.sense.value} {limit[worst]:.6g}"
    return result.name, f"{value[worst]:.6g}", bound, f"{multiplier[worst]:.4g}", verdict


def as_figure(solution: Solution) -> Figure:
    from matplotlib import pyplot

    history, rows = solution.history, 1 + len(solution.constraints)
    figure = pyplot.figure(figsize=(8, 2 * rows), layout="constrained")
    grid = figure.add_gridspec(rows, 2)
    panels = [(grid[0, :], "objective", "objective")]
    for row, name in enumerate(solution.constraints, start=1):
        panels += [(grid[row, 0], name, name), (grid[row, 1], f"{name}_multiplier", f"{name}: multiplier")]
    for place, column, title in panels:
        axes = figure.add_subplot(place)
        axes.plot(history.index, history[column], marker=".")
        axes.set_xlabel("step")
        # A name with dollar signs is not a formula.
        axes.set_title(title, parse_math=False, usetex=False)
        if result := solution.constraints.get(column):
            limits = torch.as_tensor(result.limit).unique()
            if len(limits) == 1 and limits.isfinite():
                axes.axhline(float(limits), color="black", linestyle="--", label="limit")
            if result.estimate is not None and f"{column}_audit" in history:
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
