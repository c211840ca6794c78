"""Reads plain pickles, joblib files, and the pickle and storages that `torch.save` writes."""

from typing import Any

import numpy as np

from samebits.diagnosis.files.buffers import Buffer, Stream, cut, element
from samebits.diagnosis.files.contents import Contents
from samebits.diagnosis.files.pickled_arrays import read_joblib_array
from samebits.diagnosis.files.pickled_objects import Storage, flatten
from samebits.diagnosis.files.pickles import unpickle
from samebits.diagnosis.files.refusals import Refused

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")

# The other storages are named as their dtypes are.
_STORAGE_DTYPES = {
    "double": "float64",
    "float": "float32",
    "half": "float16",
    "long": "int64",
    "int": "int32",
    "short": "int16",
    "char": "int8",
    "byte": "uint8",
    "untyped": "uint8",
    "complexdouble": "complex128",
    "complexfloat": "complex64",
}


def read_pickles(data: Buffer) -> Contents:
    """Repeated calls of `pickle.dump` write several pickles to one file."""
    stream, roots = Stream(data), []
    while stream.tell() < len(data):
        roots.append(unpickle(stream, after_build=read_joblib_array, reducers=_REDUCERS))
    return flatten([("", roots[0] if len(roots) == 1 else roots)])


def is_checkpoint(members: dict[str, Buffer]) -> bool:
    directory, *others = {name.partition("/")[0] for name in members}
    has_version = f"{directory}/version" in members or f"{directory}/.data/version" in members
    return not others and has_version and f"{directory}/data.pkl" in members


def read_zip(members: dict[str, Buffer]) -> Contents:
    inside = {name.partition("/")[2]: data for name, data in members.items()}
    byte_order = ">" if "byteorder" in inside and inside["byteorder"][:4].tobytes() == b"big" else "<"

    def load(part: str) -> Any:
        storages = _Storages()
        root = unpickle(Stream(inside[f"{part}.pkl"]), storages.refer)
        for key, storage in storages.items():
            if f"{part}/{key}" not in inside:
                raise ValueError(f"storage {key} is missing")
            storage.data, storage.byte_order = cut(inside[f"{part}/{key}"], 0, storage.size), byte_order
        return root

    # TorchScript keeps the weights of a frozen model apart.
    constants = [("constants", load("constants"))] if "constants.pkl" in inside else []
    return flatten([("", load("data")), *constants])


def read_legacy(data: Buffer) -> Contents:
    return flatten([("", _load_legacy(data))])


def _load_legacy(data: Buffer) -> Any:
    """The format before PyTorch 1.6: five pickles, then each storage behind its length."""
    stream, storages = Stream(data), _Storages()
    _magic, _version, _system, root, keys = (unpickle(stream, storages.refer) for _ in range(5))
    if not all(isinstance(key, str) for key in keys) or sorted(keys) != sorted(storages):
        raise ValueError("it lists other storages than its tensors use")
    position = stream.tell()
    for storage in (storages[key] for key in keys):
        storage.data = cut(data, position + 8, storage.size)
        position += 8 + storage.size
    return root


# A plain pickle embeds each storage as a legacy checkpoint, whose keys are memory addresses.
_REDUCERS = {"torch.storage._load_from_bytes": lambda data: _load_legacy(np.frombuffer(data, np.uint8))}


class _Storages(dict[str, Storage]):
    def refer(self, reference: tuple[Any, ...]) -> Any:
        if reference[0] == "module":  # A class, with its source.
            return reference[1]
        _, kind, key, _device, length, *view = reference
        if any(view):
            raise Refused("has a view of a storage, which only PyTorch before 1.0 wrote")
        if not (isinstance(key, str) and isinstance(length, int)):
            raise ValueError("a storage has no key or no length")
        name = kind.name.rpartition(".")[2].removesuffix("Storage").lower()
        dtype = _STORAGE_DTYPES.get(name, name)
        storage = Storage(dtype, length * element(dtype).itemsize)
        # Only empty storages can share a key and differ in dtype.
        known = self.setdefault(key, storage)
        return known if storage.size else storage
