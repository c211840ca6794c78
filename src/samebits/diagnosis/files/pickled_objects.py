"""Finds the tensors and values in an unpickled checkpoint, and names them as a state dict would."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from samebits.diagnosis.files.buffers import Buffer, describe_bytes, element, strided
from samebits.diagnosis.files.contents import Contents, Entry, from_numpy, join_names
from samebits.diagnosis.files.nested_values import MAX_FIELD_COUNT, MAX_TUPLE_LENGTH
from samebits.diagnosis.files.pickled_arrays import ARRAY_KINDS, SCALAR, build_array
from samebits.diagnosis.files.pickled_frames import FRAME_KINDS, read_arrow_strings, split_frame
from samebits.diagnosis.files.pickles import BYTES_TYPES, Global, Record, TextColumn
from samebits.diagnosis.files.refusals import MAX_DEPTH, MAX_ENTRIES, MAX_TEXT, check_limit
from samebits.diagnosis.tensors.arrays import Array

Parts = Iterable[tuple[str, Any]]
"""What an object consists of. A part without a name goes by the object's own."""

_LONG_LIST = 32
_MAX_SORT_KEY_LENGTH = 256
_SCALARS = str, int, float, type(None)
_IGNORED_ATTRIBUTES = (
    ("collections.OrderedDict", "_metadata"),  # The module versions of a state dict.
    ("sklearn.", "_stop_words_id"),  # A memory address.
)
_MODULE_LEVELS = "_modules", "_parameters", "_buffers"


@dataclass(eq=False)
class Storage:
    dtype: str
    size: int
    """In bytes."""
    data: Buffer = field(default_factory=lambda: np.empty(0, np.uint8))
    byte_order: str = "<"

    def flat(self, dtype: str = "") -> Array:
        stored = element(dtype or self.dtype, self.byte_order)
        return Array(dtype or self.dtype, self.data[: self.size - self.size % stored.itemsize].view(stored))


def flatten(roots: Parts) -> Contents:
    contents: Contents = {}
    uses: Counter[str] = Counter()
    # An object that is referred to many times is taken apart once.
    known: dict[int, tuple[Any, list[tuple[str, Any]]]] = {}
    visits = text = 0

    def visit(name: str, node: Any, above: tuple[int, ...]) -> None:
        nonlocal visits, text
        if id(node) in above:
            node = Global(f"the object {len(above) - above.index(id(node))} levels up")
        entry = _entry(node)
        visits, text = visits + 1, text + len(name) + (len(entry) if isinstance(entry, str) else 0)
        check_limit(len(above), MAX_DEPTH, "levels of nesting")
        check_limit(visits, MAX_ENTRIES, "entries, with repeated references expanded")
        check_limit(text, MAX_TEXT, "characters of names and text")
        if entry is not None:
            unique = name
            while unique in contents:  # As with the keys 1 and "1".
                uses[name] += 1
                unique = f"{name} ({uses[name] + 1})"
            contents[unique] = entry
            return
        if id(node) not in known:
            known[id(node)] = node, list(_parts(node))
        for key, part in known[id(node)][1]:
            visit(join_names(name, key), part, (*above, id(node)))

    for name, root in roots:
        visit(name, root, ())
    return contents


def _entry(node: Any) -> Entry | None:
    if isinstance(node, Array | float):
        return node
    if isinstance(node, Global):
        return node.name
    if isinstance(node, TextColumn):
        return node.cells
    return repr(node) if isinstance(node, _SCALARS) else None


def _parts(node: Any) -> Parts:
    if isinstance(node, Storage):
        return [("", node.flat())]
    if isinstance(node, BYTES_TYPES):
        return [("", Global(describe_bytes(node)))]
    if isinstance(node, np.ndarray):
        return _split_array(node)
    if isinstance(node, Record):
        if (strings := read_arrow_strings(node)) is not None:
            return [("", TextColumn(list(map(repr, strings))))]
        return _KNOWN.get(node.kind, _object)(node)
    return _split_long_list(node) if len(node) > _LONG_LIST else _numbered(node)


def _split_long_list(items: Any) -> Parts:
    """Collapses scalars into one entry, and flat records with equal fields into one entry per field."""
    items = list(map(_unwrap_scalar, items))
    if set(map(type, items)) in ({int}, {float}):
        numbers = np.array(items)
        if numbers.dtype.kind == type(items[0]).__name__[0]:  # Not for integers that need more than 64 bits.
            return [("", from_numpy(numbers))]
    if _are_scalars(items):
        return [("", TextColumn(list(map(repr, items))))]
    rows = list(map(_get_scalar_fields, items))
    if rows[0] and all(row.keys() == rows[0].keys() for row in rows):
        return [(f"*.{key}", [row[key] for row in rows]) for key in rows[0]]
    return _numbered(items)


def _get_scalar_fields(node: Any) -> dict[Any, Any]:
    """Empty unless `node` is a dict or a short sequence of scalars."""
    pairs: list[tuple[Any, Any]] = []
    if isinstance(node, list | tuple) and len(node) <= MAX_TUPLE_LENGTH:
        pairs = list(enumerate(node))
    elif isinstance(node, Record) and node.kind == "builtins.dict":
        pairs = node.items
    pairs = [(key, _unwrap_scalar(value)) for key, value in pairs]
    return dict(pairs) if all(map(_are_scalars, pairs)) else {}


