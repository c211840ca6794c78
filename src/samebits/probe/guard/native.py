"""The functions that open a file in C or Rust, where Python raises no audit event."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

from wrapt import register_post_import_hook

from samebits.probe.patches import patch

Opening = Callable[[Any, bool], None]
"""Takes a path, and whether it is about to be written."""


class _Native(NamedTuple):
    module: str
    function: str
    position: int
    keyword: str
    writes: Callable[[tuple[Any, ...], dict[str, Any]], bool] = lambda args, kwargs: True


def _reads_only(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return False


def _hdf5_writes(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return (args[2] if len(args) > 2 else kwargs.get("mode", "r")) not in ("r", None)


_NATIVE = (
    _Native("torch", "_C.PyTorchFileWriter.__init__", 1, "file_name"),
    _Native("torch", "_C.ScriptModule.save", 1, "filename"),
    _Native("torch", "_C.ScriptFunction.save", 1, "filename"),
    _Native("torch", "distributed.FileStore.__init__", 1, "file_name"),
    _Native("safetensors", "serialize_file", 1, "filename"),
    _Native("safetensors", "safe_open", 0, "filename", _reads_only),
    _Native("tokenizers", "Tokenizer.save", 1, "path"),
    _Native("h5py", "File.__init__", 1, "name", _hdf5_writes),
    _Native("dbm.gnu", "open", 0, "filename"),
    _Native("cv2", "imwrite", 0, "filename"),
    _Native("pyarrow.parquet", "ParquetWriter.__init__", 1, "where"),
    _Native("pyarrow.feather", "write_feather", 1, "dest"),
    *(
        _Native("polars", f"DataFrame.write_{name}", 1, "file")
        for name in ("csv", "ipc", "json", "ndjson", "parquet")
    ),
    _Native("xgboost", "Booster.save_model", 1, "fname"),
    _Native("soundfile", "write", 0, "file"),
)


def watch_native(opening: Opening) -> None:
    for native in _NATIVE:
        register_post_import_hook(partial(_watch, native, opening), native.module)


def _watch(native: _Native, opening: Opening, module: Any) -> None:
    *owners, name = native.function.split(".")
    owner = reduce(lambda outer, inner: getattr(outer, inner, None), owners, module)
    if not hasattr(owner, name):
        return

    @patch(owner, name)
    def call(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        path = args[native.position] if len(args) > native.position else kwargs.get(native.keyword)
        opening(path, native.writes(args, kwargs))
        return original(*args, **kwargs)
