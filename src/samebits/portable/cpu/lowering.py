"""Emits a formula as loops over a block of rows, with one vector instruction for each of its operations.

The lanes of a vector lie along a row, or across rows. Either way a `total` has LANES partial sums: the lanes
of one vector, or one vector each.
"""

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from samebits.portable.arithmetic import LANES
from samebits.portable.arithmetic.values import BOOL, REDUCTIONS, Type, Value, in_order
from samebits.portable.cpu.vectors import FLOATS, INDEX, WORD, Code, Vectors
from samebits.portable.primitives.program import Program

_ON_FLOATS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg"}
_ON_INTEGERS = {"add": "add", "sub": "sub", "mul": "mul", "and": "and_", "or": "or_", "xor": "xor"}
_ON_INTEGERS |= {"shl": "shl", "shr": "lshr"}
_INTRINSICS = {"fma": "fma", "sqrt": "sqrt", "abs": "fabs", "floor": "floor"}
Known = dict[Value, Code]


def _element(type: Type) -> Any:
    return FLOATS[type.bits] if type.kind == "float" else ir.IntType(type.bits)


class Lowering(Vectors):
    def __init__(self, program: Program, builder: ir.IRBuilder) -> None:
        super().__init__(builder, LANES)
        self._program = program

    def block(self, addresses: Code, row_steps: Code, element_steps: Code, rows: Code, length: Code) -> None:
        builder, program = self.builder, self._program
        starts, self._row_steps, self._element_steps = (
            [builder.load(builder.gep(words, [WORD(n)])) for n in range(len(program.ports))]
            for words in (addresses, row_steps, element_steps)
        )
        self._length = length

        def visit(row: Code, count: Code | None) -> None:
            self._rows = [self.offset(a, row, step) for a, step in zip(starts, self._row_steps, strict=True)]
            self._row_count = count
            self._row()

        self._loop(rows, program.across, visit)

    def _loop(self, count: Code, in_vectors: bool, visit: Callable[[Code, Code | None], None]) -> None:
        """`visit` gets an index, and for a last vector that is not whole its number of lanes."""
        builder = self.builder
        whole = builder.and_(count, WORD(-LANES)) if in_vectors else count
        with cgutils.for_range_slice(builder, WORD(0), whole, WORD(LANES if in_vectors else 1)) as (index, _):
            visit(index, None)
        if in_vectors:
            with builder.if_then(builder.icmp_signed("<", whole, count)):
                visit(whole, builder.sub(count, whole))

    def _row(self) -> None:
        known: Known = {}
        for reductions, due in self._program.passes():
            known |= self._reduce(reductions, known) if reductions else {}
            known = self._evaluate(due, known, self._rows, self._row_count)

        def store(outputs: dict[int, Value], addresses: list[Code], count: Code | None) -> None:
            found = self._evaluate(outputs.values(), known, addresses, count)
            for port, result in outputs.items():
                self._store(port, addresses[port], found[result], count)

        if outputs := self._program.outputs(per_element=True):
            self._each_element(lambda index, addresses, count: store(outputs, addresses, count))
        store(self._program.outputs(per_element=False), self._rows, self._row_count)

    def _each_element(self, body: Callable[[Code, list[Code], Code | None], None]) -> None:
        def visit(index: Code, count: Code | None) -> None:
            steps = zip(self._rows, self._element_steps, strict=True)
            body(index, [self.offset(row, index, step) for row, step in steps], count or self._row_count)

        self._loop(self._length, not self._program.across, visit)

    def _reduce(self, reductions: list[Value], known: Known) -> Known:
        builder, across = self.builder, self._program.across
        partial_sums = {}
        for value in reductions:
            start = self._constant(REDUCTIONS[value.op], value.type)
            partial_sums[value] = cgutils.alloca_once(builder, start.type, LANES if across else None)
            for lane in range(LANES if across else 1):
                builder.store(start, builder.gep(partial_sums[value], [WORD(lane)]))

        def take(index: Code, addresses: list[Code], count: Code | None) -> None:
            found = self._evaluate([value.args[0] for value in reductions], known, addresses, count)
            for value, slots in partial_sums.items():
                slot = builder.gep(slots, [builder.urem(index, WORD(LANES))]) if across else slots
                before = builder.load(slot)
                after = self._combine(value.op, before, found[value.args[0]])
                is_whole = across or count is None
                builder.store(after if is_whole else builder.select(self.first(count), after, before), slot)

        self._each_element(take)
        return {value: self._fold(value.op, slots) for value, slots in partial_sums.items()}

    def _combine(self, op: str, a: Code, b: Code) -> Code:
        builder = self.builder
        return builder.fadd(a, b) if op == "total" else builder.select(builder.fcmp_ordered(">", b, a), b, a)

    def _fold(self, op: str, slots: Code) -> Code:
        builder = self.builder
        if self._program.across:
            parts = [builder.load(builder.gep(slots, [WORD(lane)])) for lane in range(LANES)]
            while half := len(parts) // 2:
                parts = [self._combine(op, a, b) for a, b in zip(parts[:half], parts[half:], strict=True)]
            return parts[0]
        vector = builder.load(slots)
        while half := vector.type.count // 2:
            low, high = (self.shuffle(vector, vector, range(start, start + half)) for start in (0, half))
            vector = self._combine(op, low, high)
        return self.splat(builder.extract_element(vector, INDEX(0)))

    def _evaluate(
        self, wanted: Iterable[Value], known: Known, addresses: list[Code], count: Code | None
    ) -> Known:
        found = dict(known)
        for value in in_order(wanted, known):
            if value.op == "input":
                port = int(value.literal)
                found[value] = self._load(port, addresses[port], _element(value.type), count)
            else:
                found[value] = self._operation(value, [found[arg] for arg in value.args])
        return found

    def _operation(self, value: Value, args: list[Code]) -> Code:
        builder, op = self.builder, value.op
        if op == "constant":
            return self._constant(value.literal, value.type)
        if op in ("cast", "bitcast"):
            name = _conversion(value.args[0].type, value.type) if op == "cast" else op
            return getattr(builder, name)(args[0], self.of(_element(value.type)))
        if op == "where":
            return builder.select(*args)
        if op in _INTRINSICS:
            return self.math(_INTRINSICS[op], *args)
        on_floats = value.args[0].type.kind == "float"
        if op in (table := _ON_FLOATS if on_floats else _ON_INTEGERS):
            return getattr(builder, table[op])(*args)
        if on_floats:
            return (builder.fcmp_unordered if op == "!=" else builder.fcmp_ordered)(op, *args)
        return builder.icmp_signed(op, *args)

    def _constant(self, number: float, type: Type) -> Code:
        literal = float(number) if type.kind == "float" else int(number) % (1 << type.bits)
        return self.of(_element(type))([literal] * LANES)

    def _step(self, port: int) -> Code | None:
        """Between lanes, unless they are adjacent."""
        steps = self._row_steps if self._program.across else self._element_steps
        return None if self._program.ports[port].spacing == "adjacent" else steps[port]

    def _load(self, n: int, address: Code, element: Any, count: Code | None) -> Code:
        port = self._program.ports[n]
        if port.storage == "number":
            return self.splat(self.builder.bitcast(address, element))
        if port.storage == "index":
            is_same = port.spacing == "same"
            return self.splat(address) if is_same else self.spaced(address, self._step(n) or WORD(1))
        if port.spacing == "same":
            return self.splat(self.read(address, element))
        if port.spacing == "adjacent" and port.per_element and self._program.across:
            self.prefetch(address, 128)  # For a later block of rows.
        return self.load(address, element, count, self._step(n))

    def _store(self, n: int, address: Code, vector: Code, count: Code | None) -> None:
        if self._program.ports[n].spacing == "same":
            self.write(address, self.builder.extract_element(vector, INDEX(0)))
        else:
            self.store(address, vector, count, self._step(n))


def _conversion(source: Type, target: Type) -> str:
    widens = target.bits > source.bits
    if source.kind == "float":
        return "fpext" if widens else "fptrunc"
    if target.kind == "float":
        return "uitofp" if source == BOOL else "sitofp"
    return "trunc" if not widens else "zext" if source == BOOL else "sext"
