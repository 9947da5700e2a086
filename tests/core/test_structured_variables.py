import pytest
import torch

from lagopt import DescentAscent, Problem, QuasiNewton, at_most, sweep

SOLVERS = [QuasiNewton(), DescentAscent(steps=200, check_every=20, lr=0.05, repairs=0)]
GRID, SHIFT = torch.zeros(2, 2, dtype=torch.float64), torch.tensor(1.0, dtype=torch.float64)
NAMED, LISTED = {"grid": GRID, "shift": SHIFT}, [GRID, SHIFT]


def problem(variables, bounds=None):
    grid, shift = ("grid", "shift") if isinstance(variables, dict) else (0, 1)
    return Problem(
        lambda v: (v[grid] - 1).square().sum() + (v[shift] + 1).square(),
        [at_most(lambda v: v[grid].trace(), 1.0, name="trace")],
        variables=variables,
        bounds=bounds,
    )


@pytest.mark.parametrize("solver", SOLVERS, ids=type)
def test_a_dict_and_a_list_take_the_steps_of_one_joined_tensor(solver):
    flat = Problem(
        lambda x: (x[:4].view(2, 2) - 1).square().sum() + (x[4] + 1).square(),
        [at_most(lambda x: x[:4].view(2, 2).trace(), 1.0, name="trace")],
        variables=torch.tensor([0, 0, 0, 0, 1.0], dtype=torch.float64),
        bounds=(torch.tensor([-torch.inf] * 4 + [0.25]), torch.tensor([2, 0.75, 2, 0.75, torch.inf])),
    ).solve(solver)
    assert flat.variables.tolist() == pytest.approx([0.5, 0.75, 1, 0.5, 0.25], abs=0.1)
    grid, shift, caps = flat.variables[:4].view(2, 2), flat.variables[4], torch.tensor([2, 0.75])
    named = problem(NAMED, ({"shift": 0.25}, {"shift": None, "grid": caps})).solve(solver)
    listed = problem(LISTED, ([None, 0.25], [caps, None])).solve(solver)
    torch.testing.assert_close(named.variables, {"grid": grid, "shift": shift})
    torch.testing.assert_close(listed.variables, [grid, shift])
    assert not GRID.any()


def test_one_number_bounds_every_tensor():
    found = problem(NAMED, (0.0, 0.25)).solve().variables
    torch.testing.assert_close(found, {"grid": GRID + 0.25, "shift": 0 * SHIFT})


def test_a_term_may_differentiate_with_respect_to_one_tensor():
    def slope(v):
        return torch.autograd.grad(v["shift"] ** 2, v["shift"], create_graph=True)[0]

    stated = Problem(lambda v: (v["shift"] - 3) ** 2, [at_most(slope, 1.0)], variables=NAMED)
    assert stated.solve().variables["shift"].item() == pytest.approx(0.5)
    assert stated.start(DescentAscent()).finish().constraints["constraint_0"].value == 2.0


@pytest.mark.parametrize("solver", SOLVERS, ids=type)
def test_a_checkpoint_resumes_with_the_same_names_only(solver, tmp_path):
    path = tmp_path / "run.pt"
    problem(NAMED).solve(solver, checkpoint=path, max_seconds=0)
    with pytest.raises(ValueError, match="the variables' names or shapes"):
        problem(LISTED).solve(solver, checkpoint=path)
    resumed, whole = (problem(NAMED).solve(solver, checkpoint=each).variables for each in (path, None))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_a_sweep_keeps_the_structure():
    points = sweep(problem(NAMED), limits={"trace": [1.0, 0.0]}).points
    assert [each.solution.variables["grid"][0, 0].item() for each in points] == pytest.approx(
        [0.5, 0], abs=1e-6
    )


@pytest.mark.parametrize(
    ("variables", "bounds", "message"),
    [
        ({}, None, "finite starting point"),
        ([0.0, 1.0], None, "floating-point tensor"),
        ([GRID, SHIFT.float()], None, "one dtype and device"),
        (NAMED, ({"grit": 0}, None), "a bound for 'grit'"),
        (NAMED, ({"grid": torch.zeros(3)}, None), r"variables\['grid'\] of shape \(2, 2\)"),
        (NAMED, {"grid": (0, 1), "shift": (0, 1)}, r"one \(lower, upper\) pair"),
        (NAMED, ([0, 0], None), r"one \(lower, upper\) pair"),
        (LISTED, [(0, 1), (2, 3)], r"one \(lower, upper\) pair"),
        (LISTED, [[0, 1], [2, 3]], r"one \(lower, upper\) pair"),
        (LISTED, ([0], None), "1 bounds does not fit 2"),
        (LISTED, (torch.zeros(2), None), "one number, or a list"),
        (GRID, ({"grid": 0}, None), "a dict only if"),
    ],
)
def test_a_mistake_is_named(variables, bounds, message):
    with pytest.raises(ValueError, match=message):
        problem(variables, bounds)
