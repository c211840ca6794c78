"""Digests and samples of tensors' bytes."""

import hashlib
import os
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest as digest_bytes

__all__ = [
    "ALGORITHM",
    "SAMPLED",
    "UNITS",
    "Block",
    "combine",
    "conceal",
    "digest_bytes",
    "digest_file",
    "excerpt",
    "floats",
    "sample",
    "sample_step",
]

ALGORITHM = "xxh3-64"
SAMPLED = 4
EXCERPT_VALUES = 1024
UNITS = {"float64": 2.0**-53, "float32": 2.0**-24, "float16": 2.0**-11, "bfloat16": 2.0**-8}
"""The relative error of one rounding."""
_FILE_BLOCK = 1 << 20
_FILE_BLOCKS = 64
_FLOAT_CODES = {"float16": "e", "float32": "f", "float64": "d"}
_UNSIGNED_CODES = {1: "B", 2: "H", 4: "I", 8: "Q"}


class Block(NamedTuple):
    """A tensor's elements in row-major order, in the host's memory."""

    data: memoryview
    dtype: str
    shape: tuple[int, ...]
    item_size: int
    owner: Any = None
    """Keeps `data` alive."""


def combine(digests: Iterable[int]) -> int:
    """One digest for several tensors, whatever order a set or a thread listed them in."""
    ordered = sorted(digests)
    return digest_bytes(struct.pack(f"<{len(ordered)}Q", *ordered))


def conceal(value: str) -> str:
    """Shows whether two values are equal. Slow and short, so that it does not confirm a guessed password."""
    return "digest:" + hashlib.pbkdf2_hmac("sha256", os.fsencode(value), b"samebits", 10_000, 3).hex()


def digest_file(path: Path) -> str:
    """Of a file larger than 64 MB, only the size and 64 evenly spaced megabytes count."""
    size, digests = path.stat().st_size, []
    with path.open("rb") as file:
        for offset in range(0, size, max(_FILE_BLOCK, size // _FILE_BLOCKS)):
            file.seek(offset)
            digests.append(digest_bytes(file.read(_FILE_BLOCK)))
    return conceal(f"{size}{digests}")  # A small file may be little more than a secret.


def sample(data: memoryview, item_size: int, count: int = SAMPLED) -> bytes:
    """The bytes of a few evenly spaced elements."""
    if not data or item_size not in _UNSIGNED_CODES:
        return b""
    elements = data.cast(_UNSIGNED_CODES[item_size])  # type: ignore[call-overload]
    picked: bytes = elements[:: sample_step(len(elements), count)][:count].tobytes()
    return picked


def sample_step(elements: int, count: int = SAMPLED) -> int:
    return elements // count | 1  # An odd one keeps the sample off a single column of a matrix.


def excerpt(data: memoryview, item_size: int) -> bytes:
    """A wide sample, after the first elements, which are the same ones whatever the batch size."""
    head = EXCERPT_VALUES * item_size
    if len(data) <= 2 * head:
        return bytes(data)
    return bytes(data[:head]) + sample(data, item_size, EXCERPT_VALUES)


def floats(data: bytes, dtype: str) -> list[float]:
    """The values in a sample, or none if they are not floating-point numbers."""
    if dtype == "bfloat16":  # The upper half of a float32.
        data, dtype = b"".join(b"\0\0" + data[i : i + 2] for i in range(0, len(data), 2)), "float32"
    if dtype not in _FLOAT_CODES:
        return []
    code = _FLOAT_CODES[dtype]  # A damaged sample may end within a value.
    return list(struct.unpack_from(f"<{len(data) // struct.calcsize(code)}{code}", data))
