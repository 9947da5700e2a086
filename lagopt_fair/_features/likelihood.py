"""Coded columns on their way into the encoder, and their likelihood under the decoder."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._networks import marked
from .reals import MISSING, STEPS_A_DEVIATION
from .schema import Schema
from .task import Rows

_FAR = 30.0
_LOG_SHARPNESS_RANGE = (-4.0, 5.0)
_UNIT_GAUSSIAN = math.log(2 * math.pi) / 2
_MOST_REALS_NORM = 4.0


class Beliefs(NamedTuple):
    """A decoder's law of each row, in figures that can be averaged over a mixture.

    Attributes:
        flags: The chance of each.
        categories: The chance of each slot.
        bins: For each slot, the chance of that bin or a lower one. A number's first slot means nothing.
        reals: The standardised means.
    """

    flags: Tensor
    categories: Tensor
    bins: Tensor
    reals: Tensor


class Columns(nn.Module):
    """Lookup tables of a schema. Only a batch is ever spread out into dense vectors, never the table."""

    category_start: Tensor
    category_of_slot: Tensor
    bin_start: Tensor
    scores: Tensor
    lower: Tensor
    upper: Tensor

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.n_flags = schema.n_flags
        self.n_numbers = len(schema.bin_shares)
        self.n_reals, self.category_sizes = schema.n_reals, list(schema.category_sizes)
        # Adam moves all weights at once, so hundreds of dense inputs at full size would swing every unit.
        self.real_gain = min(1.0, _MOST_REALS_NORM / max(1, self.n_reals) ** 0.5)
        sizes = torch.tensor(schema.category_sizes, dtype=torch.long)
        # Each number has a first slot for "missing", which is bin -1.
        slots = torch.tensor([len(shares) + 1 for shares in schema.bin_shares], dtype=torch.long)
        self.n_category_slots, self.n_bin_slots = int(sizes.sum()), int(slots.sum())
        shares = [torch.tensor([0.0, 0.0, *each], dtype=torch.float32) for each in schema.bin_shares]
        edges = [each.double().cumsum(0) for each in shares]
        below = torch.cat([torch.zeros(0), *(each[:-1] for each in edges)])
        up_to = torch.cat([torch.zeros(0), *(each[1:] for each in edges)])
        missing = up_to == 0
        last = torch.zeros_like(missing).index_fill_(0, slots.cumsum(0) - 1, True)
        tables = {
            "category_start": sizes.cumsum(0) - sizes,
            "category_of_slot": torch.arange(len(sizes)).repeat_interleave(sizes),
            "bin_start": slots.cumsum(0) - slots + 1,
            "scores": torch.special.ndtri((below + up_to) / 2).masked_fill(missing, 0.0).float(),
            "lower": below.logit().clamp(min=-_FAR).float(),
            "upper": up_to.logit().masked_fill(missing | last, _FAR).float(),
        }
        # Checkpoints hold the buffers by position, so adding one would change their format.
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    @property
    def n_inputs(self) -> int:
        return self.n_flags + self.n_category_slots + self.n_bin_slots + self.n_numbers + self.n_reals

    @property
    def n_parameters(self) -> int:
        """How many numbers a row the decoder must give."""
        return self.n_flags + self.n_category_slots + 2 * self.n_numbers + self.n_reals

    @property
    def number_of_slot(self) -> Tensor:
        slots = torch.arange(self.n_bin_slots, device=self.bin_start.device)
        return torch.bucketize(slots + 1, self.bin_start, right=True) - 1

    def inputs(self, rows: Rows) -> list[Tensor]:
        """Flags as they are, categories one-hot, numbers by bin and as a normal score, and then reals."""
        parts = [rows.flags.float()]
        if self.n_category_slots:
            parts.append(marked(rows.categories + self.category_start, self.n_category_slots))
        if self.n_numbers:
            slots = rows.bins + self.bin_start
            parts += [marked(slots, self.n_bin_slots), self.scores[slots]]
        if self.n_reals:
            parts.append(self.real_gain * standardised(rows))
        return parts

    def times(self, rows: Rows, weight: Tensor) -> Tensor:
        """`inputs` times a matrix, by looking up its rows: no one-hot vector is made."""
        bins = rows.bins + self.bin_start
        slots = torch.cat([rows.categories + self.category_start, bins + self.n_category_slots], dim=1)
        of_flags, of_slots, of_scores, of_reals = weight.split(
            [self.n_flags, self.n_category_slots + self.n_bin_slots, self.n_numbers, self.n_reals]
        )
        product = torch.addmm(rows.flags.float() @ of_flags, self.scores[bins], of_scores)
        if self.n_reals:
            product.addmm_(self.real_gain * standardised(rows), of_reals)
        return product + functional.embedding_bag(slots, of_slots, mode="sum") if slots.shape[1] else product

    def losses(self, parameters: Tensor, rows: Rows) -> Tensor:
        """Each column's mean negative log-likelihood: flags, then categories, then numbers, then each real.

        The laws are Bernoulli, categorical, ordered logistic, and Gaussian with the real's own variance.
        """
        flags, categories, numbers, reals = self._split(parameters)
        parts = [functional.binary_cross_entropy_with_logits(flags, rows.flags.float(), reduction="none")]
        if self.n_category_slots:
            parts.append(-self._of_categories(categories, rows.categories))
        if self.n_numbers:
            parts.append(-self._of_numbers(numbers, rows.bins))
        if self.n_reals:
            parts.append(
                ((reals - standardised(rows)).square() / 2 + _UNIT_GAUSSIAN) * (rows.reals != MISSING)
            )
        return torch.cat([part.mean(0) for part in parts])

    def expectations(self, parameters: Tensor) -> Tensor:
        """The parts of `Beliefs`, side by side."""
        flags, logits, numbers, reals = self._split(parameters)
        categories = [part.softmax(1) for part in logits.split(self.category_sizes, dim=1)]
        centre = numbers[:, self.number_of_slot]
        sharpness = numbers[:, self.n_numbers + self.number_of_slot].clamp(*_LOG_SHARPNESS_RANGE).exp()
        bins = ((self.upper - centre) * sharpness).sigmoid()
        return torch.cat([flags.sigmoid(), *categories, bins, reals], dim=1)

    def beliefs(self, expectations: Tensor) -> Beliefs:
        sizes = [self.n_flags, self.n_category_slots, self.n_bin_slots, self.n_reals]
        return Beliefs(*expectations.split(sizes, dim=1))

    def _split(self, parameters: Tensor) -> tuple[Tensor, ...]:
        sizes = [self.n_flags, self.n_category_slots, 2 * self.n_numbers, self.n_reals]
        return tuple(parameters.split(sizes, dim=1))

    def _of_categories(self, logits: Tensor, codes: Tensor) -> Tensor:
        """All columns' softmaxes at once. Bounded logits need no shift before the exponential."""
        logits = logits.clamp(-2 * _FAR, 2 * _FAR)
        sums = logits.new_zeros(codes.shape).scatter_add(
            1, self.category_of_slot.expand_as(logits), logits.exp()
        )
        return logits.gather(1, codes + self.category_start) - sums.log()

    def _of_numbers(self, parameters: Tensor, bins: Tensor) -> Tensor:
        """The mass that a logistic law puts between the bin's edges, on the scale of logit(rank).

        A mass and not a density: ties and a heap at zero cost what they should, and yield no endless nats.
        """
        centre, log_sharpness = parameters.chunk(2, dim=1)
        sharpness = log_sharpness.clamp(*_LOG_SHARPNESS_RANGE).exp()
        slots = bins + self.bin_start
        lower, upper = self.lower[slots], self.upper[slots]
        log_mass = (
            functional.logsigmoid((upper - centre) * sharpness)
            + functional.logsigmoid((centre - lower) * sharpness)
            + (-torch.expm1((lower - upper) * sharpness)).log()
        )
        return log_mass * (bins >= 0)


def standardised(rows: Rows) -> Tensor:
    """The reals in deviations from their means, with 0 for a missing one."""
    assert rows.reals is not None
    return rows.reals.masked_fill(rows.reals == MISSING, 0).float() / STEPS_A_DEVIATION


def entropies(rows: Rows) -> Tensor:
    """Of each column, in the order of `Columns.losses`."""
    columns = [column for part in (rows.flags, rows.categories, rows.bins) for column in part.T]
    counts = (column.unique(return_counts=True)[1] for column in columns)
    of_codes = [torch.special.entr(each.float() / len(rows)).sum() for each in counts]
    of_real = torch.tensor(_UNIT_GAUSSIAN + 0.5, dtype=torch.float32, device=rows.flags.device)
    return torch.stack(of_codes + [of_real] * rows.task.schema.n_reals)
