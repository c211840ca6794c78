"""Reads a directory of `torch.distributed.checkpoint`, and assembles each tensor from its chunks."""

import math
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from samebits.diagnosis.files.buffers import Stream, cut, map_path, unzipped
from samebits.diagnosis.files.checkpoints import read_zip
from samebits.diagnosis.files.contents import Contents, Entries, join_names
from samebits.diagnosis.files.pickles import Record, unpickle
from samebits.diagnosis.files.refusals import Refused
from samebits.diagnosis.tensors.arrays import Array

METADATA_NAME = ".metadata"
DATA_SUFFIX = ".distcp"


def read_distributed_checkpoint(metadata_path: Path) -> Entries:
    @cache
    def map_data_file(name: str) -> Any:
        if Path(name).name != name:
            raise Refused(f"keeps data in {name}, which is outside its directory")
        return map_path(metadata_path.with_name(name))

    metadata = _get_attributes(unpickle(Stream(map_path(metadata_path))))
    chunks_by_name: dict[str, list[tuple[Any, Contents]]] = defaultdict(list)
    for index, storage in (map(_get_attributes, item) for item in metadata["storage_data"].items):
        data = cut(map_data_file(storage["relative_path"]), storage["offset"], storage["length"])
        chunks_by_name[index["fqn"]].append((index.get("offset"), read_zip(unzipped(data))))
    for name, description in metadata["state_dict_metadata"].items:
        chunks = chunks_by_name[name]
        if len(chunks) == 1:
            yield from ((join_names(name, key), entry) for key, entry in chunks[0][1].items())
        else:
            yield name, _assemble_tensor(name, _get_attributes(description)["size"].args[0], chunks)


def _get_attributes(record: Record) -> dict[str, Any]:
    return dict(record.state.items)


def _assemble_tensor(name: str, shape: tuple[int, ...], chunks: list[tuple[Any, Contents]]) -> Array:
    parts = [(offset.args[0], part) for offset, contents in chunks if isinstance(part := contents[""], Array)]
    if not parts or sum(part.stored.size for _, part in parts) != math.prod(shape):
        raise ValueError(f"the chunks of {name} do not fill its shape {shape}")
    values = np.empty(shape, parts[0][1].stored.dtype)
    for offsets, part in parts:
        bounds = zip(offsets, part.stored.shape, strict=True)
        values[tuple(slice(start, start + size) for start, size in bounds)] = part.stored
    return Array(parts[0][1].dtype, values)
