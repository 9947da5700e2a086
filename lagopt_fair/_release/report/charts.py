"""Curves over the selection rate, laid out for the template to draw as SVG."""

import math
from typing import NamedTuple

import numpy as np

from .selection import Floats

# The plotting area, in the units of the template's view box.
_LEFT, _RIGHT, _TOP, _BOTTOM = 38, 318, 8, 158
_TOPS = (0.04, 0.08, 0.12, 0.2, 0.4, 0.6, 0.8, 1.0)


class Chart(NamedTuple):
    """Each curve is an SVG list of points.

    Attributes:
        reference: The curve to read the others against.
        band: The outline of a shaded area.
        dots: The points of z's curve at which no tie is broken.
        ticks: The height and the text of each mark on the vertical axis.
    """

    raw: str
    z: str
    reference: str
    band: str
    dots: list[tuple[float, float]]
    ticks: list[tuple[float, str]]


def chart(
    rates: Floats,
    raw: Floats,
    z: Floats,
    *,
    dots: Floats,
    reference: Floats | float = math.nan,
    band_from: Floats | None = None,
) -> Chart | None:
    """None if there is nothing to draw. With `band_from`, the figure is a ratio, shaded from there to 1."""
    known = np.concatenate([raw, z])
    if not np.isfinite(known).any():
        return None
    top = 1.0 if band_from is not None else next((t for t in _TOPS if t >= np.nanmax(known)), 1.0)

    def placed(x: Floats, y: Floats | float) -> list[tuple[float, float]]:
        across, down = np.broadcast_arrays(_LEFT + x * (_RIGHT - _LEFT), _BOTTOM - y / top * (_BOTTOM - _TOP))
        return [
            (round(float(a), 1), round(float(b), 1))
            for a, b in zip(across, down, strict=True)
            if np.isfinite(b)
        ]

    def points(x: Floats, y: Floats | float) -> str:
        return " ".join(f"{a},{b}" for a, b in placed(x, y))

    marks = np.linspace(0, top, 6 if top == 1 else 5)
    return Chart(
        raw=points(rates, raw),
        z=points(rates, z),
        reference=points(rates, reference),
        band="" if band_from is None else f"{points(rates, band_from)} {points(rates[[-1, 0]], 1.0)}",
        dots=placed(dots, np.interp(dots, rates, z)),
        ticks=[
            (height, f"{mark:.0%}" if band_from is None else f"{mark:.1f}")
            for mark, (_, height) in zip(marks, placed(marks, marks), strict=True)
        ],
    )
