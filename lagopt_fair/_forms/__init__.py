"""The forms of z, by the names that `_problem.choice` picks among."""

from typing import Any

from .._problem.spec import ProblemSpec
from .form import Form
from .gaussian.form import GaussianForm
from .levels.form import LevelsForm

FORMS: dict[str, type[Form[Any]]] = {form.name: form for form in (GaussianForm, LevelsForm)}


def form_for(spec: ProblemSpec) -> type[Form[Any]]:
    """The form in which to solve this problem."""
    return FORMS[spec.form]
