"""Reads a pickle as plain data. Where `pickle` would import or call something, this only writes that down.

It is not a `pickle.Unpickler`, which even when restricted hashes keys and allocates as the file tells it to.
"""

import pickletools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from samebits.diagnosis.files.buffers import Stream, cut
from samebits.diagnosis.files.refusals import MAX_PICKLE_STEPS, Refused, check_limit

_LONGEST_NAME = 1000
_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_LENGTH_SIZES = {"BINBYTES": 4, "BINBYTES8": 8, "BYTEARRAY8": 8}
BYTES_TYPES = bytes, bytearray, memoryview
_LINE = re.compile(rb"[^\n]*\n?")


@dataclass(frozen=True)
class Global:
    name: str


@dataclass(eq=False)
class TextColumn:
    """Distinguishes a finished `list[str]` entry from a list in the pickle."""

    cells: list[str]


@dataclass(eq=False, repr=False)
class Record:
    """An object that was never made. Dicts and sets are records too."""

    maker: Any
    args: tuple[Any, ...] = ()
    items: list[tuple[Any, Any]] = field(default_factory=list)
    elements: list[Any] = field(default_factory=list)
    state: Any = None

    @property
    def kind(self) -> str:
        return self.maker.name if isinstance(self.maker, Global) else ""

    def extend(self, elements: list[Any]) -> None:
        self.elements += elements


def _global(module: str, name: str) -> Global:
    """Under one name, whichever protocol and NumPy wrote it."""
    check_limit(len(module) + len(name), _LONGEST_NAME, "characters in the name of a class")
    module = {"__builtin__": "builtins", "copy_reg": "copyreg"}.get(module, module)
    return Global(module.replace("numpy._core", "numpy.core") + "." + name)


def _set_items(target: Record, *flat: Any) -> Record:
    target.items += zip(flat[::2], flat[1::2], strict=True)
    return target


def _extend(target: Record | list[Any], *elements: Any) -> Any:
    target.extend(list(elements))
    return target


def _dict(*flat: Any) -> Record:
    return _set_items(Record(Global("builtins.dict")), *flat)


# From what an instruction takes off the stack to what it puts there.
_BUILDERS: dict[str, Callable[..., Any]] = {
    "NONE": lambda: None,
    "NEWTRUE": lambda: True,
    "NEWFALSE": lambda: False,
    **dict.fromkeys(("EMPTY_TUPLE", "TUPLE", "TUPLE1", "TUPLE2", "TUPLE3"), lambda *parts: parts),
    **dict.fromkeys(("EMPTY_LIST", "LIST"), lambda *parts: list(parts)),
    **dict.fromkeys(("EMPTY_DICT", "DICT"), _dict),
    **dict.fromkeys(("SETITEM", "SETITEMS"), _set_items),
    **dict.fromkeys(("APPEND", "APPENDS", "ADDITEMS"), _extend),
    "NEWOBJ": Record,
    "EMPTY_SET": lambda: Record(Global("builtins.set")),
    "FROZENSET": lambda *parts: Record(Global("builtins.frozenset"), elements=list(parts)),
    "NEWOBJ_EX": lambda maker, args, keywords: Record(maker, (args, keywords)),
    "OBJ": lambda maker, *args: Record(maker, args),
    "STACK_GLOBAL": _global,
    "READONLY_BUFFER": lambda buffer: buffer,
}


def unpickle(
    stream: Stream,
    persistent: Callable[[Any], Any] | None = None,
    after_build: Callable[[Record, Stream], None] | None = None,
    reducers: Mapping[str, Callable[..., Any]] | None = None,
) -> Any:
    """`persistent` resolves a persistent id. `after_build` can read data that follows a BUILD instruction.

    `reducers` replaces calls, by the qualified name of the function.
    """
    encode = cache(lambda text: text.encode("latin-1"))

    def reduce(maker: Any, args: tuple[Any, ...]) -> Any:
        if reducers and isinstance(maker, Global) and maker.name in reducers:
            return reducers[maker.name](*args)
        # Protocol 2 has no bytes, and writes a call that makes them.
        if maker == Global("_codecs.encode"):
            return encode(args[0]) if isinstance(args[0], str) else Record(maker, args)
        if maker == Global("copyreg._reconstructor") and args[2] is None:  # NEWOBJ before protocol 2.
            return Record(args[0])
        if maker == Global("builtins.bytearray") and len(args) == 1 and isinstance(args[0], BYTES_TYPES):
            return args[0]
        return b"" if maker == Global("builtins.bytes") and not args else Record(maker, args)

    def set_state(target: Record, state: Any) -> Record:
        target.state = state
        if after_build:
            after_build(target, stream)
        return target

    builders: dict[str, Callable[..., Any]] = _BUILDERS | {
        "BINPERSID": persistent or (lambda reference: Record(Global("persistent id"), (reference,))),
        "REDUCE": reduce,
        "BUILD": set_state,
    }
    stack: list[Any] = []
    below: list[list[Any]] = []
    memo: dict[Any, Any] = {}
    for step, (opcode, argument) in enumerate(_read_instructions(stream)):
        check_limit(step, MAX_PICKLE_STEPS, "instructions in a pickle")
        name, takes, taken = opcode.name, len(opcode.stack_before), []
        if name in ("PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE"):
            memo[len(memo) if argument is None else argument] = stack[-1]
            continue
        if pickletools.markobject in opcode.stack_before:
            taken, stack, takes = stack, below.pop(), takes - 2
        taken = [stack.pop() for _ in range(takes)][::-1] + taken
        if name in builders:
            stack.append(builders[name](*taken))
        elif name in ("GET", "BINGET", "LONG_BINGET"):
            stack.append(memo[argument])
        elif name == "MARK":
            below.append(stack)
            stack = []
        elif name == "GLOBAL":
            stack.append(_global(*str(argument).split(" ", 1)))
        elif name == "STOP":
            break
        elif name not in ("PROTO", "FRAME", "POP", "POP_MARK"):
            if argument is None or opcode.stack_after[0] is pickletools.anyobject:
                raise Refused(f"has a pickle with the instruction {name}, which samebits does not read")
            stack.append(argument)
    return taken[0]


def _read_instructions(stream: Stream) -> Iterator[tuple[pickletools.OpcodeInfo, Any]]:
    """As `pickletools.genops`, except that a long bytes argument is a view of the file and not a copy."""
    reader: Any = _LineReader(stream)
    while code := stream.read(1):
        if code not in _OPCODES:
            raise ValueError(f"its pickle has the unknown opcode {code!r} at offset {stream.tell() - 1}")
        opcode = _OPCODES[code]
        if opcode.name in _LENGTH_SIZES:
            size = int.from_bytes(stream.read(_LENGTH_SIZES[opcode.name]), "little")
            yield opcode, cut(stream.buffer, stream.seek(size, 1) - size, size).data
        else:
            yield opcode, opcode.arg.reader(reader) if opcode.arg else None
    raise ValueError("its pickle has no STOP instruction")


class _LineReader:
    """`io.RawIOBase.readline` reads one byte per call, which is too slow for protocol 0."""

    def __init__(self, stream: Stream) -> None:
        self.stream, self.read = stream, stream.read

    def readline(self) -> bytes:
        line = _LINE.match(self.stream.data, self.stream.position)
        return self.read(line.end() - line.start() if line else 0)
