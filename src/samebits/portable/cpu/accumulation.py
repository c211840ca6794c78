"""Adds rows into rows by index. Threads share out what is independent, and each keeps the entries' order."""

import struct
from functools import cache
from typing import Any

from torch import Tensor

from samebits.portable.cpu import threads
from samebits.portable.cpu.compiling import compiled
from samebits.portable.cpu.threads import HEADER_WORDS, Kernel
from samebits.portable.cpu.vectors import (
    FLOATS_AT,
    JOB,
    REALS,
    Vectors,
    claim,
    inlined,
    words_after,
    words_at,
)

_PARALLEL_TERMS = 30_000
_LEAST_STRIP = 64
_pack = struct.Struct("12q").pack
_floats_at: Any = None  # Bound for each dtype.
_fma: Any = None
_ITEM = 0


def _accumulate(job: Any) -> None:
    """A task is a strip of the columns of one plane, which goes through all entries."""
    words = words_after((job, HEADER_WORDS))
    targets, sources, lists, origins_at, weights_at = words[0], words[1], words[2], words[3], words[4]
    outer, target_rows, source_rows, inner = words[5], words[6], words[7], words[8]
    entries, list_step, strip = words[9], words[10], words[11]
    origins, weights = words_at((origins_at,)), _floats_at((weights_at,))
    strips, pieces = (inner + strip - 1) // strip, job[1]
    piece = claim((job,))
    while piece < pieces:
        for task in range(piece * outer * strips // pieces, (piece + 1) * outer * strips // pieces):
            plane, first = task // strips, task % strips * strip
            count, places = min(strip, inner - first), words_at((lists + 8 * plane * list_step,))
            target = targets + (plane * target_rows * inner + first) * _ITEM
            source = sources + (plane * source_rows * inner + first) * _ITEM
            for entry in range(entries):
                to = _floats_at((target + places[entry] * inner * _ITEM,))
                terms = _floats_at((source + (origins[entry] if origins_at else entry) * inner * _ITEM,))
                if weights_at:
                    weight = weights[entry]
                    for index in range(count):
                        to[index] = _fma((weight, terms[index], to[index]))
                else:
                    for index in range(count):
                        to[index] += terms[index]
        piece = claim((job,))


@cache
def _kernel(item: int) -> Kernel:
    fma = inlined(lambda builder, *args: Vectors(builder, 1).math("fma", *args), REALS[item])
    return Kernel(compiled(_accumulate, JOB, str(item), _floats_at=FLOATS_AT[item], _fma=fma, _ITEM=item))


def accumulate(
    target: Tensor, source: Tensor, places: Tensor, origins: Tensor | None, weights: Tensor | None
) -> None:
    (outer, rows, inner), (lists, entries) = target.shape, places.shape
    addresses = (
        0 if tensor is None else tensor.data_ptr() for tensor in (target, source, places, origins, weights)
    )
    strip = max(_LEAST_STRIP, -(-inner // -(-threads.available() // outer)))
    job = _pack(*addresses, outer, rows, source.shape[1], inner, entries, entries if lists > 1 else 0, strip)
    _kernel(target.itemsize).run(job, outer * entries * (1 + inner // 8) >= _PARALLEL_TERMS)
