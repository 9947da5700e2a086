"""Imports point one way, as docs/architecture.md shows. Those inside functions and for typing count too."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest

from .reference import ROOT

# A module may import from its own layer and from earlier ones.
LAYERS = {
    "lagopt": [
        "_batches _buffers _references _loaders _randomness _modes _gradients _optimizers _names _structure",
        "bounds files text threads _checkpoint _frozen _protocols _inspection _multiplier",
        "_plots _solution _rates _layout _ranges",
        "_evaluation _processes",
        "_terms _registry rates _rate_components",
        "_solver _lagrangian _each_row",
        "_descent_ascent _quasi_newton",
        "_identity _run",
        "_problem",
        "_own_loop _sweep _testing",
        "lightning transformers",
    ],
    "lagopt_fair": [
        "_options _progress _precision _rowwise _networks",
        "_table",
        "_features",
        "_evidence",
        "_terms",
        "_problem _verdict",
        "_forms",
        "_release",
        "_stating _fit _supported",
        "_estimator _classifier _audit",
        "_sweep _report _measures methods datasets",
        "_cli __main__",
    ],
    "lagopt_imitate": [
        "_environments particles",
        "_demonstration_arrays _demonstrations _expert_data",
        "_networks _policy _evaluation _cloning",
        "_gail",
        "_comparison _format_1 _training",
        "_imitate",
    ],
}


def imports_in(package):
    """For each module, the modules of its own package that it imports."""
    files = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / package).rglob("*.py")
    }
    graph = {}
    for module, path in files.items():
        parent = ".".join(path.parent.relative_to(ROOT).parts)
        graph[module] = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), parent)
                named = (f"{source}.{alias.name}" for alias in node.names)
                graph[module] |= {each if each in files else source for each in named} & files.keys()
    return graph


@pytest.mark.parametrize("package", LAYERS)
def test_no_imports_go_round_in_a_circle(package):
    graph = imports_in(package)
    assert set(TopologicalSorter(graph).static_order()) == set(graph)


@pytest.mark.parametrize("package", LAYERS)
def test_no_module_imports_from_a_later_layer(package):
    layers = {name: index for index, names in enumerate(LAYERS[package]) for name in names.split()}

    def layer(module):
        return len(LAYERS[package]) if module == package else layers[module.split(".")[1]]

    graph = imports_in(package)
    assert [(module, used) for module in graph for used in graph[module] if layer(used) > layer(module)] == []
