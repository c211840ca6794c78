"""The language of formulas.

A formula is a plain function of `Value`s. Calling it computes nothing: it records IEEE operations, which a
device's compiler then emits one for one. A Python number takes the type of the value beside it, and float32
beside float64 is widened.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import Literal, NamedTuple, Union

Operand = Union["Value", float]
Formula = Callable[..., Union["Value", tuple["Value", ...]]]


class Type(NamedTuple):
    kind: Literal["float", "int"]
    bits: int


F32, F64 = Type("float", 32), Type("float", 64)
BOOL, I32, I64 = Type("int", 1), Type("int", 32), Type("int", 64)
REDUCTIONS = {"total": 0.0, "largest": float("-inf")}
"""Each with the value that it starts from."""


def _operator(op: str, result: Type | None = None, swapped: bool = False) -> Callable[..., "Value"]:
    def record(a: "Value", b: Operand) -> "Value":
        args = _alike(b, a) if swapped else _alike(a, b)
        return Value(op, result or args[0].type, args)

    return record


class Value:
    """Integers wrap around and compare as signed, and `>>` shifts in zeros."""

    __slots__ = ("args", "literal", "op", "type")

    def __init__(self, op: str, type: Type, args: Sequence["Value"] = (), literal: float = 0) -> None:
        self.op, self.type, self.args, self.literal = op, type, args, literal

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __gt__ = _operator("<", BOOL), _operator("<", BOOL, swapped=True)
    __le__, __ge__ = _operator("<=", BOOL), _operator("<=", BOOL, swapped=True)
    __eq__, __ne__ = _operator("==", BOOL), _operator("!=", BOOL)  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> "Value":
        return Value("neg", self.type, (self,))

    def __abs__(self) -> "Value":
        return Value("abs", self.type, (self,))

    def __invert__(self) -> "Value":
        return self ^ -1

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on a value: use `where`")

    def to(self, type: Type) -> "Value":
        """Rounds to nearest. A float never becomes an integer: machines disagree on those out of range."""
        if self.type.kind == "float" and type.kind == "int":
            raise TypeError("a formula cannot turn a float into an integer: use `whole`")
        return self if type == self.type else Value("cast", type, (self,))

    def bitcast(self) -> "Value":
        """The same bits, as an integer if this is a float and the other way round."""
        kind: Literal["float", "int"] = "int" if self.type.kind == "float" else "float"
        return Value("bitcast", Type(kind, self.type.bits), (self,))


def constant(number: float, type: Type) -> Value:
    return Value("constant", type, literal=number)


def _alike(*operands: Operand) -> list[Value]:
    widest = max(operand.type for operand in operands if isinstance(operand, Value))
    return [o.to(widest) if isinstance(o, Value) else constant(o, widest) for o in operands]


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """a * b + c, rounded once."""
    args = _alike(a, b, c)
    return Value("fma", args[0].type, args)


def sqrt(x: Value) -> Value:
    return Value("sqrt", x.type, (x,))


def floor(x: Value) -> Value:
    return Value("floor", x.type, (x,))


def where(condition: Value, a: Operand, b: Operand) -> Value:
    args = _alike(a, b)
    return Value("where", args[0].type, (condition, *args))


def total(x: Value) -> Value:
    """The sum along the row, in float64: LANES running sums, which are then folded in halves."""
    return Value("total", F64, (x.to(F64),))


def largest(x: Value) -> Value:
    """The largest along the row that is not NaN, or minus infinity."""
    return Value("largest", x.type, (x,))


def in_order(results: Iterable[Value], known: Container[Value] = frozenset()) -> list[Value]:
    """All that must be computed for `results`, each after its arguments."""
    ordered: dict[Value, None] = {}
    pending = [result for result in results if result not in known][::-1]
    while pending:
        if missing := [arg for arg in pending[-1].args if arg not in ordered and arg not in known]:
            pending += missing[::-1]
        else:
            ordered[pending.pop()] = None
    return list(ordered)
