"""The keyed hash of whole arrays, against the library's own modes on one message at a time."""

import struct

import numpy as np
import pyarrow
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from lagopt_fair._forms import aes

KEY = bytes(range(32))
TEXTS = ["", "7", "7\0", "é" * 8, "a" * 15, "a" * 16, "a" * 17, "", "b" * 100, "end"]


def encrypted(message, mode):
    return Cipher(algorithms.AES(KEY), mode).encryptor().update(message)


def cbc_mac(text, cells):
    parts = struct.pack("<QQ", len(text), len(cells)), cells, text
    return encrypted(b"".join(part + bytes(-len(part) % 16) for part in parts), modes.CBC(bytes(16)))[-16:]


@pytest.mark.parametrize("width", [0, 2, 16, 34])
@pytest.mark.parametrize("rows", [slice(None), slice(3, 9), slice(0, 1), slice(0, 0)])
def test_a_digest_is_the_cbc_mac_of_its_own_row(width, rows):
    cells = np.random.default_rng(0).integers(256, size=(len(TEXTS), width), dtype=np.uint8)[rows]
    found = aes.digests(KEY, pyarrow.array(TEXTS, pyarrow.large_string())[rows], cells)
    expected = [cbc_mac(text.encode(), row.tobytes()) for text, row in zip(TEXTS[rows], cells, strict=True)]
    assert [each.tobytes() for each in found] == expected


def test_a_stream_encrypts_its_start_with_each_counter():
    starts = np.array([[6, 1], [2**64 - 1, 9]], np.uint64)
    for (low, high), found in zip(starts.tolist(), aes.stream(KEY, starts, 5), strict=True):
        blocks = b"".join(struct.pack("<QQ", low ^ counter, high) for counter in range(3))
        assert found.tobytes() == encrypted(blocks, modes.ECB())[:40]
