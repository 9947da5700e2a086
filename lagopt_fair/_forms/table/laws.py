"""Each column's law, given the group and the row's earlier cells: an autoregressive network."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from lagopt import DescentAscent, Problem, Status

from ..._features.task import Rows
from ..._problem.spec import ProblemSpec
from .levels import Variable, codes_by_name

import os
P=lambda k,v: type(v)(os.environ.get(k,v))
_HIDDEN, _MOST_RANK, _BUMPS = P("H",64), 4, 12
_BATCH, _PASSES, _FEWEST_STEPS, _MOST_STEPS = P("B",256), P("PASSES",7), 300, 900
_ROWS_TO_STOP = 4_096
_FLOOR = 1e-4  # of each law is spread evenly, so that no cell is too unlikely to place in float32
_NEVER = -1e4


class Head(nn.Module):
    """One column's weights. A number's are a smooth curve over its bins, and their own for large bins."""

    basis: Tensor
    log_shares: Tensor
    is_known: Tensor
    scores: Tensor

    def __init__(self, variable: Variable, rank: int, n_groups: int) -> None:
        super().__init__()
        counts = torch.tensor(variable.counts, dtype=torch.float32)
        self.variable, shares = variable, counts / counts.sum()
        tables = {
            "basis": _smooth_basis(shares) if variable.is_ordered else torch.diag(torch.ones_like(shares)),
            "log_shares": shares.log().clamp(min=_NEVER),
            "is_known": counts > 0,
            "scores": _normal_scores(shares),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)
        size = self.basis.shape[1]
        self.embeddings = nn.Parameter(P("INIT",0.3) * torch.randn(size, _HIDDEN, dtype=torch.float32))
        self.bias = nn.Parameter(shares.new_zeros(_HIDDEN))
        self.slopes = nn.Parameter(shares.new_zeros(1 + rank, size, _HIDDEN))
        self.intercepts = nn.Parameter(shares.new_zeros(n_groups, size))

    def embedding(self) -> Tensor:
        """Levels by hidden units. A level that no training row had adds nothing."""
        return self.basis @ self.embeddings * self.is_known[:, None]

    def logits(self, earlier: Tensor, loadings: Tensor, member: Tensor) -> Tensor:
        """Rows by groups by levels. `member` is (rows or 1) by the groups wanted by all groups."""
        hidden = functional.silu(earlier + self.bias) * P("GAIN",0.15)
        slopes = self.basis @ self.slopes
        shared, *parts = functional.linear(hidden, slopes.flatten(0, 1))[:, None].chunk(len(slopes), 2)
        logits = shared + member @ (self.intercepts @ self.basis.T + self.log_shares)
        for part, loading in zip(parts, (member @ loadings).split(1, 2), strict=True):
            logits = logits.addcmul(part, loading)
        return logits

    def law(self, logits: Tensor) -> Tensor:
        return torch.lerp(logits.softmax(-1), self.is_known / self.is_known.sum(), _FLOOR)


def _normal_scores(shares: Tensor) -> Tensor:
    """Of a number's bins, at their middle ranks. A missing cell has 0."""
    present = shares[1:] / shares[1:].sum().clamp(min=1e-9)
    return functional.pad(torch.special.ndtri((present.cumsum(0) - present / 2).clamp(1e-6, 1 - 1e-6)), (1, 0))


def _smooth_basis(shares: Tensor) -> Tensor:
    """Levels by Gaussian bumps that lie evenly over the bins, and then by the levels themselves."""
    place = torch.linspace(0, _BUMPS - 1, len(shares) - 1, dtype=torch.float32)
    bumps = (-((place[:, None] - torch.arange(_BUMPS)) ** 2) / P("WID",4.0)).clamp(min=-20).exp()
    own = (P("OWN",4.0) * shares).clamp(max=1.0).index_fill(0, torch.tensor(0), 1.0)
    return torch.cat([functional.pad(bumps / bumps.norm(dim=1, keepdim=True), (0, 0, 1, 0)), own.diag()], 1)


class Laws(nn.Module):
    """A neural autoregressive density estimator (Larochelle and Murray, 2011), with an output for each group:

        hidden_j    = silu(bias_j + sum over i < j of embedding(x_i))
        logits_j(g) = (V_j + sum over r of loading(g, r) U_jr) hidden_j + intercept_jg

    The hidden layer does not see the group, so one pass gives the laws of all groups.
    """

    def __init__(self, variables: Sequence[Variable], n_groups: int) -> None:
        super().__init__()
        rank = min(n_groups - 1, _MOST_RANK)
        self.heads = [Head(each, rank, n_groups) for each in variables]
        self.columns = nn.ModuleList(self.heads)
        loadings = torch.randn(n_groups, rank, dtype=torch.float32)
        self.loadings = nn.Parameter(P("GG",0.2) * torch.linalg.qr(loadings - loadings.mean(0))[0].contiguous())

    def codes(self, rows: Rows) -> list[Tensor]:
        by_name = codes_by_name(rows)
        return [by_name[head.variable.name] for head in self.heads]

    def own_logits(self, codes: Sequence[Tensor], member: Tensor) -> Iterator[Tensor]:
        """For each column, rows by levels, under the row's own group."""
        earlier = self.before_first(len(member))
        for head, level in zip(self.heads, codes, strict=True):
            yield head.logits(earlier, self.loadings, member[:, None])[:, 0]
            earlier = earlier + head.embedding().index_select(0, level)

    def before_first(self, rows: int) -> Tensor:
        return self.loadings.new_zeros(rows, _HIDDEN)

    def forward(self, rows: Rows) -> Tensor:
        """Each row's negative log-likelihood."""
        codes = self.codes(rows)
        columns = zip(self.heads, self.own_logits(codes, rows.membership()), codes, strict=True)
        losses = [
            functional.cross_entropy(logits, level, head.is_known.float(), reduction="none")
            for head, logits, level in columns
        ]
        return torch.stack(losses).sum(0)


def train_laws(laws: Laws, spec: ProblemSpec) -> None:
    """They are left frozen, at the weights that fit the held-out rows best."""
    steps = min(max(_PASSES * len(spec.training) // _BATCH, _FEWEST_STEPS), _MOST_STEPS)
    solver = DescentAscent(lr=P("LR",2e-2), weight_decay=P("WD",0.2), steps=steps, check_every=steps // 10, repairs=0)
    problem = Problem(
        torch.mean,
        model=laws,
        data=spec.training.batches(_BATCH, shuffle=True),
        validation=spec.held_out[:: 1 + len(spec.held_out) // _ROWS_TO_STOP].batches(1_024),
    )
    solution = problem.solve(solver, seed=spec.seed, progress=spec.config.progress)
    if os.environ.get("V"): print("laws", __import__("time").process_time(), solution.objective, solution.step, solution.steps)
    if solution.status is Status.INTERRUPTED:
        raise KeyboardInterrupt
    laws.eval().requires_grad_(False)