def _are_scalars(values: Iterable[Any]) -> bool:
    return all(isinstance(value, _SCALARS) for value in values)


def _unwrap_scalar(node: Any) -> Any:
    """Converts the record of a NumPy number or string to a Python scalar."""
    values = build_array(node) if isinstance(node, Record) and node.kind == SCALAR else None
    if values is not None and values.dtype.kind in "biufU" and isinstance(values.item(), _SCALARS):
        return values.item()
    return node


def _split_array(values: Any) -> Parts:
    if not values.dtype.hasobject:
        return [("", from_numpy(values))]
    if values.ndim == 0:
        return [("", values.item())]
    if values.ndim == 2 and 0 < values.shape[1] <= MAX_FIELD_COUNT:
        return [(f"*.{index}", column) for index, column in enumerate(values.T)]
    items = values.ravel().tolist()
    shape = [("shape", Global(str(values.shape)))] if values.ndim > 1 else []
    return [*shape, ("", TextColumn(list(map(repr, items))) if _are_scalars(items) else items)]


def _numbered(parts: Iterable[Any]) -> Parts:
    """An empty container gets an entry, so that its index counts."""
    return ((str(index), Global("empty") if _is_empty(part) else part) for index, part in enumerate(parts))


def _is_empty(node: Any) -> bool:
    if isinstance(node, Record):
        return node.kind == "builtins.dict" and not node.items
    return isinstance(node, list) and not node


def _object(record: Record) -> Iterator[tuple[str, Any]]:
    yield from [("__class__", record.maker), ("args", record.args), ("", record.elements)]
    yield from _dict(record)


def _dict(record: Record) -> Iterator[tuple[str, Any]]:
    items = record.items
    if len(items) > MAX_FIELD_COUNT:  # A vocabulary, for example.
        pairs = [tuple(map(_unwrap_scalar, pair)) for pair in items]
        if all(map(_are_scalars, pairs)):
            columns = zip(*sorted(pairs, key=lambda pair: repr(pair[0])), strict=True)
            yield from zip(("(keys)", "*"), columns, strict=True)
            items = []
    for index, (key, value) in enumerate(items):
        key = _unwrap_scalar(key)
        yield (str(key), value) if isinstance(key, _SCALARS) else (f"item {index}", (key, value))
    if isinstance(record.state, Record) and record.state.kind == "builtins.dict":
        for name, value in _dict(record.state):
            if not any(
                name == ignored and record.kind.startswith(kind) for kind, ignored in _IGNORED_ATTRIBUTES
            ):
                yield "" if name in _MODULE_LEVELS else name, value
    elif record.state is not None:
        yield "state", record.state


def _ordered_dict(record: Record) -> Parts:
    pairs = record.args[0] if record.args else []  # As Python 2 wrote it.
    return _dict(Record(record.maker, items=[*pairs, *record.items], state=record.state))


def _set(record: Record) -> Parts:
    """Sorted, since the order in the file follows the hash seed."""
    members = record.args[0] if record.args else record.elements
    return [("", sorted(members, key=_compute_sort_key))]


def _compute_sort_key(member: Any) -> list[str]:
    """Lists the first leaves of `member`, breadth first."""
    key: list[str] = []
    queue = [member]
    for node in islice(queue, _MAX_SORT_KEY_LENGTH):
        if (entry := _entry(node)) is None:
            queue += (part for _, part in islice(_parts(node), _MAX_SORT_KEY_LENGTH))
        else:
            key.append(str(entry))
    return key


def _tensor(record: Record) -> Parts:
    storage, offset, shape, strides = record.args[:4]
    has_dtype = record.kind.endswith("v3")
    dtype = record.args[6].name.removeprefix("torch.") if has_dtype else ""
    # What follows says whether the values are to be conjugated or negated.
    flags = [("", flag) for flag in record.args[6 + has_dtype :] if flag]
    return [("", strided(storage.flat(dtype), offset, shape, strides)), *flags]


def _with_state(tensor: Any, state: Any = None) -> Parts:
    return [("", tensor), *_dict(Record(None, state=state))]


def _split_numpy_record(record: Record) -> Parts:
    if (scalar := _unwrap_scalar(record)) is not record:
        return [("", scalar)]
    return _object(record) if (values := build_array(record)) is None else [("", values)]


def _join_path(record: Record) -> Parts:
    return [("", str(PurePosixPath(*record.args)))]


_KNOWN: dict[str, Callable[[Record], Parts]] = {
    "builtins.dict": _dict,
    "builtins.set": _set,
    "builtins.frozenset": _set,
    "collections.defaultdict": _dict,
    "collections.OrderedDict": _ordered_dict,
    **dict.fromkeys(ARRAY_KINDS, _split_numpy_record),
    **dict.fromkeys(FRAME_KINDS, lambda record: split_frame(record) or _object(record)),
    **{
        f"{module}.{name}": _join_path
        for module in ("pathlib", "pathlib._local")
        for name in ("PosixPath", "PurePosixPath", "WindowsPath", "PureWindowsPath")
    },
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": _tensor,
    "torch._utils._rebuild_parameter": lambda r: _with_state(r.args[0]),
    "torch._utils._rebuild_parameter_with_state": lambda r: _with_state(r.args[0], r.args[3]),
    "torch._tensor._rebuild_from_type_v2": lambda r: _with_state(Record(r.args[0], r.args[2]), r.args[3]),
}
