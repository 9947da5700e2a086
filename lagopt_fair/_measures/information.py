"""`information`: how much a fitted encoder's z tells of the table, and of the groups."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from lagopt import RandomStream

from .._estimator import FairEncoder
from .._evidence.mixtures import kl_from_prior, log_density, mixture_of
from .._evidence.sample import Sample
from .._forms.gaussian.form import GaussianForm
from .._release.encoding import chunks_for, coded_chunks

_MOST_ROWS, _MOST_REFERENCE_ROWS = 16_000, 32_000


class Information(NamedTuple):
    """All in nats. A bound holds on average over samples of independent rows, and has no confidence level.

    Attributes:
        rate: C1, an upper bound on I(x; z | u) + I(z; u).
        expressiveness_kernel: The estimate of I(x; z | u) in section 5.1 of Song et al. (2019). It is an
            upper bound that mostly repeats C1: in many dimensions the kernels blur q(z | u) into about the
            prior. It can exceed C1, and even the entropy of x.
        expressiveness_lower: A lower bound on I(x; z | u): q(z | u) is the mixture of the rows' own
            densities, each row's own included. It cannot exceed the mean log size of a row's group, which is
            9 nats for two groups in 15,000 rows, and it falls short well before that.
        leakage_kernel: The paper's estimate of I(z; u), with p(u | z) from the same kernels. It is a lower
            bound, often far under the audit's, and negative where the kernels guess worse than chance.
        leakage_upper: An upper bound on I(z; u), from the same mixtures. It is tight only at a rate well
            under the log of the groups' sizes, and nears the entropy of u above that. It takes the groups'
            shares from the rows, so it can fall short by (groups - 1) / rows.
    """

    rate: float
    expressiveness_kernel: float
    expressiveness_lower: float
    leakage_kernel: float
    leakage_upper: float


def information(
    encoder: FairEncoder,
    X: Any,
    *,
    reference: Any = None,
    sensitive_features: Any = None,
    reference_sensitive_features: Any = None,
) -> Information:
    """Estimate I(x; z | u) and I(z; u) from above and from below. The same call gives the same figures.

    Args:
        X: Rows that the encoder was not trained on. Of more than 16,000, a random part is taken.
        reference: Other rows, whose samples of z make the kernel estimate of q(z | u): in the paper, the
            training rows. At most 32,000 are taken. By default each half of X serves the other.
        sensitive_features: Those of X, if they are passed apart; `reference_sensitive_features` likewise.
    """
    check_is_fitted(encoder)
    groups = encoder.fitted_.task.groups
    if groups.continuous is not None:
        raise ValueError(
            f"information compares groups, and the sensitive column {groups.continuous!r} is continuous. "
            "Fit with cuts= instead, or read the audited leakage in verdict_."
        )
    rows = _laws(encoder, X, sensitive_features)
    others = None if reference is None else _laws(encoder, reference, reference_sensitive_features)
    return estimate(rows, others, groups.names)


def estimate(rows: Sample, reference: Sample | None, names: Sequence[str]) -> Information:
    """With l_g(z) an estimate of ln q(z | u = g), and p the groups' shares of the rows,

    I(x; z | u) = E[ln q(z | x, u) - l_u(z)]    and    I(z; u) = E[l_u(z) - ln sum_g p_g exp l_g(z)].
    """
    rate = float(kl_from_prior(rows.mean, rows.std.log()).mean())
    present = rows.group.unique().tolist()
    with RandomStream(0, torch.device("cpu")):
        parts = _by_group(rows, present, _MOST_ROWS)
        rows = Sample.joined(parts)
        z = rows.draw()
        if reference is None:
            _require([len(part) > 1 for part in parts], present, names, "X has only one row")
            kernels = z.new_empty(len(z), len(parts))
            half = torch.cat([torch.arange(len(part)) % 2 for part in parts])
            for side in (0, 1):
                others = [part[torch.arange(len(part)) % 2 != side] for part in parts]
                kernels[half == side] = torch.stack(
                    [_log_kernels(z[half == side], each) for each in others], 1
                )
        else:
            others = _by_group(reference, present, _MOST_REFERENCE_ROWS)
            _require([len(each) > 0 for each in others], present, names, "reference has no row")
            kernels = torch.stack([_log_kernels(z, each) for each in others], 1)
    mixtures = torch.stack([log_density(z, mixture_of(part)) for part in parts], 1)

    own = -(0.5 * ((z - rows.mean) / rows.std).square() + rows.std.log()).sum(1)
    sizes = torch.tensor([len(part) for part in parts])
    place, log_shares = torch.repeat_interleave(sizes)[:, None], (sizes.double() / len(z)).log()

    def both(log_densities: Tensor) -> tuple[float, float]:
        of_group = log_densities.gather(1, place)[:, 0]
        of_all = (log_densities + log_shares).logsumexp(1)
        return float((own - of_group).mean()), float((of_group - of_all).mean())

    (expressiveness_kernel, leakage_kernel), (lower, upper) = both(kernels), both(mixtures)
    return Information(rate, expressiveness_kernel, lower, leakage_kernel, upper)


def _laws(encoder: FairEncoder, X: Any, sensitive_features: Any) -> Sample:
    fitted = encoder.fitted_
    if not isinstance(fitted.form, GaussianForm):
        raise ValueError(
            f"information needs the densities of a Gaussian z, and this is {fitted.form.name!r}."
        )
    table = chunks_for(fitted, X, None, sensitive_features, with_groups=True, progress=encoder.progress)
    blocks = [
        (output.mean.cpu().double(), output.log_std.cpu().double().exp(), output.rows.group.cpu())
        for output in fitted.form.outputs(coded_chunks(fitted.task, table.read("encoding")))
    ]
    mean, std, group = (torch.cat(part) for part in zip(*blocks, strict=True))
    return Sample(mean, std, group, torch.zeros_like(group), torch.arange(len(group)))


def _by_group(rows: Sample, groups: Sequence[int], most: int) -> list[Sample]:
    """Each group's rows, shuffled, and all thinned alike so that about `most` are left."""
    share, rows = min(1.0, most / len(rows)), rows[torch.randperm(len(rows))]
    members = [(rows.group == group).nonzero()[:, 0] for group in groups]
    return [rows[each[: max(2, math.ceil(share * len(each)))]] for each in members]


def _require(enough: Sequence[bool], groups: Sequence[int], names: Sequence[str], problem: str) -> None:
    if short := [names[group] for group, fine in zip(groups, enough, strict=True) if not fine]:
        raise ValueError(f"{problem} of {'; '.join(short)}. Give more rows, or leave that group out of X.")


def _log_kernels(z: Tensor, rows: Sample) -> Tensor:
    """A Gaussian kernel estimate over one draw of each row, as wide as Scott's rule says.

    The covariance is that of the rows' laws and not of the draws, so that a small group's is not singular.
    """
    centred = rows.mean - rows.mean.mean(0)
    covariance = centred.T @ centred / len(rows) + rows.std.square().mean(0).diag()
    root = torch.linalg.cholesky(covariance) * len(rows) ** (-1 / (z.shape[1] + 4))
    whiten = torch.linalg.inv(root).T
    kernels = replace(rows, mean=rows.draw() @ whiten, std=torch.ones_like(rows.std))
    log_volume: Tensor = root.diagonal().log().sum()
    return log_density(z @ whiten, mixture_of(kernels)) - log_volume
