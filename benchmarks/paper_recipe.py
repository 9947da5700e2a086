"""The recipe of Song et al. (2019), Appendix B, in plain PyTorch: the baseline of `benchmarks.speed`."""

import torch
from torch import nn
from torch.nn import functional

BATCH = 64
ADVERSARY_STEPS = 10


def two_layers(n_inputs, n_outputs):
    return nn.Sequential(nn.Linear(n_inputs, 50), nn.Softplus(), nn.Linear(50, n_outputs))


class PaperRecipe:
    def __init__(self, x, u, rate=10.0, leakage=0.1, dimensions=10):
        self.x, self.u = x, u
        self.limits = torch.tensor([rate, leakage])
        self.entropy = functional.binary_cross_entropy(u.mean(), u.mean())
        self.encoder = two_layers(x.shape[1] + 1, 2 * dimensions)
        self.decoder = two_layers(dimensions + 1, x.shape[1])
        self.adversary = two_layers(dimensions, 1)
        self.multipliers = torch.ones(2, requires_grad=True)
        weights = [*self.encoder.parameters(), *self.decoder.parameters()]
        self.descent = torch.optim.Adam(weights, 1e-3, betas=(0.5, 0.999))
        self.adversary_descent = torch.optim.Adam(self.adversary.parameters(), 1e-3, betas=(0.5, 0.999))
        self.ascent = torch.optim.RMSprop([self.multipliers], 1e-4, maximize=True)
        self.decays = [
            torch.optim.lr_scheduler.StepLR(optimizer, 1000, 0.98)
            for optimizer in (self.descent, self.adversary_descent)
        ]

    def terms(self, x, u):
        """z, L_r, and (C1, C2)."""
        mean, log_std = self.encoder(torch.cat([x, u], 1)).chunk(2, 1)
        z = mean + log_std.exp() * torch.randn_like(mean)
        logits = self.decoder(torch.cat([z, u], 1))
        reconstruction = functional.binary_cross_entropy_with_logits(logits, x, reduction="sum") / len(x)
        rate = (0.5 * (mean.square() + (2 * log_std).exp() - 1) - log_std).sum(1).mean()
        leakage = self.entropy - functional.binary_cross_entropy_with_logits(self.adversary(z), u)
        return z, reconstruction, torch.stack([rate, leakage])

    def step(self):
        """The adversary's ten updates reuse the batch's z: the cheapest reading of the recipe."""
        rows = torch.randint(len(self.x), (BATCH,))
        x, u = self.x[rows], self.u[rows]
        z, reconstruction, constraints = self.terms(x, u)
        self.descent.zero_grad()
        self.ascent.zero_grad()
        (reconstruction + self.multipliers @ (constraints - self.limits)).backward()
        self.descent.step()
        self.ascent.step()
        with torch.no_grad():
            self.multipliers.clamp_(0.01, 100.0)
        for _ in range(ADVERSARY_STEPS):
            self.adversary_descent.zero_grad()
            functional.binary_cross_entropy_with_logits(self.adversary(z.detach()), u).backward()
            self.adversary_descent.step()
        for decay in self.decays:
            decay.step()
