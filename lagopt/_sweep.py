"""One problem at several limits or fixed multipliers, each run starting where its neighbour ended."""

import copy
import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import pandas as pd
import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from ._descent_ascent import DescentAscent
from ._evaluation import CONFIDENCE
from ._frozen import FrozenWeights
from ._inspection import TermInfo, Terms, adversaries_of
from ._modes import modes_of, set_modes
from ._multiplier import Multiplier
from ._names import nearest
from ._plots import plot_curve
from ._problem import Problem, by_name
from ._processes import communicator_on
from ._solution import Solution, Status, on_cpu
from ._solver import Solver
from ._terms import with_limit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_SETTINGS = 1_000
# The later runs share the steps of this many whole ones: the more settings, the closer they lie.
_RUNS_WORTH, _LEAST_SHARE = 2.5, 0.1


class Point(NamedTuple):
    """One setting of a sweep, by the names of its table's columns.

    `problem` is the one that was solved, with its own copies of the model and of terms that are modules.
    The copies share the memory of their frozen weights.
    """

    setting: dict[str, float]
    solution: Solution
    problem: Problem[Any]


@dataclass(frozen=True)
class Sweep:
    """What a sweep found.

    Attributes:
        points: In the order in which they were solved. Each has its `setting`, `solution` and `problem`.
    """

    points: list[Point]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each setting. A vector constraint shows its largest entry and multiplier."""
        rows = []
        for setting, solution, _ in self.points:
            row: dict[str, object] = {"objective": solution.objective, "feasible": solution.feasible}
            for name, result in solution.constraints.items():
                row[name] = float(on_cpu(result.value).max())
                row[f"{name}_multiplier"] = float(torch.as_tensor(result.multiplier).max())
            rows.append(setting | row | setting | {"status": solution.status.name, "steps": solution.steps})
        return pd.DataFrame(rows)

    def plot(self) -> "Figure":
        """The objective against the last swept setting, with a line for each value of the others."""
        return plot_curve(self.table, list(self.points[0].setting), "objective", "feasible")


def sweep(
    problem: Problem[Any],
    solver: Solver | None = None,
    *,
    limits: Mapping[str, Sequence[float]] | None = None,
    multipliers: Mapping[str, Sequence[float] | float | Multiplier] | None = None,
    weights_from: Literal["neighbour", "first"] = "neighbour",
    confidence: float | None = CONFIDENCE,
    seed: int = 0,
    device: str | torch.device | None = None,
    progress: bool | None = None,
) -> Sweep:
    """Solve a problem at every combination of the listed limits and fixed multipliers.

    Each list is walked in its order, so keep it sorted. Only the first run starts from scratch, and the
    problem's own model is left at the last. Ctrl-C returns the points so far.

    Args:
        limits: By constraint name, the limits to try.
        multipliers: By constraint name, the fixed multipliers to try, or one setting for all runs.
        weights_from: Whose weights a later run starts from. With "first", training does not pile up along the
            sweep, which suits a model that would overfit. The multipliers are always the neighbour's.
        confidence: As for `Problem.solve`.

    >>> from lagopt import at_most
    >>> budget = at_most(torch.sum, 1.0, name="budget")
    >>> problem = Problem(lambda x: ((x - 1) ** 2).sum(), [budget], variables=torch.zeros(2).double())
    >>> sweep(problem, limits={"budget": [0, 1, 2]}).table["objective"].round(3).tolist()
    [2.0, 0.5, 0.0]
    """
    if weights_from not in ("neighbour", "first"):
        raise ValueError(f"weights_from must be 'neighbour' or 'first', not {weights_from!r}.")
    if problem.test is not None:
        raise ValueError(
            "A sweep would look at the test rows many times. Sweep without test=, choose the limits, and "
            "then solve once with it."
        )
    given = dict(multipliers or {})
    constant = {name: each for name, each in given.items() if isinstance(each, int | float | Multiplier)}
    fixed: dict[str, Any] = {name: each for name, each in given.items() if name not in constant}
    axes = _axes(problem, limits or {}, fixed)
    places = list(itertools.product(*(range(len(values)) for values in axes.values())))
    share = min(1.0, max(_RUNS_WORTH / len(places), _LEAST_SHARE))
    points: dict[tuple[int, ...], Point] = {}
    modes = {} if problem.model is None else modes_of(problem.model)
    # Adversaries are left out, as a term may have none until it is prepared.
    owners = [problem.model, *(info.term for info in Terms.of(problem.objective, problem.constraints).walk())]
    modules = (each for each in owners if isinstance(each, nn.Module))
    frozen = FrozenWeights(p for module in modules for p in module.parameters() if not p.requires_grad)
    shared: list[Tensor] = []
    if not communicator_on(torch.device("cpu")).writes:
        progress = False
    for place in tqdm(places, "sweeping", unit="run", disable=None if progress is None else not progress):
        setting = {column: values[index] for (column, values), index in zip(axes.items(), place, strict=True)}
        here = _at(problem, {name: setting[f"{name}_limit"] for name in limits or {}})
        stated = constant | {name: setting[f"{name}_multiplier"] for name in fixed}
        options: dict[str, Any] = {"seed": seed + len(points), "device": device, "progress": progress}
        options["confidence"] = confidence
        if points:
            first, before = points[places[0]], points[_neighbour(place)]
            _go_back(here, first if weights_from == "first" else before)
            solution = before.solution
            for brief in _shortcuts(problem, solver, first.solution, share):
                set_modes(modes)  # A run leaves all of the model in evaluation mode.
                solution = here.solve(brief, multipliers=solution.starts(stated), **options)
                if not _misses_a_learned_limit(solution, stated):
                    break
        # A shortcut must not be the reason that a limit is called out of reach.
        if not points or _misses_a_learned_limit(solution, stated):
            set_modes(modes)
            solution = here.solve(solver, multipliers=stated, **options)
        shared = _still_frozen(frozen, shared)
        if solution.status is Status.INTERRUPTED and not points:
            raise KeyboardInterrupt
        if solution.status is Status.INTERRUPTED:
            break
        kept = _kept(here, shared)
        points[place] = Point(setting, dataclasses.replace(solution, model=kept.model), kept)
    return Sweep(list(points.values()))


def _axes(
    problem: Problem[Any], limits: Mapping[str, Sequence[float]], fixed: Mapping[str, Sequence[float]]
) -> dict[str, list[float]]:
    """The values of each swept column. A bad one is refused now, and not after the runs before it."""
    axes, count = {}, 1
    for kind, lists in (("limit", limits), ("multiplier", fixed)):
        for name, values in lists.items():
            if name not in problem.constraints:
                raise ValueError(
                    f"There is no constraint '{name}' to sweep. {nearest(name, problem.constraints)}"
                )
            if not pd.api.types.is_list_like(values) or not len(values):
                raise ValueError(f"To sweep the {kind} of '{name}', give a list of numbers, not {values!r}.")
            axes[f"{name}_{kind}"] = [float(value) for value in values]
            count *= len(values)
    if not axes:
        raise ValueError("Nothing is swept. Give limits={name: [...]}, or multipliers={name: [...]}.")
    if count > MOST_SETTINGS:
        raise ValueError(f"The sweep has {count:,} settings, and the most is {MOST_SETTINGS:,}.")
    for name in limits:
        for limit in axes[f"{name}_limit"]:
            _at(problem, {name: limit})
    return axes


def _shortcuts(
    problem: Problem[Any], solver: Solver | None, first: Solution, share: float
) -> list[Solver | None]:
    """The runs to try in turn from a neighbour's end. Full steps would undo much of what it has learned."""
    if solver is None and problem.model is not None:
        solver = DescentAscent()
    if not isinstance(solver, DescentAscent):
        return [solver]
    brief = solver.continued(first, share)
    return [brief, dataclasses.replace(brief, repairs=solver.repairs)]


