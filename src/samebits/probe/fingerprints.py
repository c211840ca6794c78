"""Names for objects that are the same in every run, unlike addresses and salted hashes."""

import enum
import re
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from itertools import islice
from typing import Any

from samebits.probe import arrays
from samebits.recording.digest import digest_bytes

_MAX_ITEMS = 64
_ADDRESS = re.compile(r"0x[0-9a-f]{6,}")

namers: list[Callable[[Any], str | None]] = []
"""Adapters name what has an identity of its own, such as a parameter."""


def fingerprint(value: Any, depth: int = 3) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, int | float | bytes | enum.Enum | type | None):
        return repr(value)
    for namer in namers:
        if name := namer(value):
            return name
    return _by_content(value, depth)


def without_addresses(text: str) -> str:
    return _ADDRESS.sub("", text)


def content_digest(value: Any) -> bytes:
    """For telling whether two runs passed the same item along."""
    if isinstance(value, Future):
        value = value.result() if value.done() and not value.cancelled() and not value.exception() else None
    text = _by_content(value, 1) if arrays.is_array(value) else fingerprint(value)
    return digest_bytes(text.encode(errors="replace")).to_bytes(8, "little")


def _by_content(value: Any, depth: int) -> str:
    if block := arrays.read(value):
        return f"{digest_bytes(block.data):x}"
    inner: list[str] = []
    if not depth:
        pass
    elif isinstance(value, list | tuple):
        inner = [fingerprint(item, depth - 1) for item in value[:_MAX_ITEMS]]
    elif isinstance(value, set | frozenset):
        inner = sorted(fingerprint(item, depth - 1) for item in value)
    elif isinstance(value, Mapping):
        inner = [fingerprint(item, depth - 1) for item in islice(value.values(), _MAX_ITEMS)]
    elif hasattr(value, "__qualname__"):
        inner = [value.__qualname__]
    elif getattr(value, "__dict__", None):
        inner = [_by_content(vars(value), depth)]
    else:
        inner = [without_addresses(repr(value))]
    return f"{type(value).__name__}({','.join(inner)})"
