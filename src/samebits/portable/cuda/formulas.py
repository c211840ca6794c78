"""Compiles a formula's kernel, and chooses its tiles."""

import linecache
import math
import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import triton
import triton.language as tl
import xxhash

from samebits.frameworks.torch.launching import launcher
from samebits.portable.arithmetic import LANES
from samebits.portable.cuda import EXACTLY
from samebits.portable.cuda.lowering import NAME, Lowering
from samebits.portable.primitives.program import Loop, Program, stored_as

_TILE = 512
_WIDTHS = 8, 64, _TILE
"""Few, because each is compiled apart."""


@cache
def _kernel(program: Program, depth: int) -> Any:
    lowering = Lowering(program, depth)
    source = lowering.source()
    file = f"<portable formula {xxhash.xxh3_64_hexdigest(source.encode())}>"
    # Triton reads the text.
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    names: dict[str, Any] = {"tl": tl, "__name__": __name__}
    exec(compile(source, file, "exec"), names)
    return triton.jit(names[NAME], do_not_specialize=lowering.arguments())


def prepare(program: Program, loops: Sequence[Loop]) -> Callable[..., None]:
    sizes, ports = [loop.size for loop in loops], program.ports
    if program.has_reductions():
        rows, width, tiles = 32 if program.across else 8, LANES, 1
    else:
        width = max(w for w in _WIDTHS if w == _WIDTHS[0] or -sizes[-1] % w <= sizes[-1] // 2)
        rows, tiles = _TILE // width, triton.cdiv(sizes[-1], width)
    grid = (math.prod(sizes[:-2]) * triton.cdiv(sizes[-2], rows) * tiles,)
    units = [1 if port.storage == "index" else stored_as(port.storage).bits // 8 for port in ports]
    steps = [step // unit for loop in loops for step, unit in zip(loop.steps, units, strict=True)]
    launch = launcher(_kernel(program, len(loops)), grid, *sizes, *steps, rows, width, **EXACTLY)
    pack, unpack = program.packer(), struct.Struct(f"{len(ports)}q").unpack
    return lambda *addresses: launch(*unpack(pack(*addresses)))
