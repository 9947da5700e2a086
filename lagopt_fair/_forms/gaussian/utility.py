"""Whether z is of any use: what each objective gains on the held-out rows over what needs no z."""

from dataclasses import replace

import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale

from lagopt import Objective, RandomStream, inspect_term

from ..._features.task import Rows
from ..._terms.encoded import Encoded, mean_rate
from ..._terms.objectives import LabelLoss, Reconstruction
from .encoder import NoisyEncoder, outputs_of

LEAST_NATS = 0.1

_LEAST_SHARE_OF_THE_LABEL = 0.01  # of its entropy: an AUC of about 0.57
_MOST_ROWS = 20_000
_SHRINKAGES = (1.0, 0.5, 0.25)


@torch.no_grad()
def is_useless(model: NoisyEncoder, objective: Objective[Encoded], held_out: Rows, seed: int) -> bool:
    """Whether no part of the objective gains from z. It is about z, and not about a poorly trained reader."""
    device = held_out.group.device
    with RandomStream(seed, device):
        outputs = outputs_of(model, held_out[torch.randperm(len(held_out), device=device)[:_MOST_ROWS]])
    terms = [info.term for info in inspect_term(objective).walk() if not info.parts]
    return not any(_gains(term, outputs) for term in terms)


def _gains(term: object, outputs: list[Encoded]) -> bool:
    if isinstance(term, LabelLoss):
        return _explained_share(term, outputs) >= _LEAST_SHARE_OF_THE_LABEL
    # No use of z can gain more than the rate, which is all that is known for an objective in other units.
    if not _mean(mean_rate, outputs) >= LEAST_NATS:
        return False
    if not isinstance(term, Reconstruction):
        return True
    of_other_rows = [replace(each, z=each.z.roll(1, 0)) for each in outputs]
    return _least_loss(term, of_other_rows) - _least_loss(term, outputs) >= LEAST_NATS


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


def _least_loss(term: Reconstruction, outputs: list[Encoded]) -> float:
    """A decoder that was trained on less noise trusts z too much, which shrinking z makes up for."""
    return min(_mean(term, [replace(each, z=kept * each.z) for each in outputs]) for kept in _SHRINKAGES)


def _mean(term: Objective[Encoded], outputs: list[Encoded]) -> float:
    return sum(float(term(each)) * len(each.z) for each in outputs) / sum(len(each.z) for each in outputs)
