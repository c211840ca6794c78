"""TensorFlow reaches files from C++. This raises the audit events that Python would, for the guard."""

import glob
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from samebits.frameworks.tensorflow import internals
from samebits.frameworks.tensorflow.internals import Call, Proceed, Tensor
from samebits.probe.guard import CREATING
from samebits.probe.patches import patch
from samebits.probe.sources.listing import arranged

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

_HERE = -1  # In place of a folder's descriptor.


def _read(path: str) -> None:
    sys.audit("open", path, "r", os.O_RDONLY)


def _make_folders(path: str) -> None:
    for folder in (*Path(path).absolute().parents, path):
        sys.audit("os.mkdir", folder, 0o777, _HERE)


def _write(path: str) -> None:
    _make_folders(os.path.dirname(path))
    sys.audit("open", path, "w", os.O_WRONLY)


def _starting_with(prefix: str) -> str:
    folder, name = os.path.split(prefix)
    return glob.escape(os.path.join(os.path.realpath(folder), name))


def _create(prefix: str, *patterns: str) -> None:
    _make_folders(os.path.dirname(prefix))
    for pattern in patterns:
        sys.audit(CREATING, _starting_with(prefix) + pattern)


def _read_bundle(prefix: str) -> None:
    _read(f"{prefix}.index")


def _write_bundle(prefix: str) -> None:
    for pattern in (".index*", ".data-*"):
        for path in glob.glob(_starting_with(prefix) + pattern):
            _write(path)
        _create(prefix, pattern)


def _cache(prefix: str) -> None:
    _read_bundle(prefix)
    _create(
        prefix, *(shard + end for shard in ("", "_[0-9]*") for end in (".index*", ".data-*", ".lockfile"))
    )


def _write_events(folder: str) -> None:
    _create(os.path.join(folder, "events.out.tfevents."), f"*.{os.getpid()}.*")


def _write_snapshot(folder: str) -> None:
    sys.audit("os.listdir", folder)
    for path in glob.glob(_starting_with(os.path.join(folder, "")) + "**/*.metadata", recursive=True):
        _write(path)
    _create(os.path.join(folder, ""), "[0-9]*/**", "*.metadata*")


def _copy(source: str, target: str) -> None:
    _read(source)
    _write(os.path.join(target, os.path.basename(source)) if os.path.isdir(target) else target)


# Each takes the paths that are the function's first arguments.
_FUNCTIONS: dict[str, tuple[int, Callable[..., object]]] = {
    "BufferedInputStream": (1, _read),
    "WritableFile": (1, _write),
    "FileExists": (1, os.path.exists),
    "GetChildren": (1, partial(sys.audit, "os.listdir")),
    "GetMatchingFiles": (1, lambda pattern: sys.audit("os.listdir", os.path.dirname(pattern))),
    "CreateDir": (1, _make_folders),
    "RecursivelyCreateDir": (1, _make_folders),
    "DeleteFile": (1, lambda path: sys.audit("os.remove", path, _HERE)),
    "DeleteRecursively": (1, partial(sys.audit, "shutil.rmtree")),
    "RenameFile": (2, lambda old, new: sys.audit("os.rename", old, new, _HERE, _HERE)),
    "CopyFile": (2, _copy),
}
# With the input that holds the paths.
_WRITING_OPS: dict[str, tuple[int, Callable[[str], None]]] = {
    "WriteFile": (0, _write),
    "SaveV2": (0, _write_bundle),
    "MergeV2Checkpoints": (1, _write_bundle),
    "CreateSummaryFileWriter": (1, _write_events),
    "DatasetToTFRecord": (1, _write),
    **dict.fromkeys(("CacheDataset", "CacheDatasetV2"), (1, _cache)),
    **dict.fromkeys(("SaveDataset", "SaveDatasetV2", "SnapshotDatasetV2"), (1, _write_snapshot)),
}
_OPS = _WRITING_OPS | {"RestoreV2": (0, _read_bundle), "ReadFile": (0, _read), "TFRecordDataset": (0, _read)}


def _announce(handler: Callable[..., object], *given: Any) -> None:
    paths = [os.fsdecode(path).removeprefix("file://") for path in given]
    if all(path and "://" not in path for path in paths):
        handler(*paths)


def _announce_each(handler: Callable[[str], None], paths: Any) -> Any:
    for path in np.asarray(paths, object).flat:
        _announce(handler, path)
    return paths


def _announce_call(count: int, handler: Callable[..., object], original: Any, /, *args: Any) -> Any:
    _announce(handler, *args[:count])
    return original(*args)


def _announce_op(call: Call, proceed: Proceed) -> list[Tensor]:
    index, handler = _OPS[call.type]
    _announce_each(handler, call.inputs[index].numpy())
    return proceed(call)


def _announcing(type: str, inputs: Sequence[Tensor]) -> list[Tensor]:
    """A path that a graph computes is known only as it runs, so it passes through Python on its way."""
    (index, handler), inputs = _WRITING_OPS[type], list(inputs)
    paths = inputs[index]
    if (known := tf.get_static_value(paths)) is not None:
        _announce_each(handler, known)
    elif tf.inside_function() and not internals.is_exporting():
        inputs[index] = tf.numpy_function(partial(_announce_each, handler), [paths], tf.string)
        inputs[index].set_shape(paths.shape)
    return inputs


def announce_accesses() -> None:
    for name, (count, handler) in _FUNCTIONS.items():
        patch(internals.native_files, name)(partial(_announce_call, count, handler))
    internals.intercept(_OPS.__contains__, _announce_op)

    @patch(*internals.CREATE_NODE)
    def create(
        original: Callable[..., Any], graph: Any, op_type: str, inputs: Any, *args: Any, **kw: Any
    ) -> Any:
        return original(
            graph, op_type, _announcing(op_type, inputs) if op_type in _WRITING_OPS else inputs, *args, **kw
        )

    @patch(tf.io.TFRecordWriter, "__init__")
    def open_records(original: Callable[..., None], writer: Any, path: Any, options: Any = None) -> None:
        _announce(_write, path)
        original(writer, path, options)


def arrange_listings(probe: "Probe") -> None:
    """`Dataset.list_files` and `tf.io.matching_files` sort theirs."""
    for name in ("GetChildren", "GetMatchingFiles"):
        patch(internals.native_files, name)(lambda original, path: arranged(probe, original(path)))
