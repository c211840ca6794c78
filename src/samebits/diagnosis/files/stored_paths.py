"""Recognises the absolute paths and URLs that a file stores. They depend on where a run took place."""

import re

_STORED_PATH = re.compile(r"""['"]?(/[^/\s][^/\n]*/|[A-Za-z]:[\\/]|[a-z][a-z0-9+]+://)[^\n]+""")
_SEPARATOR = re.compile(r"[\\/]+")
_KEY_START = re.compile(r"^|\.")


def is_stored_path(text: str) -> bool:
    """`text` can be quoted, as a `str` entry is."""
    return _STORED_PATH.fullmatch(text) is not None


def mask_path_key(name: str) -> str:
    """If a key in the dotted `name` is a stored path, replaces its directory with a placeholder."""
    for match in _KEY_START.finditer(name):
        if is_stored_path(key := name[match.end() :]):
            return f"{name[: match.end()]}(path)/{_SEPARATOR.split(key)[-1]}"
    return name


def find_relocation(a: str, b: str) -> tuple[str, str] | None:
    """Returns the two directories that differ, if `a` and `b` are stored paths with the same file name."""
    if not (is_stored_path(a) and is_stored_path(b)):
        return None
    parts_a, parts_b = _SEPARATOR.split(a), _SEPARATOR.split(b)
    if parts_a[-1] != parts_b[-1]:
        return None
    while parts_a and parts_b and parts_a[-1] == parts_b[-1]:
        del parts_a[-1], parts_b[-1]
    return "/".join(parts_a), "/".join(parts_b)
