"""Splits nested dicts and lists into named fields, whose number does not grow with the rows."""

import json
from collections import defaultdict
from functools import lru_cache
from typing import Any

from samebits.diagnosis.files.contents import Entries, join_names
from samebits.diagnosis.files.refusals import MAX_DEPTH, check_limit

MAX_TUPLE_LENGTH = 16
"""In a column, a list up to this length is a record whose indexes are the fields."""
MAX_FIELD_COUNT = 2000
"""A larger dict is a column of keys and a column of values."""
_CONTAINERS = {dict, list, tuple}


def split_value(name: str, value: Any, depth: int = 0) -> Entries:
    check_limit(depth, MAX_DEPTH, "levels of nesting")
    if isinstance(value, dict) and 0 < len(value) <= MAX_FIELD_COUNT:
        for key in sorted(value):
            yield from split_value(join_names(name, _quote_key(key)), value[key], depth + 1)
    elif isinstance(value, dict) and value:
        yield from split_column(name, [value], depth)
    elif isinstance(value, list) and value:
        is_flat = _CONTAINERS.isdisjoint(map(type, value))
        yield from split_column(name if is_flat else join_names(name, "*"), value, depth)
    else:
        yield name, value if isinstance(value, float) else repr(value)


def split_column(name: str, values: list[Any], depth: int = 0) -> Entries:
    """A container's cell holds its keys or its length, which assigns the cells of its fields to rows."""
    check_limit(depth, MAX_DEPTH, "levels of nesting")
    if _CONTAINERS.isdisjoint(map(type, values)):
        yield name or "(items)", list(map(repr, values))
        return
    cells = []
    fields: dict[str, list[Any]] = defaultdict(list)
    for value in values:
        if isinstance(value, dict) and len(value) <= MAX_FIELD_COUNT:
            description, field_names = _describe_keys(tuple(value))
            cells.append(description)
            for field_name, item in zip(field_names, value.values(), strict=True):
                fields[field_name].append(item)
        elif isinstance(value, dict):
            cells.append(f"{{{len(value)} keys}}")
            fields["(keys)"] += (keys := sorted(value))
            fields["*"] += map(value.get, keys)
        elif isinstance(value, list | tuple):
            cells.append(f"[{len(value)} items]")
            if len(value) > MAX_TUPLE_LENGTH:
                fields["*"] += value
            else:
                for index, item in enumerate(value):
                    fields[str(index)].append(item)
        else:
            cells.append(repr(value))
    yield name or "(items)", cells
    for field_name, items in fields.items():
        yield from split_column(join_names(name, field_name), items, depth + 1)


@lru_cache(maxsize=256)
def _describe_keys(keys: tuple[str, ...]) -> tuple[str, list[str]]:
    return f"{{{repr(sorted(keys))[1:-1]}}}", list(map(_quote_key, keys))


def _quote_key(key: str) -> str:
    """Quotes a key that would make a dotted name ambiguous."""
    is_ambiguous = not key or "." in key or key[0] in '*("'
    return json.dumps(key, ensure_ascii=False) if is_ambiguous else key
