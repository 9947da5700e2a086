"""The passes that are shared or written out by hand, against autograd."""

import copy

import pandas as pd
import torch

from lagopt_fair import Encoder, Leakage, Task
from lagopt_fair._evidence.network_training import FlatPerceptron
from lagopt_fair._networks import perceptron


def test_the_flat_perceptron_takes_adams_steps():
    torch.manual_seed(0)
    ours = perceptron(3, 8, 8, 2, activation=torch.nn.ReLU)
    theirs = copy.deepcopy(ours)
    flat, optimizer = FlatPerceptron(ours), torch.optim.Adam(theirs.parameters(), 0.01, betas=(0.9, 0.99))
    for inputs in torch.randn(5, 16, 3):
        flat.step(2 * flat.forward(inputs), 0.01)
        optimizer.zero_grad()
        theirs(inputs).square().sum().backward()
        optimizer.step()
    torch.testing.assert_close(list(ours.parameters()), list(theirs.parameters()), atol=1e-5, rtol=0)


def test_one_pass_of_the_adversary_serves_both_players():
    torch.manual_seed(0)
    table = pd.DataFrame({"sex": ["f", "m"] * 20, "kids": [0, 1, 2, 3, 1] * 8})
    task = Task.learn(table, ["sex"])
    output, leakage = Encoder(task, 2)(task.rows(table)), Leakage(0.1)
    leakage.prepare(output)
    (adversary,) = leakage.adversaries()
    weights = list(adversary.parameters())
    of_z = torch.autograd.grad(3 * leakage(output).value, output.z)
    of_weights = torch.autograd.grad(adversary.loss(output), weights)
    # The pass is used up, so this loss has a graph of its own.
    expected = torch.autograd.grad(adversary.loss(output), [output.z, *weights])
    torch.testing.assert_close([-of_z[0] / 3, *of_weights], list(expected))
