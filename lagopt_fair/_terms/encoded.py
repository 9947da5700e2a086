"""What the terms see of an encoder."""

from dataclasses import dataclass

from torch import Tensor

from .._evidence.mixtures import kl_from_prior
from .._features.task import Rows, Task, no_label


@dataclass(frozen=True, kw_only=True)
class GuessedRows(Rows):
    """Training rows with cross-fitted guesses of the label: `guess` is rows by the classes' probabilities."""

    guess: Tensor


@dataclass(frozen=True)
class Encoded:
    """One batch after the encoder: the argument of every fairness term.

    Attributes:
        z: A sample for each row, from the Gaussian of `mean` and `log_std`.
    """

    z: Tensor
    mean: Tensor
    log_std: Tensor
    rows: Rows

    @property
    def task(self) -> Task:
        return self.rows.task

    def labels(self, needed_by: str) -> Tensor:
        """`rows.label`, or an error for the user that names the term that needs it."""
        if self.rows.label is None:
            raise no_label(needed_by)
        return self.rows.label


def label_targets(output: Encoded, needed_by: str) -> Tensor:
    """What a cross-entropy is taken against: the guesses where rows have them, and else the labels."""
    return output.rows.guess if isinstance(output.rows, GuessedRows) else output.labels(needed_by)


def mean_rate(output: Encoded) -> Tensor:
    return kl_from_prior(output.mean, output.log_std).mean()
