"""Writes a formula as a Triton kernel, with one line for each of its operations.

A program takes ROWS rows. Without reductions it takes WIDTH elements of each. With them it walks along the
rows with WIDTH equal to LANES, so that the columns of its tile are the partial sums.
"""

import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from samebits.portable.arithmetic import LANES
from samebits.portable.arithmetic.values import F32, REDUCTIONS, Type, Value, in_order
from samebits.portable.primitives.program import Program, stored_as

NAME = "formula"
_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^", "shl": "<<"}
_CALLS = {"fma": "tl.fma", "sqrt": "tl.sqrt", "abs": "tl.abs", "floor": "tl.floor", "where": "tl.where"}
_CALLS_ON_FLOAT32 = {"div": "tl.div_rn", "sqrt": "tl.sqrt_rn"}  # The plain ones are approximate.
_COMBINE = {"total": "{0} + {1}", "largest": "tl.where({1} > {0}, {1}, {0})"}
_PACKED = {32: ("f", "i"), 64: ("d", "q")}
Known = dict[Value, str]


def _dtype(type: Type) -> str:
    return f"tl.{type.kind}{type.bits}"


def _constant(number: float, type: Type, shape: str = "1, 1") -> str:
    """Floats by their bits, since Triton takes a literal for a float32."""
    if type.kind == "float":
        real, whole = _PACKED[type.bits]
        (bits,) = struct.unpack(whole, struct.pack(real, number))
        return f"{_constant(bits, Type('int', type.bits), shape)}.to({_dtype(type)}, bitcast=True)"
    half = 1 << type.bits - 1
    signed = int(number) & 1 if type.bits == 1 else (int(number) + half) % (2 * half) - half
    return f"tl.full(({shape}), {signed}, {_dtype(type)})"


def _operation(value: Value, args: list[str]) -> str:
    op, dtype, bits = value.op, _dtype(value.type), value.type.bits
    if op == "constant":
        return _constant(value.literal, value.type)
    if op in ("cast", "bitcast"):
        return f"{args[0]}.to({dtype}, bitcast={op == 'bitcast'})"
    if op == "neg":  # Triton subtracts from zero, which loses the sign of a zero.
        sign = _constant(1 << bits - 1, Type("int", bits))
        return f"({args[0]}.to(tl.int{bits}, bitcast=True) ^ {sign}).to({dtype}, bitcast=True)"
    if op == "shr":
        word, shift = (f"{arg}.to(tl.uint{bits}, bitcast=True)" for arg in args)
        return f"({word} >> {shift}).to({dtype}, bitcast=True)"
    if call := (value.type == F32 and _CALLS_ON_FLOAT32.get(op)) or _CALLS.get(op):
        return f"{call}({', '.join(args)})"
    return f"{args[0]} {_INFIX.get(op, op)} {args[1]}"


