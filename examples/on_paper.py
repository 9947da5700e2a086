"""The point nearest to (1, 1) with x + y <= 1. On paper it is (1/2, 1/2), and the shadow price is 1."""

import torch

from lagopt import Problem, at_most

solution = Problem(
    lambda x: ((x - 1) ** 2).sum(),
    constraints=[at_most(torch.sum, 1.0, name="budget")],
    variables=torch.zeros(2, dtype=torch.float64),
    bounds=(0.0, None),
).solve()

print(solution)
print(solution.variables)
