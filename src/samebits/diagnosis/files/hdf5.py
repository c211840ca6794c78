"""Reads the datasets and attributes of an HDF5 file, such as the weights that Keras saves."""

import sys
from typing import Any

import numpy as np

from samebits.diagnosis.files.buffers import Buffer, Stream
from samebits.diagnosis.files.contents import Contents, from_numpy
from samebits.diagnosis.files.refusals import MAX_ENTRIES, Refused, check_expansion, check_limit
from samebits.diagnosis.tensors.arrays import Array

IN_KERAS_ARCHIVE = "model.weights.h5"
_KERAS_ATTRIBUTES = "backend", "keras_version", "model_config", "training_config"
"""They hold versions, generated layer names and object ids."""


def read_hdf5(data: Buffer) -> Contents:
    try:
        import h5py
    except ImportError:
        raise Refused("is an HDF5 file. Install h5py to compare those") from None
    datasets: dict[str, Any] = {}
    attributes: Contents = {}

    def visit(name: str, link: Any) -> None:
        check_limit(len(datasets), MAX_ENTRIES, "entries")
        item = file[name] if isinstance(link, h5py.HardLink) else None
        dataset = item if isinstance(item, h5py.Dataset) else None
        if isinstance(link, h5py.ExternalLink) or (dataset and (dataset.external or dataset.is_virtual)):
            raise Refused(f"keeps {name} in another file, which samebits does not open")
        if dataset:
            datasets[name] = dataset
        if item is not None:
            attributes.update(_read_attributes(name, item))

    with h5py.File(Stream(data), "r") as file:
        attributes.update(_read_attributes("", file))
        file.visititems_links(visit)
        check_expansion(sum(one.nbytes for one in datasets.values()), len(data), "once decompressed")
        # With dots, as in a state dict, unless two names would then fall together.
        dotted = {name.replace("/", "."): dataset for name, dataset in datasets.items()}
        named = dotted if len(dotted) == len(datasets) else datasets
        return {name: _entry(dataset) for name, dataset in named.items()} | attributes


def _read_attributes(name: str, item: Any) -> Contents:
    ignored = _KERAS_ATTRIBUTES if "keras_version" in item.attrs else ()
    is_keras_layer = name.rpartition("/")[2] == "vars"  # Its `name` attribute is generated.
    contents: Contents = {}
    for key in item.attrs:
        if key not in ignored and not (is_keras_layer and key == "name"):
            values = np.asarray(item.attrs[key])
            value = values.tolist()
            if values.ndim and not values.dtype.hasobject:
                contents[f"{name}@{key}"] = from_numpy(values)
            elif (key, value) != ("dtype", "bfloat16"):
                contents[f"{name}@{key}"] = value if isinstance(value, float) else repr(value)
    return contents


def _entry(dataset: Any) -> Array | str:
    values = np.asarray(dataset[()])
    if dataset.attrs.get("dtype") == "bfloat16":  # HDF5 lacks it, so Keras stores the bits.
        return Array("bfloat16", values.view(np.uint16))
    if not values.dtype.hasobject:
        return from_numpy(values)
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):  # Elements can be arrays.
        return repr(values.tolist())
