"""Compares the fields of two files, name by name."""

from collections import Counter, defaultdict
from functools import partial
from itertools import starmap

from samebits.diagnosis.alignment import without_wrappers
from samebits.diagnosis.files.columns import Column, Field
from samebits.diagnosis.files.findings import Findings
from samebits.diagnosis.files.stored_paths import is_stored_path, mask_path_key
from samebits.diagnosis.files.values import compare_columns, compare_scalars, is_relocated
from samebits.diagnosis.tensors.arrays import Array
from samebits.diagnosis.tensors.chunks import in_threads
from samebits.diagnosis.tensors.gaps import Tolerance, measure
from samebits.diagnosis.tensors.pictures import compare_pictures

Fields = dict[str, Field]

_THREADED_BYTES = 1 << 18
"""On smaller tensors, threads mostly wait for the GIL."""
_MOST_OUTPUTS = 16
"""A file with more tensors is taken for weights, and gets no pictures."""


def compare_fields(a: Fields, b: Fields, prefix: str, tolerance: Tolerance | None) -> Findings:
    found = Findings()
    one, other = _by_plain_name(a, b)
    if len(one.keys() & other.keys()) > len(a.keys() & b.keys()):
        found.notes.append("Names were paired without their `module.` and `_orig_mod.` prefixes.")
    for name_in_a, name_in_b in _pair_path_keys(one, other):
        other[name_in_a] = other.pop(name_in_b)
        found.stored_paths.append(prefix + mask_path_key(name_in_a))
    tensors = []
    for key, entry in (one | other).items():
        name = prefix + key if key else prefix.removesuffix(": ") or "(unnamed)"
        x, y = one.get(key), other.get(key)
        if x is None or y is None:
            found.add_unpaired(_get_noun(entry), name, in_a=y is None)
        elif isinstance(x, Array) and isinstance(y, Array):
            tensors.append((name, x, y))
        elif isinstance(x, Column) and isinstance(y, Column):
            gap = compare_columns(name, x, y, tolerance)
            if gap and is_relocated(x, y):
                found.stored_paths.append(name)
            else:
                found.add("column", gap)
        elif isinstance(x, str) and isinstance(y, str) and x != y and is_stored_path(x) and is_stored_path(y):
            found.stored_paths.append(name)
        else:
            found.add("other value", compare_scalars(name, x, y, tolerance))
    worth_threads = sum(x.stored.nbytes for _, x, _ in tensors) > _THREADED_BYTES * len(tensors)
    measured = partial(measure, tolerance=tolerance)
    gaps = in_threads(lambda pair: measured(*pair), tensors) if worth_threads else starmap(measured, tensors)
    # Not in a folder, where waiting to draw them could keep thousands of files open.
    has_pictures = len(tensors) <= _MOST_OUTPUTS and not prefix
    for pair, gap in zip(tensors, gaps, strict=True):
        found.add("tensor", gap, partial(compare_pictures, *pair) if has_pictures else None)
    return found


def _by_plain_name(a: Fields, b: Fields) -> tuple[Fields, Fields]:
    """Names keep their wrappers where they would otherwise fall together."""
    uses = Counter(map(without_wrappers, a)) | Counter(map(without_wrappers, b))

    def plain(name: str) -> str:
        return name if uses[without_wrappers(name)] > 1 else without_wrappers(name)

    return {plain(name): a[name] for name in a}, {plain(name): b[name] for name in b}


def _pair_path_keys(a: Fields, b: Fields) -> list[tuple[str, str]]:
    """Pairs the names on one side only that are equal except for the directory of a stored path."""
    candidates: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for name in sorted(a.keys() ^ b.keys()):
        candidates[mask_path_key(name)][name in b].append(name)
    return [
        pair
        for in_a, in_b in candidates.values()
        if len(in_a) == len(in_b)
        for pair in zip(in_a, in_b, strict=True)
    ]


def _get_noun(field: Field) -> str:
    return "tensor" if isinstance(field, Array) else "column" if isinstance(field, Column) else "other value"
