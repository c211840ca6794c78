"""Runs a formula over nested loops: the last two are compiled with it, and the others walked here."""

import math
import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numba.core import types

from samebits.portable.arithmetic import LANES
from samebits.portable.arithmetic.values import in_order
from samebits.portable.cpu.compiling import compiled
from samebits.portable.cpu.lowering import Lowering
from samebits.portable.cpu.threads import HEADER_WORDS, Kernel
from samebits.portable.cpu.vectors import JOB, WORDS, call, claim, inlined, words_after, words_at
from samebits.portable.primitives.program import Loop, Program

_BLOCK = types.void(WORDS, WORDS, WORDS, types.int64, types.int64)
_TASK_ELEMENTS = 4096
_PARALLEL_WORK = 400_000
"""Elements times operations. Less is over before another thread has woken."""
_lowered: Any = None  # Bound for each formula.


def _block(addresses: Any, row_steps: Any, element_steps: Any, rows: int, length: int) -> None:
    _lowered((addresses, row_steps, element_steps, rows, length))


def _walk(job: Any) -> None:
    """Each thread takes one stretch of the tasks, so that it finds its part of a tensor in its own cache."""
    threads, fields = job[1], words_after((job, HEADER_WORDS))
    block, ports, depth, tasks = fields[0], fields[1], fields[2], fields[3]
    sizes = words_after((fields, 4))
    blocks = words_after((sizes, depth))
    steps = words_after((blocks, depth))
    starts = words_after((steps, depth * ports))
    row_steps = words_after((steps, (depth - 2) * ports))
    element_steps = words_after((row_steps, ports))
    scratch = np.empty(ports + depth, np.int64)  # A task's addresses, and its extent in each loop.
    addresses = words_at((scratch.ctypes.data,))
    piece = claim((job,))
    while piece < threads:
        for task in range(piece * tasks // threads, (piece + 1) * tasks // threads):
            for port in range(ports):
                scratch[port] = starts[port]
            rest = task
            for loop in range(depth - 1, -1, -1):
                rest, position = divmod(rest, max(sizes[loop] - 1, 0) // blocks[loop] + 1)
                position *= blocks[loop]
                scratch[ports + loop] = min(blocks[loop], sizes[loop] - position)
                for port in range(ports):
                    scratch[port] += position * steps[loop * ports + port]
            call((block, addresses, row_steps, element_steps, scratch[-2], scratch[-1]))
        piece = claim((job,))


@cache
def _walker() -> Kernel:
    return Kernel(compiled(_walk, JOB))


@cache
def _compiled(program: Program) -> tuple[int, int, bool]:
    """Its address, its number of operations, and whether it needs whole rows."""
    lowered = inlined(lambda builder, *args: Lowering(program, builder).block(*args))
    address = compiled(_block, _BLOCK, program.text(), _lowered=lowered)
    return address, len(in_order(program.results)), program.has_reductions()


def prepare(program: Program, loops: Sequence[Loop]) -> Callable[..., None]:
    """Returns a function of each port's address. Of the two or more loops, only the last may be empty."""
    address, operations, needs_whole_rows = _compiled(program)
    sizes = [loop.size for loop in loops]
    length = sizes[-1] if needs_whole_rows else min(sizes[-1], _TASK_ELEMENTS)
    unit = LANES if program.across else 1
    rows = max(1, _TASK_ELEMENTS // (max(length, 1) * unit)) * unit
    blocks = [*[1] * (len(loops) - 2), rows, max(length, 1)]
    tasks = math.prod(max(size - 1, 0) // block + 1 for size, block in zip(sizes, blocks, strict=True))
    steps = [step for loop in loops for step in loop.steps]
    words = [address, len(program.ports), len(loops), tasks, *sizes, *blocks, *steps]
    layout = struct.pack(f"{len(words)}q", *words)
    pack = program.packer()
    in_parallel = tasks > 1 and math.prod(sizes) * (operations + 4) >= _PARALLEL_WORK
    run = _walker().run
    return lambda *addresses: run(layout + pack(*addresses), in_parallel)
