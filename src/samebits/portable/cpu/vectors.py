"""LLVM's vector instructions, which Numba has no words for. An address is an integer, and counts bytes."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

Code = Any
"""A value of LLVM's."""
WORD, INDEX = ir.IntType(64), ir.IntType(32)
FLOATS = {16: ir.HalfType(), 32: ir.FloatType(), 64: ir.DoubleType()}
REALS = {4: types.float32, 8: types.float64}
"""By the size of an item."""
WORDS = types.CPointer(types.int64)
JOB = types.void(WORDS)


def _mangled(type: Any) -> str:
    is_vector = isinstance(type, ir.VectorType)
    return f"v{type.count}{type.element.intrinsic_name}" if is_vector else str(type.intrinsic_name)


class Vectors:
    def __init__(self, builder: ir.IRBuilder, lanes: int) -> None:
        self.builder, self.lanes = builder, lanes

    def of(self, element: Any) -> Any:
        return ir.VectorType(element, self.lanes)

    def call(self, name: str, result: Any, *args: Code) -> Code:
        signature = ir.FunctionType(result, [arg.type for arg in args])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, signature, name), args)

    def math(self, name: str, *args: Code) -> Code:
        return self.call(f"llvm.{name}.{_mangled(args[0].type)}", args[0].type, *args)

    def shuffle(self, a: Code, b: Code, picks: Sequence[int]) -> Code:
        return self.builder.shuffle_vector(a, b, ir.VectorType(INDEX, len(picks))(list(picks)))

    def splat(self, scalar: Code) -> Code:
        first = self.builder.insert_element(self.of(scalar.type)(None), scalar, INDEX(0))
        return self.shuffle(first, first, [0] * self.lanes)

    def offset(self, address: Code, count: Code, step: Code) -> Code:
        return self.builder.add(address, self.builder.mul(count, step))

    def spaced(self, address: Code, step: Code) -> Code:
        """One address for each lane."""
        return self.offset(self.splat(address), self.of(WORD)(list(range(self.lanes))), self.splat(step))

    def first(self, count: Code) -> Code:
        """A mask of that many lanes. The count must fit 32 bits."""
        numbers = self.of(INDEX)(list(range(self.lanes)))
        return self.builder.icmp_signed("<", numbers, self.splat(self.builder.trunc(count, INDEX)))

    def read(self, address: Code, type: Any) -> Code:
        return self.builder.load(self.builder.inttoptr(address, type.as_pointer()), align=1)

    def write(self, address: Code, value: Code) -> None:
        self.builder.store(value, self.builder.inttoptr(address, value.type.as_pointer()), align=1)

    def load(self, address: Code, element: Any, count: Code | None = None, step: Code | None = None) -> Code:
        """All lanes or the first `count`, adjacent or `step` apart. The other lanes are zero."""
        vector = self.of(element)
        if count is None and step is None:
            return self.read(address, vector)
        name, where, mask = self._access("load", "gather", vector, address, count, step)
        return self.call(name, vector, where, INDEX(1), mask, vector(None))

    def store(self, address: Code, value: Code, count: Code | None = None, step: Code | None = None) -> None:
        if count is None and step is None:
            self.write(address, value)
        else:
            name, where, mask = self._access("store", "scatter", value.type, address, count, step)
            self.call(name, ir.VoidType(), value, where, INDEX(1), mask)

    def whole_or_part(self, count: Code, access: Callable[[Code | None], None]) -> None:
        """Emits `access` for all lanes and for some, since masks are slow without AVX-512."""
        is_whole = self.builder.icmp_signed("==", count, WORD(self.lanes))
        with self.builder.if_else(is_whole, likely=True) as (whole, part):
            with whole:
                access(None)
            with part:
                access(count)

    def _access(
        self, adjacent: str, apart: str, vector: Any, address: Code, count: Code | None, step: Code | None
    ) -> tuple[str, Code, Code]:
        mask = self.first(WORD(self.lanes) if count is None else count)
        if step is None:
            where = self.builder.inttoptr(address, vector.as_pointer())
            return f"llvm.masked.{adjacent}.{_mangled(vector)}.p0", where, mask
        where = self.builder.inttoptr(self.spaced(address, step), self.of(vector.element.as_pointer()))
        return f"llvm.masked.{apart}.{_mangled(vector)}.v{self.lanes}p0", where, mask

    def transposed(self, rows: list[Code]) -> list[Code]:
        """Of a square. Each round exchanges one bit of the row's number with that of the lane's."""
        rows, lanes, bit = list(rows), self.lanes, 1
        while bit < lanes:
            low = [lanes + lane - bit if lane & bit else lane for lane in range(lanes)]
            high = [lanes + lane if lane & bit else lane + bit for lane in range(lanes)]
            for row in (row for row in range(lanes) if not row & bit):
                a, b = rows[row], rows[row + bit]
                rows[row], rows[row + bit] = self.shuffle(a, b, low), self.shuffle(a, b, high)
            bit *= 2
        return rows

    def prefetch(self, address: Code, bytes_ahead: int) -> None:
        """Into the second-level cache."""
        ahead = self.builder.add(address, WORD(bytes_ahead))
        pointer = self.builder.inttoptr(ahead, ir.IntType(8).as_pointer())
        self.call("llvm.prefetch.p0", ir.VoidType(), pointer, INDEX(0), INDEX(2), INDEX(1))


def inlined(emit: Callable[..., Code], result: Any = types.void) -> Any:
    """Lets a kernel call `emit(builder, *args)`, with the arguments in one tuple."""

    @intrinsic
    def inline(typing_context: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Code:
            value = emit(builder, *cgutils.unpack_tuple(builder, args[0]))
            return context.get_dummy_value() if result is types.void else value

        return result(arguments), generate

    return inline


def _claim(builder: ir.IRBuilder, job: Code) -> Code:
    return builder.atomic_rmw("add", job, WORD(1), "monotonic")


def _call(builder: ir.IRBuilder, address: Code, *args: Code) -> None:
    signature = ir.FunctionType(ir.VoidType(), [arg.type for arg in args])
    builder.call(builder.inttoptr(address, signature.as_pointer()), args)


claim = inlined(_claim, types.int64)
"""The number of a piece of the job that no other thread will get."""
call = inlined(_call)
"""Calls the C function at an address."""
words_at = inlined(lambda builder, address: builder.inttoptr(address, WORD.as_pointer()), WORDS)
FLOATS_AT = {
    item: inlined(
        lambda builder, address, to=FLOATS[8 * item]: builder.inttoptr(address, to.as_pointer()),
        types.CPointer(real),
    )
    for item, real in REALS.items()
}
words_after = inlined(lambda builder, words, count: builder.gep(words, [count]), WORDS)
