"""Each column's law, given the group and the row's earlier cells: an autoregressive network."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from lagopt import DescentAscent, Problem, Status

from ..._features.task import Rows
from ..._problem.spec import ProblemSpec
from .levels import Variable, codes_by_name

_HIDDEN, _MOST_RANK, _BUMPS = 64, 4, 12
_BATCH, _PASSES, _FEWEST_STEPS, _MOST_STEPS = 384, 7, 300, 500
_ROWS_TO_STOP = 4_096
_FLOOR = 1e-4  # of each law is spread evenly, so that no cell is too unlikely to place in float32
_NEVER = -1e4  # the log share of a level that no row has
# Small slopes and loadings learn slowly. Any chance difference between groups that is learned moves cells.
_GAIN, _FIRST_LOADING = 0.15, 0.2

Tables = tuple[Tensor, Tensor, Tensor]


class Head(nn.Module):
    """One column's weights. A number's are a smooth curve over its bins, and their own for large bins."""

    basis: Tensor | None
    log_shares: Tensor
    is_known: Tensor
    scores: Tensor

    def __init__(self, variable: Variable, rank: int, n_groups: int) -> None:
        super().__init__()
        counts = torch.tensor(variable.counts, dtype=torch.float32)
        self.variable, shares = variable, counts / counts.sum()
        tables = {
            "log_shares": shares.log().clamp(min=_NEVER),
            "is_known": counts > 0,
            "scores": _normal_scores(shares),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)
        self.register_buffer(
            "basis", _smooth_basis(shares) if variable.is_ordered else None, persistent=False
        )
        self.widths = [_HIDDEN, (1 + rank) * _HIDDEN, n_groups]
        weights = shares.new_zeros(len(shares) + _BUMPS * variable.is_ordered, sum(self.widths))
        weights[:, :_HIDDEN].normal_(std=0.3)
        self.weights = nn.Parameter(weights)

    def tables(self) -> Tables:
        """By level: the embeddings, slopes and intercepts. A level that no training row had adds nothing."""
        weights = self.weights if self.basis is None else self.basis @ self.weights
        embeddings, slopes, intercepts = weights.split(self.widths, 1)
        slopes = _GAIN * slopes.unflatten(1, (-1, _HIDDEN)).transpose(0, 1).flatten(0, 1)
        return embeddings * self.is_known[:, None], slopes, intercepts.T + self.log_shares

    def law(self, logits: Tensor) -> Tensor:
        return torch.lerp(logits.softmax(-1), self.is_known / self.is_known.sum(), _FLOOR)


def _normal_scores(shares: Tensor) -> Tensor:
    """Of a number's bins, at their middle ranks. A missing cell has 0."""
    present = shares[1:] / shares[1:].sum().clamp(min=1e-9)
    return functional.pad(
        torch.special.ndtri((present.cumsum(0) - present / 2).clamp(1e-6, 1 - 1e-6)), (1, 0)
    )


def _smooth_basis(shares: Tensor) -> Tensor:
    """Levels by Gaussian bumps that lie evenly over the bins, and then by the levels themselves."""
    place = torch.linspace(0, _BUMPS - 1, len(shares) - 1, dtype=torch.float32)
    bumps = (-((place[:, None] - torch.arange(_BUMPS)) ** 2) / 4.0).clamp(min=-20).exp()
    own = (4.0 * shares).clamp(max=1.0).index_fill(0, torch.tensor(0), 1.0)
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
        self.bias = nn.Parameter(torch.zeros(len(variables), _HIDDEN, dtype=torch.float32))
        loadings = torch.randn(n_groups, rank, dtype=torch.float32)
        self.loadings = nn.Parameter(
            _FIRST_LOADING * torch.linalg.qr(loadings - loadings.mean(0))[0].contiguous()
        )

    def codes(self, rows: Rows) -> list[Tensor]:
        by_name = codes_by_name(rows)
        return [by_name[head.variable.name] for head in self.heads]

    def own_logits(
        self, codes: Sequence[Tensor], member: Tensor, tables: Sequence[Tables]
    ) -> Iterator[Tensor]:
        """For each column, rows by levels, under the row's own group."""
        loadings = functional.pad(member @ self.loadings, (1, 0), value=1.0)[:, :, None]
        earlier = member.new_zeros(len(member), _HIDDEN)
        for level, bias, (embeddings, slopes, intercepts) in zip(codes, self.bias, tables, strict=True):
            parts = functional.linear(functional.silu(earlier + bias), slopes).unflatten(
                1, (loadings.shape[1], -1)
            )
            yield torch.addmm((parts * loadings).sum(1), member, intercepts)
            earlier = earlier + embeddings.index_select(0, level)

    def all_logits(self, column: int, earlier: Tensor, tables: Tables) -> Tensor:
        """Groups by rows by levels. `earlier` is the sum of the earlier cells' embeddings."""
        _, slopes, intercepts = tables
        loadings = functional.pad(self.loadings, (1, 0), value=1.0)
        parts = functional.silu(earlier + self.bias[column]) @ slopes.unflatten(0, (loadings.shape[1], -1)).mT
        logits: Tensor = (loadings @ parts.flatten(1)).view(-1, *parts.shape[1:])
        return logits + intercepts[:, None]

    def tables(self) -> list[Tables]:
        return [head.tables() for head in self.heads]

    def forward(self, rows: Rows) -> Tensor:
        """Each row's negative log-likelihood."""
        codes = self.codes(rows)
        columns = zip(
            self.heads, self.own_logits(codes, rows.membership(), self.tables()), codes, strict=True
        )
        losses = [
            functional.cross_entropy(logits, level, head.is_known.float(), reduction="none")
            for head, logits, level in columns
        ]
        return torch.stack(losses).sum(0)


def train_laws(laws: Laws, spec: ProblemSpec) -> None:
    """They are left frozen, at the weights that fit the held-out rows best."""
    steps = min(max(_PASSES * len(spec.training) // _BATCH, _FEWEST_STEPS), _MOST_STEPS)
    solver = DescentAscent(lr=2e-2, weight_decay=0.2, steps=steps, check_every=steps // 10, repairs=0)
    problem = Problem(
        torch.mean,
        model=laws,
        data=spec.training.batches(_BATCH, shuffle=True),
        validation=spec.held_out[:: 1 + len(spec.held_out) // _ROWS_TO_STOP].batches(1_024),
    )
    solution = problem.solve(solver, seed=spec.seed, progress=spec.config.progress)
    if solution.status is Status.INTERRUPTED:
        raise KeyboardInterrupt
    laws.eval().requires_grad_(False)
