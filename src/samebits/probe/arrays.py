"""Reaches the tensors inside any value, without knowing the frameworks."""

import dataclasses
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from samebits.probe.backlog import Later
from samebits.recording.digest import Block

_MAX_DEPTH = 12
Named = Sequence[tuple[str, Any]]
Deferred = tuple[Later, list[tuple[str, Sequence[int]]]]
"""With each tensor's dtype and shape."""


class ArrayKind(NamedTuple):
    """What an adapter says about its framework's tensors."""

    tensor: type
    read: Callable[[Any], Block | None]
    """None for a tensor that has no values."""
    model: type | tuple[()] = ()
    state: Callable[[Any], Iterable[tuple[str, Any]]] = lambda model: ()
    assign: Callable[[Any, Any], object] | None = None
    """Gives a weight the values of a NumPy array, which may be of a wider dtype."""
    summarise_later: Callable[[Sequence[Any]], Deferred | None] = lambda values: None
    """For values on a device that can digest them without being waited for."""


kinds: list[ArrayKind] = []


def _is_numpy(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray | numpy.generic)


def is_array(value: object) -> bool:
    return any(isinstance(value, kind.tensor) for kind in kinds) or _is_numpy(value)


def read(value: Any) -> Block | None:
    for kind in kinds:
        if isinstance(value, kind.tensor):
            return kind.read(value)
    if _is_numpy(value) and not value.dtype.hasobject:
        flat = sys.modules["numpy"].ascontiguousarray(value).reshape(-1)
        return Block(flat.view("uint8").data, value.dtype.name, value.shape, value.itemsize)
    return None


def summarise_later(values: Sequence[Any]) -> Deferred | None:
    return next(filter(None, (kind.summarise_later(values) for kind in kinds)), None)


def assign(weight: Any, values: Any) -> None:
    for kind in kinds:
        if kind.assign and isinstance(weight, kind.tensor):
            kind.assign(weight, values)
            return


def leaves(value: Any, name: str = "", depth: int = _MAX_DEPTH) -> Iterator[tuple[str, Any]]:
    """Everything inside `value` that is not a container, with the path to it."""
    inside = children(value)
    if inside is None:
        yield name, value
    elif depth:
        for key, child in inside:
            yield from leaves(child, f"{name}.{key}" if name else str(key), depth - 1)


def arrays_in(value: Any) -> list[tuple[str, Any]]:
    return [(name, leaf) for name, leaf in leaves(value) if is_array(leaf)]


def _is_address(key: object) -> bool:
    """Where a run keeps its files is no part of its result. Lightning keys its best scores by that."""
    return isinstance(key, str) and (os.path.isabs(key) or "://" in key)


def children(value: Any) -> Iterable[tuple[Any, Any]] | None:
    for kind in kinds:
        if isinstance(value, kind.tensor):
            return None
        if isinstance(value, kind.model):
            return kind.state(value)
    if isinstance(value, Mapping):
        return [(index if _is_address(key) else key, item) for index, (key, item) in enumerate(value.items())]
    if isinstance(value, list | tuple):
        return enumerate(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    return None