def _neighbour(place: tuple[int, ...]) -> tuple[int, ...]:
    """One step back along the last axis that has moved."""
    axis = max(axis for axis, index in enumerate(place) if index)
    return (*place[:axis], place[axis] - 1, *place[axis + 1 :])


def _at(problem: Problem[Any], limits: Mapping[str, float]) -> Problem[Any]:
    """The problem at other limits. It shares all weights with the one given."""
    changed = copy.copy(problem)
    changed.constraints = by_name(
        with_limit(constraint, limits[name]) if name in limits else constraint
        for name, constraint in problem.constraints.items()
    )
    return changed


def _modules(problem: Problem[Any]) -> list[nn.Module]:
    """The model, and the modules among the terms, their parts and their adversaries."""
    return _modules_in(Terms.of(problem.objective, problem.constraints).walk(), problem.model)


def _modules_in(infos: Sequence[TermInfo], *others: object) -> list[nn.Module]:
    owners = [*others, *(info.term for info in infos), *adversaries_of(infos)]
    return [each for each in owners if isinstance(each, nn.Module)]


def _still_frozen(frozen: FrozenWeights, shared: Sequence[Tensor]) -> list[Tensor]:
    """The weights that no run has changed. Earlier points hold no copy of those that are `shared`."""
    unchanged = frozen.unchanged()
    if any(id(each) not in unchanged for each in shared):
        raise ValueError(
            "A later run of the sweep changed a frozen parameter that the earlier points share, so their "
            "verdicts no longer hold. Register a tensor that changes without gradients as a buffer."
        )
    return [parameter for parameter, _ in unchanged.values()]


def _kept(problem: Problem[Any], frozen: Sequence[Tensor]) -> Problem[Any]:
    """A copy that later runs leave alone. Data, `frozen` weights and terms that hold no module are shared."""
    infos = Terms.of(problem.objective, problem.constraints).walk()
    plain = [info.term for info in infos if not _modules_in(list(info.walk()))]
    shared = {id(each): each for each in (problem.data, problem.validation, *plain, *frozen)}
    # A new parameter on the same memory, so that `to` on one point's model leaves the others alone.
    shared |= {id(each): copy.copy(each) for each in frozen if type(each) is nn.Parameter}
    return copy.deepcopy(problem, shared)


def _go_back(problem: Problem[Any], point: Point) -> None:
    """Weights are put back in place, since a term may hold the model in a closure."""
    if problem.variables is not None:
        problem.variables = point.solution.variables
    for module, kept in zip(_modules(problem), _modules(point.problem), strict=True):
        module.load_state_dict(kept.state_dict())


def _misses_a_learned_limit(solution: Solution, stated: Mapping[str, float | Multiplier]) -> bool:
    if solution.status is Status.INTERRUPTED:
        return False
    return any(
        not each.met and Multiplier.of(stated.get(name)).is_learned
        for name, each in solution.constraints.items()
    )
