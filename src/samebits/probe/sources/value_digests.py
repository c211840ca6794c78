"""Digests arbitrary Python values by content, without advancing iterators or evaluating lazy objects."""

import dataclasses
import enum
import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from samebits.frameworks import FRAMEWORK_PACKAGES
from samebits.probe import arrays
from samebits.recording.digest import combine, digest_bytes

MAX_ITEM_COUNT = 100_000
"""A longer sequence or column is sampled at a fixed stride."""
_MAX_NODE_COUNT = 200_000
_MAX_DEPTH = 40
_MAX_ARRAY_SIZE = 1 << 25
_SCALAR_TYPES = frozenset({str, int, float, bool, complex, type(None)})


class _OpaqueValueError(Exception):
    """An object holds state that cannot be read, such as a file, a lock or a native pointer."""


def digest_fields(*fields: object) -> int:
    """Returns the digest of `fields`, whose `repr` must be equal in every process."""
    return digest_bytes(repr(fields).encode(errors="replace"))


def get_package_name(definition: object) -> str:
    return str(getattr(definition, "__module__", None)).partition(".")[0]


class ValueDigester:
    """Digests one value, and collects the parts of it that the digest does not cover."""

    def __init__(self, is_user_defined: Callable[[Any], bool]) -> None:
        self._is_user_defined = is_user_defined
        self._node_count = 0
        self._ancestor_ids: set[int] = set()
        self._object_depth = 0
        self.opaque_objects: list[Any] = []
        """Objects with unreadable state. Only their types enter the digest."""
        self.is_incomplete = False
        """Whether the value holds user code that a library can call, or exceeds the traversal limits."""

    def digest(self, value: Any) -> int:
        if type(value) in _SCALAR_TYPES:
            return digest_fields(value)
        if id(value) in self._ancestor_ids:
            return digest_fields("cycle")
        self._node_count += 1
        if self._node_count > _MAX_NODE_COUNT or len(self._ancestor_ids) > _MAX_DEPTH:
            self.is_incomplete = True
            return digest_fields("limit")
        self._ancestor_ids.add(id(value))
        try:
            return digest_fields(type(value).__qualname__, self._digest_content(value))
        except Exception:
            if self._object_depth:  # The outermost object is opaque as a whole, with its timers and counters.
                raise
            self.opaque_objects.append(value)
            return digest_fields(type(value).__qualname__)
        finally:
            self._ancestor_ids.discard(id(value))

    def digest_unordered(self, value: Any) -> int | None:
        """Returns a digest that ignores the order of the rows or items of `value`, or None if it has none."""
        with suppress(Exception):
            if (rows := _get_rows(value)) is not None:
                return combine(map(self.digest, rows))
        return None

    def _digest_content(self, value: Any) -> int:
        if isinstance(value, bytes | bytearray):
            return digest_bytes(value)
        if type(value) in (list, tuple):
            return self._digest_sequence(value)
        if type(value) is dict:
            return digest_fields(*map(self._digest_sequence, (list(value), list(value.values()))))
        if isinstance(value, set | frozenset):
            return combine(map(self.digest, value)) if len(value) <= MAX_ITEM_COUNT else len(value)
        if arrays.is_array(value):
            return self._digest_array(value)
        if isinstance(value, enum.Enum):
            return digest_fields(value.name)
        if inspect.ismodule(value):
            return digest_fields(value.__name__)
        if inspect.isclass(value) or inspect.isroutine(value):
            self.is_incomplete |= self._is_user_defined(value)
            return digest_fields(getattr(value, "__qualname__", None))
        if isinstance(value, Iterator):
            raise _OpaqueValueError
        self._object_depth += 1
        try:
            return self.digest(self._get_state(value))
        finally:
            self._object_depth -= 1

    def _digest_sequence(self, items: Sequence[Any]) -> int:
        sample = items[:: _get_stride(len(items), MAX_ITEM_COUNT)]
        if _SCALAR_TYPES.issuperset(map(type, sample)):
            return digest_fields(len(items), sample)
        return digest_fields(len(items), [self.digest(item) for item in sample])

    def _digest_array(self, array: Any) -> int:
        shape = tuple(array.shape)
        if getattr(array.dtype, "hasobject", False):
            return digest_fields(shape, self._digest_sequence(array.reshape(-1)))
        stride = _get_stride(math.prod(shape), _MAX_ARRAY_SIZE)
        block = arrays.read(array[::stride] if stride > 1 else array)
        if block is None:
            raise _OpaqueValueError
        return digest_fields(shape, block.dtype, digest_bytes(block.data))

    def _get_state(self, value: Any) -> Any:
        """Returns the content of the object `value` as containers and arrays."""
        value_type = type(value)
        is_user_defined = self._is_user_defined(value_type)
        self.is_incomplete |= is_user_defined and not dataclasses.is_dataclass(value)
        if (columns := _get_columns(value)) is not None:
            return len(value), columns, _get_columns(getattr(value, "index", None))
        for kind in arrays.kinds:
            if isinstance(value, kind.model):
                return dict(kind.state(value))
        if get_package_name(value_type) in FRAMEWORK_PACKAGES and not isinstance(value, tuple):
            raise _OpaqueValueError  # Pickling a loader or an optimizer is slow, and can write files.
        if is_user_defined and not isinstance(value, tuple | list | dict):
            return vars(value)  # The user's `__getstate__` may have side effects.
        reduction = value.__reduce_ex__(4)
        if isinstance(reduction, str):
            return reduction
        # The callable is left out. The two iterators belong to the reduction, so consuming them is safe.
        return reduction[1:3], [list(items or ()) for items in reduction[3:5]]


def _get_stride(item_count: int, max_count: int) -> int:
    return max(1, -(-item_count // max_count))


def _get_columns(value: Any) -> list[tuple[str, Any]] | None:
    """Returns the named columns of an in-memory table or series as NumPy arrays, otherwise None."""
    value_type = type(value)
    if not (hasattr(value_type, "__array__") and hasattr(value_type, "__len__")):
        return None
    shape = getattr(value, "shape", None)
    if not (isinstance(shape, tuple) and all(isinstance(size, int) for size in shape)):
        return None  # The row count of a lazy table is itself lazy.
    if len(shape) == 2 and hasattr(value_type, "columns"):
        columns = [(str(name), value[name]) for name in getattr(value, "column_names", None) or value.columns]
    elif len(shape) == 1 and hasattr(value_type, "to_numpy"):
        columns = [("", value)]
    else:
        return None
    import numpy  # The probe must not import it before the script does.

    stride = _get_stride(shape[0], MAX_ITEM_COUNT)
    return [(name, numpy.asarray(column[::stride] if stride > 1 else column)) for name, column in columns]


def _get_rows(value: Any) -> Iterable[Any] | None:
    """Returns the rows of a table or array or the items of a container, unless it has too many."""
    if isinstance(value, list | tuple | dict):
        rows: Iterable[Any] = value.items() if isinstance(value, dict) else value
    elif arrays.is_array(value):
        rows = value
    elif (columns := _get_columns(value)) is not None:
        ordered_columns = sorted(columns, key=lambda column: column[0])
        rows = zip(*(array.tolist() for _, array in ordered_columns), strict=True)
    else:
        return None
    return rows if len(value) <= MAX_ITEM_COUNT else None
