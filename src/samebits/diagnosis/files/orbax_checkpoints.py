"""Reads the arrays of an Orbax checkpoint, whose OCDBT store has random file names and commit times."""

import json
from pathlib import Path

from samebits.diagnosis.files.buffers import describe_bytes, open_text
from samebits.diagnosis.files.contents import Entries, Source, from_library_array
from samebits.diagnosis.files.nested_values import split_value
from samebits.diagnosis.files.refusals import Refused

MANIFEST_NAME = "manifest.ocdbt"
COMMIT_MESSAGE = b"Checkpoint commit was successful to "
_DRIVERS = {".zarray": "zarr", "zarr.json": "zarr3"}


def read_ocdbt(manifest_path: Path) -> Entries:
    try:
        import tensorstore
    except ImportError:
        raise Refused("is an OCDBT store. Install tensorstore to compare those") from None
    spec = {"driver": "ocdbt", "base": {"driver": "file", "path": f"{manifest_path.parent.absolute()}/"}}
    store = tensorstore.KvStore.open(spec).result()
    keys = [key.decode().partition("/") for key in store.list().result()]
    drivers = {name: _DRIVERS[rest] for name, _, rest in keys if rest in _DRIVERS}
    for name, driver in drivers.items():
        array = tensorstore.open({"driver": driver, "kvstore": spec | {"path": f"{name}/"}}, write=False)
        yield name, from_library_array(array.result().read().result())
    for key in ("".join(parts) for parts in keys if parts[0] not in drivers):
        yield key, describe_bytes(store[key])


def read_commit_marker(source: Source) -> Entries:
    """The rest of the file is the checkpoint's own path."""
    yield "", COMMIT_MESSAGE.decode()


def read_checkpoint_metadata(source: Source) -> Entries:
    document = json.load(open_text(source.data))
    return split_value("", {key: value for key, value in document.items() if "timestamp" not in key})
