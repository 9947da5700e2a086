"""The one z that each row is released as.

Two draws of a row average towards its mean, which gives the groups away. So a row's noise is a keyed hash of
its id and content: the same at every call, independent between people, and new when the row changes.

A float32 sum of mean and noise can reach only some floats, and which ones tells the row. So z is drawn in
float64 and rounded to a grid: what is released is then a function of a Gaussian sample alone.
"""

from collections.abc import Iterator
from typing import Any

import torch
from numpy.typing import NDArray
from scipy.special import ndtri
from torch import Tensor

from ..._features.task import Rows, content_of
from ..._terms.encoded import Encoded
from ..keys import NEW_GENERATOR, keyed_uniforms
from .encoder import Encoder, NoisyEncoder

GRID = 2.0**-14
_BLOCKS_A_DRAW = 4  # The generator has a cost for each call.


@torch.no_grad()
def sample_z(
    model: NoisyEncoder,
    key: bytes,
    rows: Rows,
    ids: NDArray[Any],
    generator: str = NEW_GENERATOR,
    extends_release: bool = False,
) -> Iterator[Encoded]:
    """The released z, a block of rows at a time.

    With `extends_release`, the model's noise share has draws of its own, after the encoder's. z is then a
    noisier copy of the z that the bare encoder released, and tells nothing more to whoever has that.
    """
    encoder, device = model.encoder, model.device
    size = 2048 if encoder.columns.n_inputs < 4096 else 256
    share = model.noise_share if extends_release else 0.0
    count = encoder.n_components * (2 if share else 1)
    for block, noise in _blocks(encoder, key, generator, rows, ids, size, count):
        # A matrix product rounds by its size, so every block is padded to the same one.
        padded = (block if len(block) == size else block[torch.arange(size) % len(block)]).to(device)
        with torch.autocast(device.type, enabled=False):
            mean, log_std = (part[: len(block)] for part in model.law(padded))
        if share:
            first, added = noise.chunk(2, dim=1)
            of_added = (share / (2 * log_std.cpu().double()).exp()).clamp(
                max=1.0
            )  # Its share of the variance.
            noise = (1 - of_added).sqrt() * first + of_added.sqrt() * added
        yield Encoded(_on_grid(mean, log_std, noise).to(device), mean, log_std, block.to(device))


def _blocks(
    encoder: Encoder, key: bytes, generator: str, rows: Rows, ids: NDArray[Any], size: int, count: int
) -> Iterator[tuple[Rows, Tensor]]:
    """Each block of rows with `count` standard normal numbers a row."""
    for start in range(0, len(rows), step := _BLOCKS_A_DRAW * size):
        some = rows[start : start + step]
        content = content_of(some, encoder.needs_sensitive)
        uniforms = keyed_uniforms(key, generator, content, ids[start : start + step], count)
        noise = torch.from_numpy(ndtri(uniforms))
        yield from ((some[at : at + size], noise[at : at + size]) for at in range(0, len(some), size))


def _on_grid(mean: Tensor, log_std: Tensor, noise: Tensor) -> Tensor:
    """On the CPU, since not every device has float64."""
    z = (log_std.cpu().double().exp() * noise).add_(mean.cpu())
    # Adding 0 turns -0 into 0. Past 1,024, every float32 is on the grid, so the cast stays on it.
    return z.div_(GRID).round_().mul_(GRID).add_(0.0).float()
