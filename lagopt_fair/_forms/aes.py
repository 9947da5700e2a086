"""A keyed hash of every row of an array at once, from AES-256.

A row's message is one block with the lengths of its cells and its text, then the cells, then the text, each
padded with zeros to whole blocks. No message is then the start of another, and for such messages CBC-MAC is
a pseudorandom function (Petrank and Rackoff, 2000):

    state = AES(key, state XOR block)

Each step of that chain is one call of the cipher, for all rows. A block is two 64-bit words here.
"""

import hmac

import numpy as np
import pyarrow
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

Blocks = NDArray[np.uint64]

_BLOCK = 16
# Entry n keeps the first n bytes of a block.
_FIRST_BYTES = (255 * np.tri(_BLOCK + 1, _BLOCK, -1, dtype=np.uint8)).view("<u8")


def subkey(key: bytes, purpose: str) -> bytes:
    return hmac.digest(key, purpose.encode(), "sha256")


def digests(key: bytes, texts: pyarrow.LargeStringArray, cells: NDArray[np.uint8] | None = None) -> Blocks:
    """One block for each text and its row of `cells`."""
    cells = np.zeros((len(texts), 0), np.uint8) if cells is None else cells
    _, offsets, characters = texts.buffers()
    edges = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
    lengths, width = np.diff(edges), cells.shape[1]
    state = np.full((len(texts), 2), width, "<u8")
    state[:, 0] = lengths
    state = encrypted(key, state)

    padded = np.zeros((len(texts), -(-width // _BLOCK) * _BLOCK), np.uint8)
    padded[:, :width] = cells
    for block in padded.view("V16").T:
        state = encrypted(key, state ^ _words(block))

    joined = memoryview(characters)[edges[0] : edges[-1]].tobytes() + bytes(_BLOCK)
    block_at = np.ndarray(len(joined) - _BLOCK + 1, "V16", joined, strides=(1,))
    rows, done = np.flatnonzero(lengths), 0
    while len(rows):
        left = lengths[rows] - done
        block = _words(block_at[edges[rows] - edges[0] + done]) & _FIRST_BYTES.take(left, 0, mode="clip")
        state.view("V16")[rows] = encrypted(key, state.take(rows, 0) ^ block).view("V16")
        rows, done = rows[left > _BLOCK], done + _BLOCK
    return state


def stream(key: bytes, starts: Blocks, words: int) -> NDArray[np.uint64]:
    """For each block, so many words in counter mode. Use another key than that of the digests."""
    blocks = np.repeat(starts, count := -(-words // 2), axis=0).reshape(len(starts), count, 2)
    blocks[:, :, 0] ^= np.arange(count, dtype=np.uint64)
    return encrypted(key, blocks).reshape(len(starts), 2 * count)[:, :words]


def encrypted(key: bytes, blocks: Blocks) -> Blocks:
    """Each block by itself."""
    plain = np.ascontiguousarray(blocks, "<u8").reshape(-1).view(np.uint8)
    result = np.empty(len(plain) + _BLOCK, np.uint8)  # The library asks for a block to spare.
    Cipher(algorithms.AES(key), modes.ECB()).encryptor().update_into(plain.data, result.data)
    return result[:-_BLOCK].view("<u8").reshape(-1, 2)


def _words(blocks: NDArray[np.void]) -> Blocks:
    return np.ascontiguousarray(blocks).view("<u8").reshape(-1, 2)
