"""Filling a page's template. Every value is escaped, so a user's text stays text."""

import math
from functools import cache
from importlib.metadata import version

import jinja2

from . import wording


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values, wording=wording, version=version("lagopt"))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__.rpartition(".")[0], "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "count": "{:,}".format,
        "percent": lambda share: f"{share * 100:.6g}%",
        "rate": lambda share: f"{share:.1%}" if math.isfinite(share) else "\N{EN DASH}",
        "points": lambda gap: f"{gap * 100:.1f}" if math.isfinite(gap) else "\N{EN DASH}",
        "figure": lambda value: f"{value:.3f}" if math.isfinite(value) else "too few rows",
        "ratio": wording.ratio,
        "joined": wording.joined,
    }
    environment.tests |= {
        "off": wording.is_off,
        "outside": wording.is_outside,
        "under_four_fifths": wording.is_under_four_fifths,
    }
    return environment
