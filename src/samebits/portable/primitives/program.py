"""What a device needs to know to compile a formula, and to run it over tensors."""

import struct
from collections.abc import Callable, Iterator
from functools import cache
from typing import Literal, NamedTuple

from samebits.portable.arithmetic.values import F32, I32, I64, REDUCTIONS, Type, Value, in_order, where


class Port(NamedTuple):
    """An operand or a result."""

    storage: str
    """The name of a dtype. "number" is a float64 in place of an address, and "index" the address itself."""
    per_element: bool
    """False if a whole row has one value."""
    spacing: Literal["same", "adjacent", "apart"]
    """Where the values of neighbouring lanes lie."""


class Loop(NamedTuple):
    size: int
    steps: tuple[int, ...]
    """In bytes, for each port."""


class Program(NamedTuple):
    results: tuple[Value, ...]
    ports: tuple[Port, ...]
    """Those of the operands, and then one for each result."""
    across: bool
    """Whether neighbouring lanes take neighbouring rows, and not neighbouring elements of one row."""

    def text(self) -> str:
        """Equal for programs that compile to the same kernel."""
        numbers = {value: number for number, value in enumerate(in_order(self.results))}
        steps = [(v.op, *v.type, v.literal, [numbers[arg] for arg in v.args]) for v in numbers]
        return repr((steps, [numbers[result] for result in self.results], self.ports, self.across))

    def packer(self) -> Callable[..., bytes]:
        """Makes one word of each port's address, or number."""
        return struct.Struct("".join("d" if port.storage == "number" else "q" for port in self.ports)).pack

    def has_reductions(self) -> bool:
        return any(value.op in REDUCTIONS for value in in_order(self.results))

    def outputs(self, per_element: bool) -> dict[int, Value]:
        """By port."""
        numbered = enumerate(self.results, len(self.ports) - len(self.results))
        return {port: result for port, result in numbered if self.ports[port].per_element == per_element}

    def passes(self) -> Iterator[tuple[list[Value], list[Value]]]:
        """For each pass over a row, the reductions that it makes, and the values of the row that follow."""
        varying: set[Value] = set()
        pass_of: dict[Value, int] = {}
        for value in in_order(self.results):
            is_reduction = value.op in REDUCTIONS
            pass_of[value] = max((pass_of[arg] for arg in value.args), default=0) + is_reduction
            is_input = value.op == "input" and self.ports[int(value.literal)].per_element
            if is_input or not (is_reduction or varying.isdisjoint(value.args)):
                varying.add(value)
        for number in range(max(pass_of.values()) + 1):
            due = [value for value, own in pass_of.items() if own == number and value not in varying]
            yield [value for value in due if value.op in REDUCTIONS], due


def from_bfloat16(bits: Value) -> Value:
    return (bits.to(I32) << 16).bitcast()


def to_bfloat16(x: Value) -> Value:
    """To nearest, with ties to even. As in PyTorch, the way leads through float32."""
    bits = x.to(F32).bitcast()
    return where(x != x, 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16).to(Type("int", 16))


def stored_as(dtype: str) -> Type:
    """What a kernel loads and stores."""
    name = {"bfloat16": "int16", "bool": "int8", "number": "float64", "index": "int64"}.get(dtype, dtype)
    return Type("float" if name.startswith("float") else "int", int(name.lstrip("floatuin")))


def loaded(port: int, dtype: str, type: Type) -> Value:
    """An operand, as the formula sees it."""
    raw = Value("input", stored_as(dtype), literal=port)
    if dtype == "uint64":  # Halved to fit a signed integer, with a last bit that keeps the rounding right.
        return where(raw < 0, 2 * (raw >> 1 | raw & 1).to(type), raw.to(type))
    if dtype.startswith("uint"):
        return (raw.to(I64) & (1 << raw.type.bits) - 1).to(type)
    return (from_bfloat16(raw) if dtype == "bfloat16" else raw).to(type)


@cache
def storable(result: Value, dtype: str) -> Value:
    if dtype == "bfloat16":
        return to_bfloat16(result)
    return (result.to(F32) if dtype == "float16" else result).to(stored_as(dtype))