class Lowering:
    """The arguments are each port's address, each loop's size, and each loop's step for each port."""

    def __init__(self, program: Program, depth: int) -> None:
        self._program, self._depth = program, depth
        self._ports = range(len(program.ports))
        self._lines: list[str] = []
        self._indent = 1

    def arguments(self) -> list[str]:
        loops = range(self._depth)
        steps = [f"step{loop}_{port}" for loop in loops for port in self._ports]
        return [*(f"start{port}" for port in self._ports), *(f"size{loop}" for loop in loops), *steps]

    def source(self) -> str:
        self._locate()
        known: Known = {}
        for reductions, due in self._program.passes():
            known |= self._reduce(reductions, known) if reductions else {}
            known = self._evaluate(due, known)
        if outputs := self._program.outputs(per_element=True):
            with self._each_tile():
                self._store(outputs, known)
        self._store(self._program.outputs(per_element=False), known)
        arguments = [f"{name}: tl.int64" for name in self.arguments()]
        header = f"def {NAME}({', '.join(arguments)}, ROWS: tl.constexpr, WIDTH: tl.constexpr):"
        return "\n".join([header, *self._lines, ""])

    def _emit(self, *lines: str) -> None:
        self._lines += ["    " * self._indent + line for line in lines]

    def _named(self, expression: str) -> str:
        name = f"v{len(self._lines)}"
        self._emit(f"{name} = {expression}")
        return name

    def _locate(self) -> None:
        """The program's number counts tiles along a row, then blocks of rows, then the outer loops."""
        rows, elements = self._depth - 2, self._depth - 1
        counts = {} if self._program.has_reductions() else {"tile": f"tl.cdiv(size{elements}, WIDTH)"}
        counts |= {"block": f"tl.cdiv(size{rows}, ROWS)"}
        counts |= {f"index{loop}": f"size{loop}" for loop in reversed(range(rows))}
        *inner, outermost = counts
        self._emit("rest = tl.program_id(0).to(tl.uint32)")  # Dividing 64 bits is slow.
        for name in inner:
            count = self._named(f"{counts[name]}.to(tl.uint32)")
            self._emit(f"{name} = (rest % {count}).to(tl.int64)", f"rest = rest // {count}")
        self._emit(f"{outermost} = rest.to(tl.int64)")
        self._emit("row = block * ROWS + tl.arange(0, ROWS)[:, None]", f"has_row = row < size{rows}")

    @contextmanager
    def _each_tile(self) -> Iterator[None]:
        size, walks = f"size{self._depth - 1}", self._program.has_reductions()
        self._emit(
            f"for first in tl.range(0, {size}, WIDTH, loop_unroll_factor=4):"
            if walks
            else "first = tile * WIDTH"
        )
        self._indent += walks
        self._emit(
            "element = first + tl.arange(0, WIDTH)[None, :]", f"has_element = has_row & (element < {size})"
        )
        yield
        self._indent -= walks

    def _place(self, n: int) -> str:
        """The steps along the lanes are written out where they are known, for Triton to coalesce accesses."""
        port, rows = self._program.ports[n], self._depth - 2
        lanes = rows if self._program.across else rows + 1
        indices = {loop: f"index{loop}" for loop in range(rows)} | {rows: "row"}
        indices |= {rows + 1: "element"} if port.per_element else {}
        terms = [
            index if loop == lanes and port.spacing == "adjacent" else f"{index} * step{loop}_{n}"
            for loop, index in indices.items()
        ]
        start = f"start{n}.to(tl.int64)"
        start += "" if port.storage == "index" else f".to(tl.pointer_type({_dtype(stored_as(port.storage))}))"
        return f"{start} + ({' + '.join(terms)})"

    def _mask(self, n: int) -> str:
        return "has_element" if self._program.ports[n].per_element else "has_row"

    def _load(self, n: int) -> str:
        storage = self._program.ports[n].storage
        if storage == "number":
            return f"(tl.zeros((1, 1), tl.int64) + start{n}).to(tl.float64, bitcast=True)"
        return self._place(n) if storage == "index" else f"tl.load({self._place(n)}, {self._mask(n)}, 0)"

    def _evaluate(self, wanted: Iterable[Value], known: Known) -> Known:
        found = dict(known)
        for value in in_order(wanted, known):
            args = [found[arg] for arg in value.args]
            found[value] = self._named(
                self._load(int(value.literal)) if value.op == "input" else _operation(value, args)
            )
        return found

    def _store(self, outputs: dict[int, Value], known: Known) -> None:
        found = self._evaluate(outputs.values(), known)
        for port, result in outputs.items():
            self._emit(f"tl.store({self._place(port)}, {found[result]}, {self._mask(port)})")

    def _reduce(self, reductions: list[Value], known: Known) -> Known:
        partial_sums = {
            v: self._named(_constant(REDUCTIONS[v.op], v.type, "ROWS, WIDTH")) for v in reductions
        }
        with self._each_tile():
            found = self._evaluate([value.args[0] for value in reductions], known)
            for value, name in partial_sums.items():
                combined = _COMBINE[value.op].format(name, found[value.args[0]])
                self._emit(f"{name} = tl.where(has_element, {combined}, {name})")
        return {value: self._fold(value.op, name) for value, name in partial_sums.items()}

    def _fold(self, op: str, name: str) -> str:
        half = LANES
        while half := half // 2:
            low, high = f"{name}_low", f"{name}_high"
            self._emit(
                f"{low}, {high} = tl.split(tl.permute(tl.reshape({name}, (ROWS, 2, {half})), (0, 2, 1)))"
            )
            name = self._named(_COMBINE[op].format(low, high))
        return name
