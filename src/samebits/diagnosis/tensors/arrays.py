"""A tensor's elements as NumPy holds them, also for the dtypes that it lacks."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from samebits.probe.numbers import from_bfloat16

_NUMBERS = "biufc"


class _Float8(NamedTuple):
    mantissa_bits: int
    bias: int
    special: dict[int, float]
    signed: bool = True


_FLOAT8 = {
    "float8_e4m3fn": _Float8(3, 7, {0x7F: math.nan, 0xFF: math.nan}),
    "float8_e4m3fnuz": _Float8(3, 8, {0x80: math.nan}),
    "float8_e5m2": _Float8(
        2, 15, {0x7C: math.inf, 0xFC: -math.inf} | dict.fromkeys(b"\x7d\x7e\x7f\xfd\xfe\xff", math.nan)
    ),
    "float8_e5m2fnuz": _Float8(2, 16, {0x80: math.nan}),
    "float8_e8m0fnu": _Float8(0, 127, {0: 2.0**-127, 0xFF: math.nan}, signed=False),
}
_STORED_AS = {"bfloat16": "uint16", "complex32": "uint32"} | dict.fromkeys(_FLOAT8, "uint8")


class Array(NamedTuple):
    dtype: str
    stored: NDArray[Any]
    """For a dtype that NumPy lacks, the bits."""

    def numbers(self) -> NDArray[Any]:
        if self.dtype == "bfloat16":
            return from_bfloat16(self.stored)
        if self.dtype == "complex32":
            halves = self.stored.astype("<u4").reshape(-1).view("<f2")
            return halves.astype(np.float32).view(np.complex64).reshape(self.stored.shape)
        if self.dtype in _FLOAT8:
            return np.asarray(_float8_values(self.dtype).take(self.stored))
        return self.stored

    @property
    def is_numeric(self) -> bool:
        """False for text, records, and packed or quantised values, which are only equal or not."""
        return stored_as(self.dtype) is not None

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype and self.is_numeric

    def part(self, index: Any) -> "Array":
        return Array(self.dtype, self.stored[index])


@cache
def _float8_values(dtype: str) -> NDArray[np.float32]:
    bits, bias, special, signed = _FLOAT8[dtype]

    def value(code: int) -> float:
        negative, magnitude = divmod(code, 128 if signed else 256)
        exponent, mantissa = divmod(magnitude, 1 << bits)
        return (-1.0) ** negative * math.ldexp(bool(exponent) + mantissa / 2**bits, max(exponent, 1) - bias)

    return np.array([special.get(code, value(code)) for code in range(256)], np.float32)


@cache
def stored_as(dtype: str) -> np.dtype[Any] | None:
    """What NumPy holds such numbers in. None if they are not numbers."""
    name = _STORED_AS.get(dtype, dtype)
    return np.dtype(name) if name in np.sctypeDict and np.dtype(name).kind in _NUMBERS else None


def from_bytes(data: bytes, dtype: str, shape: tuple[int, ...] | None = None) -> Array | None:
    """Flat unless the bytes fill `shape`. None if they are not numbers."""
    stored = stored_as(dtype)
    if stored is None or len(data) % stored.itemsize:
        return None
    flat = np.frombuffer(data, stored)
    return Array(dtype, flat.reshape(shape) if shape is not None and math.prod(shape) == flat.size else flat)


def widened(chunk: Array) -> NDArray[Any]:
    """NumPy would convert float16 anew in each step, and more slowly than a table does."""
    if chunk.dtype == "float16":
        return _float16_values().take(chunk.stored.view(np.uint16), mode="wrap")
    return chunk.numbers()


@cache
def _float16_values() -> NDArray[np.float32]:
    return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


def spacing(array: Array) -> NDArray[Any]:
    """The size of the last place. `np.spacing` knows only NumPy's dtypes, and fails on the largest number."""
    if array.dtype in _FLOAT8:
        bits, lowest = _FLOAT8[array.dtype].mantissa_bits, 1 - _FLOAT8[array.dtype].bias
    else:
        info = np.finfo(array.numbers().dtype)
        bits, lowest = 7 if array.dtype == "bfloat16" else info.nmant, info.minexp
    numbers = array.numbers()
    exponent = np.where(numbers == 0, lowest, np.maximum(np.frexp(numbers)[1] - 1, lowest))
    return np.asarray(np.ldexp(1.0, exponent - bits))


def bits_of(array: Array) -> NDArray[Any]:
    size = array.stored.itemsize
    return array.stored.view(f"u{size}" if size in (1, 2, 4, 8) else f"V{size}")
