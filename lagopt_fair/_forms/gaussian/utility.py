"""Whether z is of any use: what each objective gains on the held-out rows over what needs no z."""

import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale

from lagopt import Objective, RandomStream, inspect_term

from ..._features.task import Rows
from ..._terms.encoded import Encoded
from ..._terms.objectives import LabelLoss
from .encoder import NoisyEncoder, outputs_of

LEAST_NATS = 0.1

_LEAST_SHARE_OF_THE_LABEL = 0.01  # of its entropy: an AUC of about 0.57
_MOST_ROWS = 20_000


@torch.no_grad()
def is_useless(model: NoisyEncoder, objective: Objective[Encoded], held_out: Rows, seed: int) -> bool:
    """Whether no part of the objective gains from z. It is about z, and not about a poorly trained reader."""
    if model.noise_share == 1:
        return True  # On few rows, even pure noise can seem to gain.
    device = held_out.group.device
    with RandomStream(seed, device):
        outputs = outputs_of(model, held_out[torch.randperm(len(held_out), device=device)[:_MOST_ROWS]])
    terms = [info.term for info in inspect_term(objective).walk() if not info.parts]
    return not any(_gains(term, outputs) for term in terms)


def _gains(term: object, outputs: list[Encoded]) -> bool:
    if isinstance(term, LabelLoss):
        return _explained_share(term, outputs) >= _LEAST_SHARE_OF_THE_LABEL
    # That is what reconstruction can gain, and the most that any other objective can.
    return _expressiveness(outputs) >= LEAST_NATS


def _explained_share(term: LabelLoss, outputs: list[Encoded]) -> float:
    """1 - loss / H(y), by the objective's classifier or by a new one: added noise miscalibrates the first."""
    z = torch.cat([each.z for each in outputs]).cpu().double()
    label = torch.cat([each.labels("label") for each in outputs]).cpu()
    counts = label.unique(return_counts=True)[1]
    if len(counts) < 2 or not z.isfinite().all():
        return 0.0
    inputs = scale(z.numpy())
    guessed = LogisticRegression(max_iter=1_000).fit(inputs, label.numpy()).predict_proba(inputs)
    # Akaike's correction, since it is scored on the rows that it learned from.
    refitted = float(log_loss(label.numpy(), guessed)) + z.shape[1] * (len(counts) - 1) / len(label)
    return 1 - min(refitted, _mean(term, outputs)) / float(torch.special.entr(counts / len(label)).sum())


def _expressiveness(outputs: list[Encoded]) -> float:
    """I(x; z | u) if z were Gaussian within each group, which it nearly is when it tells little."""
    means = torch.cat([each.mean for each in outputs]).cpu().double()
    noise = torch.cat([each.log_std for each in outputs]).cpu().double().mul(2).exp().mean(0).sqrt()
    group = torch.cat([each.rows.group for each in outputs]).cpu()
    for each in group.unique():
        means[group == each] -= means[group == each].mean(0)
    signal = means / noise
    return float(torch.logdet(torch.eye(len(noise)) + signal.T @ signal / len(signal))) / 2


def _mean(term: Objective[Encoded], outputs: list[Encoded]) -> float:
    return sum(float(term(each)) * len(each.z) for each in outputs) / sum(len(each.z) for each in outputs)
