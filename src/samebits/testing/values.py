"""Takes whatever a function returns apart into tensors, and sets two such results against each other."""

import enum
import inspect
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from samebits.diagnosis.tensors.arrays import from_bytes, stored_as
from samebits.diagnosis.tensors.gaps import measure
from samebits.errors import SamebitsError
from samebits.probe import arrays
from samebits.probe.fingerprints import fingerprint, without_addresses
from samebits.recording.digest import Block, combine, digest_bytes, sample
from samebits.recording.environment import printable
from samebits.recording.events import Outcome, OutcomeKind, Part, Site
from samebits.report.result import Gap

_SAMPLED = 16
_NUMBERS = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}
_LAYER_NUMBER = re.compile(r"_[0-9]+(?=/)")
"""Keras numbers its layers through the whole process."""


def parts_of(value: object) -> list[Part]:
    """With a copy of each one's bytes."""
    parts, seen = [], Counter[str]()
    for path, block in _blocks(value, "", {}, is_attribute=False):
        seen[name := printable(without_addresses(_LAYER_NUMBER.sub("", path))) or "value"] += 1
        name += f" ({seen[name]})" if seen[name] > 1 else ""
        digest, picked = digest_bytes(block.data), sample(block.data, block.item_size, _SAMPLED)
        parts.append(Part(name, block.dtype, tuple(block.shape), digest, picked, bytes(block.data)))
    return parts


def _blocks(value: Any, path: str, opened: dict[int, Any], is_attribute: bool) -> Iterator[tuple[str, Block]]:
    if value is None or id(value) in opened or inspect.isroutine(value) or inspect.ismodule(value):
        return
    if block := _block(value):
        yield path, block
        return
    children = arrays.children(value)
    opened[id(value)] = value
    for key, child in _state(value, path, is_attribute) if children is None else children:
        yield from _blocks(
            child, f"{path}.{key}" if path else str(key), opened, is_attribute or children is None
        )
    if children is not None:  # A container counts wherever it stands, and any other object once.
        del opened[id(value)]


def _block(value: Any) -> Block | None:
    """A list of numbers of one type is one tensor."""
    kinds = set(map(type, value if isinstance(value, list | tuple) else [value]))
    if len(kinds) == 1 and (dtype := _NUMBERS.get(kinds.pop())):
        with suppress(OverflowError):
            value = np.array(value, dtype)
    if isinstance(value, str | bytes | int | enum.Enum | set | frozenset):
        return Block(memoryview(fingerprint(value).encode(errors="backslashreplace")), "text", (), 0)
    return arrays.read(value)


def _state(value: Any, path: str, is_attribute: bool) -> Iterable[tuple[Any, Any]]:
    """Of an object that is no container, what pickle would keep."""
    if isinstance(value, np.ndarray):  # Of objects.
        return enumerate(value.flat)
    if isinstance(value, type) or arrays.is_array(value):
        return ()
    try:
        reduced = value.__reduce_ex__(2)
    except Exception:  # Each class refuses in its own way.
        if is_attribute:  # A lock, an open file, a pool.
            return ()
        what = f"the {type(value).__name__} in {path or 'the result'}"
        raise SamebitsError(f"cannot compare {what}. Give its contents instead.") from None
    if isinstance(reduced, str):  # The name of a constant.
        return [("name", reduced)]
    padded: list[Any] = [*reduced, None, None, None]
    arguments, state, items, pairs = padded[1:5]
    attributes = state if isinstance(state, dict) else {"state": state}
    return [*enumerate([*arguments, *(items or ())]), *attributes.items(), *(pairs or ())]


def outcome_of(kind: OutcomeKind, name: str, parts: list[Part], step: int, site: Site | None) -> Outcome:
    digest = combine(digest_bytes(f"{p.name}{p.dtype}{p.shape}{p.digest}".encode()) for p in parts)
    witnesses = [witness for part in parts if (witness := _witness(part)) is not None]
    return Outcome(kind, name, step, step, site, 0, 0.0, digest, witnesses, parts, False)


def _witness(part: Part) -> float | None:
    """One number of a floating-point tensor, which is NaN only if all are."""
    array = from_bytes(part.whole or b"", part.dtype)
    if not (array and array.is_float and array.stored.size):
        return None
    first = float(array.part(slice(1)).numbers()[0])
    return float(np.fmax.reduce(array.numbers())) if math.isnan(first) else first


def sample_as_text(part: Part) -> str | None:
    """None if it is not numbers. Of a dtype that NumPy lacks, the bits."""
    array = from_bytes(part.sample, part.dtype)
    return array and " ".join(map(str, array.stored.astype(int) if part.dtype == "bool" else array.stored))


def sample_from_text(text: str, dtype: str) -> bytes:
    stored = stored_as(dtype)
    return b"" if stored is None else np.array(text.split(), "uint8" if dtype == "bool" else stored).tobytes()


def gaps_between(a: Sequence[Part], b: Sequence[Part], sides: tuple[str, str]) -> list[Gap]:
    """The largest first."""
    ones, others = ({part.name: part for part in side} for side in (a, b))
    found = [Gap(name=name, mismatch=f"only in {sides[0]}") for name in ones if name not in others]
    for name, other in others.items():
        if (one := ones.get(name)) is None:
            found.append(Gap(name=name, mismatch=f"only in {sides[1]}"))
        elif (one.dtype, one.shape) != (other.dtype, other.shape):
            layouts = (f"{part.dtype}{list(part.shape)}" for part in (one, other))
            found.append(Gap(name=name, mismatch=" against ".join(layouts)))
        elif one.digest != other.digest:
            found.append(_gap(one, other))
    return sorted(found, key=lambda gap: -(math.inf if gap.relative_error is None else gap.relative_error))


def _gap(a: Part, b: Part) -> Gap:
    is_whole = a.whole is not None and b.whole is not None
    x, y = (from_bytes((part.whole or b"") if is_whole else part.sample, part.dtype) for part in (a, b))
    if not (x and y):
        return Gap(name=a.name, mismatch="other contents")
    gap = measure(a.name, x, y) if x.stored.size == y.stored.size else None
    if gap is None:
        return Gap(name=a.name, mismatch="differs outside the sample")
    if gap.size < math.prod(a.shape):
        gap.name += ", sampled"
    return gap
