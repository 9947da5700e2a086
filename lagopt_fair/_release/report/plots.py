"""A limit's training curve. Names stay in the page's captions, so no user's text is ever typeset."""

import base64
import io
import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_BLUE, _RED, _AMBER, _GREY = "#1f5c99", "#b3261e", "#b26a00", "#5b6570"
_WIDEST_LINEAR_RANGE = 8


def training_curve(history: pd.DataFrame, name: str, limit: float) -> str:
    """The value beside its multiplier, as a data URL."""
    figure = Figure(figsize=(8.6, 2.4), layout="constrained")
    value, multiplier = figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2)
    value.plot(history[name], color=_BLUE, label="training's own estimate")
    if f"{name}_audit" in history:
        checks = history[f"{name}_audit"].dropna()
        value.plot(checks, "o", color=_AMBER, markersize=5, label="stricter check")
    if math.isfinite(limit):
        value.axhline(limit, color=_RED, linestyle="--", linewidth=1, label="limit")
        if limit > 0 and np.abs(history[name]).max() > _WIDEST_LINEAR_RANGE * limit:
            # An early spike would flatten the part near the limit, which is the one that matters.
            value.set_yscale("symlog", linthresh=2 * limit)
            value.yaxis.set_major_formatter("{x:g}")
    multiplier.plot(history[f"{name}_multiplier"], color=_BLUE)
    _style(value, "value")
    _style(multiplier, "multiplier")
    figure.legend(loc="outside lower left", ncols=3, frameon=False, fontsize=8)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=170, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()


def _style(axes: Axes, title: str) -> None:
    axes.set_title(title, loc="left", fontsize=9)
    axes.set_xlabel("step", fontsize=8, color=_GREY)
    axes.tick_params(labelsize=8, colors=_GREY)
    axes.grid(axis="y", color="#e6e9ed")
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color("#c3c9d0")
