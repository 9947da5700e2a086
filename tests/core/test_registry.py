import subprocess
import sys

import pytest

import lagopt


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("L_r", "reconstruction"),
        ("C1", "rate"),
        ("c2", "leakage"),
        ("I_EO", "odds_leakage"),
        ("I_EOpp", "opportunity_leakage"),
    ],
)
def test_entry_points_fill_the_registry_with_names_and_the_papers_symbols(symbol, name):
    assert lagopt.component(symbol) is lagopt.components()[name]


def test_a_misspelt_name_is_answered_with_the_nearest():
    with pytest.raises(ValueError, match="Did you mean 'leakage'"):
        lagopt.component("lekage")


def test_a_taken_name_cannot_be_registered_again():
    with pytest.raises(ValueError, match="'rate' is taken"):
        lagopt.register("rate", object)


def test_importing_the_core_loads_no_plugin():
    code = "import sys, lagopt; print([name for name in sys.modules if name.startswith('lagopt_')])"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
        == "[]\n"
    )


@pytest.mark.parametrize(
    ("name", "kind"), [("L_r", "objective"), ("accuracy", "constraint"), ("cost", "constraint")]
)
def test_a_component_says_what_it_is(name, kind):
    assert lagopt.find_component(name) == lagopt.Component(name, kind, lagopt.component(name))


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda eps=0.1: lagopt.at_most(sum, eps), "constraint"),
        (lambda *given, **named: lagopt.at_most(sum, *given, **named), "constraint"),
        (lambda weight=0.1: lagopt.weighted_sum((weight, sum)), "objective"),
    ],
)
def test_a_function_with_optional_arguments_is_of_the_kind_that_it_makes(make, kind):
    name = f"made_{id(make)}"  # A name stays taken.
    lagopt.register(name, make)
    assert lagopt.find_component(name).kind == kind
