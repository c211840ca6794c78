"""Makes sense of the paths that audit events carry."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_CACHE_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME", "TORCHINDUCTOR_CACHE_DIR")
_CACHE_NAMES = (
    "huggingface",
    "torch",
    "torch_extensions",
    "pip",
    "matplotlib",
    "fontconfig",
    "clip",
    "whisper",
)


def is_library_cache(path: str, project: str) -> bool:
    home = os.path.expanduser("~")
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.join(home, ".cache")
    roots = [os.path.join(cache, name) for name in _CACHE_NAMES] + [os.path.join(home, ".triton")]
    roots.append(os.environ.get("KERAS_HOME") or os.path.join(home, ".keras"))
    roots += filter(None, map(os.environ.get, _CACHE_VARIABLES))
    # TORCH_HOME=. does not make the whole project a cache.
    roots = [root for root in roots if not Path(project).resolve().is_relative_to(os.path.realpath(root))]
    return f"{os.sep}torchinductor_" in path or any(
        Path(path).is_relative_to(os.path.realpath(r)) for r in roots
    )


def absolute(path: Any, folder: int | None = None, follow: bool = False) -> str | None:
    if not isinstance(path, str | bytes | os.PathLike):
        return None
    name = os.fsdecode(path)
    if folder is not None and folder >= 0 and not os.path.isabs(name):
        if not os.path.isdir("/proc/self/fd"):
            return None  # This is `shutil.rmtree`, whose own event has covered the whole tree.
        name = os.path.join(os.readlink(f"/proc/self/fd/{folder}"), name)
    parent, last = os.path.split(name.rstrip(os.sep) or os.sep)
    if follow or last in ("", ".", ".."):
        return os.path.realpath(name)
    return os.path.join(os.path.realpath(parent), last)


def tree(path: str) -> Iterator[str]:
    yield path
    if not os.path.islink(path):
        for parent, folders, files in os.walk(path):
            yield from (os.path.join(parent, name) for name in folders + files)
