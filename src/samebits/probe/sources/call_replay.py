"""Saves the outputs of library calls in one launch, and substitutes them in another.

The files lie in the launch's scratch directory, which the launcher deletes. No value enters a recording.
"""

import pickle
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from samebits.probe import arrays

RESULT_INDEX = 0
"""In the values of a call, the result precedes the receiver and the arguments."""
_MAX_SAVED_BYTES = 1 << 30

SavedOutputs = dict[int, tuple[int, bytes | None]]
"""The digest and the pickle of each output, by index. An output that cannot be pickled has None."""


class OutputStore:
    def __init__(self, directory: str) -> None:
        self._directory = Path(directory)
        self._saved_bytes = 0

    def save_outputs(self, key: int, values: list[Any], digests: Mapping[int, int]) -> None:
        """Saves the `values` whose indices are in `digests`."""
        outputs = {index: (digest, self._serialize(values[index])) for index, digest in digests.items()}
        self._get_path(key).write_bytes(pickle.dumps(outputs))

    def load_outputs(self, key: int) -> SavedOutputs | None:
        path = self._get_path(key)
        return pickle.loads(path.read_bytes()) if path.exists() else None

    def _get_path(self, key: int) -> Path:
        return self._directory / f"call-{key:x}.pickle"

    def _serialize(self, value: Any) -> bytes | None:
        if self._saved_bytes < _MAX_SAVED_BYTES:
            with suppress(Exception):
                data = pickle.dumps(value)
                self._saved_bytes += len(data)
                return data
        return None


def restore_output(values: list[Any], index: int, data: bytes | None) -> bool:
    """Gives `values[index]` the content that is pickled in `data`. Returns False if that is impossible."""
    if data is None:
        return False
    try:
        source = pickle.loads(data)
        if index == RESULT_INDEX:
            values[index] = source
        else:
            _copy_state(source, values[index])
    except Exception:
        return False
    return True


def _copy_state(source: Any, target: Any) -> None:
    """Overwrites `target` in place, since the caller holds references to it."""
    if any(isinstance(target, kind.model) for kind in arrays.kinds):
        raise TypeError("replacing the parameters of a model would detach them from its optimizer")
    if arrays.is_array(target) or isinstance(target, list | bytearray):
        target[:] = source
    elif isinstance(target, dict | set):
        target.clear()
        target.update(source)
    elif hasattr(target, "__setstate__"):
        target.__setstate__(source.__reduce_ex__(4)[2])
    else:
        vars(target).update(vars(source))
