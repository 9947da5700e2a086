"""The forms of z, and the choice among them."""

from typing import Any

from .._options import OptionError
from .._problem.config import Config
from .._problem.spec import ProblemSpec
from .._problem.terms import Limits, Terms
from .form import Form
from .gaussian.form import GaussianForm
from .levels.form import LevelsForm
from .table.form import TableForm

# In order of preference. The Gaussian form serves any problem, so a table is made only on request.
FORMS: dict[str, type[Form[Any]]] = {form.name: form for form in (LevelsForm, GaussianForm, TableForm)}


def chosen_form(config: Config, terms: Terms) -> type[Form[Any]]:
    """The form that is asked for, or that a setting needs, or else the first that can serve."""
    if config.form not in ("auto", *FORMS):
        raise ValueError(f"form must be one of auto, {', '.join(FORMS)}, not {config.form!r}.")
    demands = [(form, need) for form in FORMS.values() for need in form.needed_by(config, terms)]
    if config.form != "auto":
        demands.append((FORMS[config.form], f"the form {config.form!r}"))
    if not demands:
        return next(form for form in FORMS.values() if not any(form.obstacles(config, terms)))
    form, need = demands[0]
    refusal = ("z must be ", form.described, " because of ", need, ", but ")
    for other, its_need in demands:
        if other is not form:
            raise OptionError(*refusal, f"{other.described} because of ", its_need, ".")
    for obstacle in form.obstacles(config, terms):
        raise OptionError(*refusal, f"cannot be: {obstacle}.")
    return form


def limits_of(config: Config) -> Limits | None:
    """Those that are stated, or else the usual ones of the form that is asked for."""
    form = TableForm if any(TableForm.needed_by(config, Terms((), ()))) else FORMS.get(config.form)
    return form.usual_limits if config.limits is None and form is not None else config.limits


def form_for(spec: ProblemSpec) -> type[Form[Any]]:
    """The form in which to solve this problem."""
    return FORMS[spec.form]
