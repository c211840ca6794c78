"""Pairs the files of two runs, whose paths may hold a run's name or counter."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator

from samebits.recording.artifacts import Artifact

_NUMBER = re.compile(r"\d+(?:\.\d+)?")


def remove_numbers(path: str) -> str:
    return _NUMBER.sub("", path)


# From the strictest to the loosest.
_FILE_KEYS: tuple[Callable[[Artifact], Hashable], ...] = (
    lambda file: (file.name, file.byte_digest),
    lambda file: file.name,
    lambda file: (remove_numbers(posixpath.dirname(file.name)), posixpath.basename(file.name)),
    lambda file: remove_numbers(file.name),
    lambda file: (posixpath.basename(file.name), file.name.count("/")),
    lambda file: (posixpath.dirname(file.name), posixpath.splitext(file.name)[1], file.site),
)


def pair_files(a: list[Artifact], b: list[Artifact]) -> Iterator[tuple[Artifact | None, Artifact | None]]:
    """Yields every file of both runs once. Files that share a key pair in the order of their writing."""
    a, b = (sorted(files, key=lambda file: file.time) for files in (a, b))
    for get_key in _FILE_KEYS:
        candidates = defaultdict(list)
        for file in reversed(b):
            candidates[get_key(file)].append(file)
        paired_ids = set()
        for file in a:
            if counterparts := candidates.get(get_key(file)):
                counterpart = counterparts.pop()
                paired_ids |= {id(file), id(counterpart)}
                yield file, counterpart
        a, b = ([file for file in files if id(file) not in paired_ids] for files in (a, b))
    yield from ((file, None) for file in a)
    yield from ((None, file) for file in b)
