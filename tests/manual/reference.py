"""The public interface, read from the code. `make reference` writes docs/reference.md and the snapshot."""

import dataclasses
import enum
import importlib
import inspect
import re
import tomllib
from pathlib import Path

import click

from lagopt import ConstraintTerm, ObjectiveTerm
from lagopt._run import Options
from lagopt._sweep import Point
from lagopt_fair._cli import main as command_line

ROOT = Path(__file__).parents[2]
REFERENCE, SNAPSHOT = ROOT / "docs" / "reference.md", Path(__file__).with_name("public_interface.txt")
MODULES = [
    "lagopt",
    "lagopt.bounds",
    "lagopt.files",
    "lagopt.lightning",
    "lagopt.rates",
    "lagopt.text",
    "lagopt.threads",
    "lagopt.transformers",
    "lagopt_fair",
    "lagopt_fair.datasets",
    "lagopt_fair.methods",
    "lagopt_imitate",
    "lagopt_imitate.particles",
]
# Users get these from the library, so their constructors may change.
RETURNED = {
    *(
        "Audit",
        "Component",
        "ConstraintResult",
        "Finding",
        "Gaps",
        "Imitation",
        "Information",
        "LimitNotMetError",
    ),
    *("Policy", "Representation", "Rows", "Run", "Solution", "Sweep", "Task", "TermInfo", "Verdict"),
}
# Where a solver, a rule, a term or a model meets the machinery that runs it.
HOOKS = {"extra_repr", "make_optimizer", "forward", "law", "choose"}
# An adapter's overrides are its framework's interface.
FRAMEWORKS = ("lightning.", "transformers.")
INTERNAL = {
    *(f"{name}.start" for name in ("AdaptivePI", "AugmentedLagrangian", "DualAscent", "PIControl")),
    *("DescentAscent.start", "QuasiNewton.start", "ReadOptions.codec", "ReadOptions.delimiter", "Verdict.of"),
    *("Task.schema", "Task.groups", "Task.label", "Task.counts", "Task.coded", "Task.count"),
    *("Task.needed_label", "Representation.key"),
    *(f"Rows.{name}" for name in ("flags", "categories", "bins", "lean", "task", "joined", "tensors")),
}
PREFACE = """\
# Reference

`make reference` makes this page from the docstrings. **What it lists is the public interface**, with the
flags of [the command line](command-line.md) and [the file formats](formats.md). A program that uses only
these keeps working in later releases. All else may change, even where its name has no underscore.
"""


def exported():
    for name in MODULES:
        module = importlib.import_module(name)
        names = [each for each in sorted(module.__all__, key=str.lower) if f"{name}.{each}" not in MODULES]
        yield module, {each: getattr(module, each) for each in names}


def arguments(function):
    """With no annotations, whose text depends on the versions of Python and the libraries."""
    parameters = []
    for each in inspect.signature(function).parameters.values():
        if each.name == "options" and each.kind is each.VAR_KEYWORD:
            parameters += [
                inspect.Parameter(key, each.KEYWORD_ONLY, default=...) for key in Options.__annotations__
            ]
        elif each.name != "self":
            parameters.append(each.replace(annotation=each.empty))
    text = str(inspect.Signature(parameters)).replace("Ellipsis", "...").replace("<factory>", "...")
    return re.sub(r"<class '[\w.]*\.(\w+)'>", r"\1", text)


def heading(name, thing):
    if inspect.isclass(thing) and (
        name in RETURNED or issubclass(thing, enum.Enum | Warning) or getattr(thing, "_is_protocol", False)
    ):
        return name
    return f"{name}()" if thing is ObjectiveTerm else name + arguments(thing)


def members(name, thing):
    """Each as its heading, and its docstring."""
    if not inspect.isclass(thing):
        return {}
    if issubclass(thing, enum.Enum):
        found = {each.name: each.value for each in thing}
    else:
        fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
        found = dict.fromkeys([*(each.name for each in fields), *getattr(thing, "_fields", ())], "")
        listed = inspect.getdoc(thing).partition("Attributes:\n")[2].partition("\n\n")[0]
        found |= dict.fromkeys(re.findall(r"^    (\w+):", listed, re.MULTILINE), "")
    is_term = issubclass(thing, ConstraintTerm | ObjectiveTerm)
    for base in () if is_term else reversed(thing.__mro__):
        for key, value in vars(base).items() if base.__module__.startswith("lagopt") else ():
            if key.startswith("_") or key in HOOKS or f"{name}.{key}" in INTERNAL:
                continue
            if any(hasattr(each, key) for each in thing.__mro__ if each.__module__.startswith(FRAMEWORKS)):
                continue
            if inspect.isfunction(value) or isinstance(value, classmethod | staticmethod):
                found[key + arguments(getattr(thing, key))] = getattr(thing, key).__doc__ or ""
            elif isinstance(value, property) or type(value).__name__ == "cached_property":
                found[key] = value.__doc__ or ""
    return {key: inspect.cleandoc(doc) for key, doc in found.items() if f"{name}.{key}" not in INTERNAL}


def flags():
    for name, command in command_line.commands.items():
        for each in command.params:
            kind = "repeated" if each.multiple else "switch" if getattr(each, "is_flag", False) else "single"
            for flag in (
                [*each.opts, *each.secondary_opts] if isinstance(each, click.Option) else [each.name.upper()]
            ):
                default = f" = {each.default}" if type(each.default) in (str, int, float) else ""
                yield name, flag, kind + " required" * each.required + default


def snapshot():
    lines = []
    for module, things in exported():
        for name, thing in things.items():
            lines.append(f"{module.__name__}.{heading(name, thing)}")
            lines += [f"{module.__name__}.{name}.{member}" for member in members(name, thing)]
    lines += [f"lagopt.Sweep.points[i].{field}" for field in Point._fields]
    lines += [f"lagopt-fair {command} {flag}: {kind}" for command, flag, kind in flags()]
    entry_points = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    lines += [f"component {name} = {target}" for name, target in entry_points["lagopt.components"].items()]
    return "\n".join(lines) + "\n"


def markdown(docstring):
    """Google-style sections become lists, and doctests become code."""
    paragraphs = []
    for paragraph in docstring.split("\n\n"):
        title, _, body = paragraph.partition("\n")
        if title in ("Args:", "Attributes:", "Raises:"):
            items = re.sub(r"^    (\w+):", r"- `\1`:", re.sub(r"\n {8}", " ", body), flags=re.MULTILINE)
            paragraphs += [f"*{title}*", items]
        elif title == "Returns:":
            paragraphs.append("*Returns:* " + " ".join(body.split()))
        elif paragraph.startswith((">>>", "    ")):
            paragraphs.append(f"```text\n{paragraph}\n```")
        else:
            paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


def reference():
    parts = [PREFACE.rstrip()]
    for module, things in exported():
        parts += [f"## {module.__name__}", inspect.getdoc(module).partition("\n\n")[0]]
        for name, thing in things.items():
            parts += [f"### {name}", f"`{heading(name, thing)}`", markdown(inspect.getdoc(thing))]
            found = members(name, thing)
            told = inspect.getdoc(thing)
            if bare := [key for key, doc in found.items() if not doc and f"    {key}:" not in told]:
                parts.append("*Has:* " + ", ".join(f"`{key}`" for key in bare))
            parts += [f"**`{name}.{key}`**: {markdown(doc)}" for key, doc in found.items() if doc]
        if module.__name__ == "lagopt":
            parts += ["### Options of a run", markdown(inspect.getdoc(Options))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    REFERENCE.write_text(reference())
    SNAPSHOT.write_text(snapshot())
