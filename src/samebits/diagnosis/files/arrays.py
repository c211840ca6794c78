"""Reads the formats that are a header and raw data: .npy, .npz and .safetensors."""

import math
from typing import Any

import msgspec
from numpy.lib import format as npy

from samebits.diagnosis.files.buffers import Buffer, Stream, cut, dense, element
from samebits.diagnosis.files.contents import Contents, from_numpy
from samebits.diagnosis.files.pickled_objects import flatten
from samebits.diagnosis.files.pickles import unpickle
from samebits.diagnosis.files.refusals import MAX_HEADER_BYTES, Refused, check_limit
from samebits.diagnosis.tensors.arrays import Array

_SAFETENSORS_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F4": "float4_e2m1fn_x2",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
} | {
    f"{kind[0].upper()}{bits}": f"{kind}{bits}"
    for kind in ("float", "int", "uint")
    for bits in (8, 16, 32, 64)
}


class _Placed(msgspec.Struct):
    dtype: str
    shape: list[int]
    data_offsets: tuple[int, int]


def read_npy(data: Buffer) -> Contents:
    return _read_array("", data)


def read_npz(members: dict[str, Buffer]) -> Contents:
    return {
        name: entry
        for member_name, data in members.items()
        for name, entry in _read_array(member_name.removesuffix(".npy"), data).items()
    }


def _read_array(name: str, data: Buffer) -> Contents:
    stream = Stream(data)
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream)[0] == 1 else npy.read_array_header_2_0
    shape, fortran, dtype = read_header(stream)
    if dtype.hasobject:
        contents = flatten([(name, unpickle(stream))])
    else:
        size = math.prod(shape) * dtype.itemsize
        contents = {name: from_numpy(dense(cut(data, stream.tell(), size), dtype, shape, fortran))}
        stream.seek(size, 1)
    if stream.tell() < len(data):
        raise Refused("has more data after its first array. Save several arrays with numpy.savez")
    return contents


def read_safetensors(data: Buffer) -> Contents:
    size = int.from_bytes(data[:8].data, "little")
    check_limit(size, MAX_HEADER_BYTES, "bytes in a header")
    header = msgspec.json.decode(cut(data, 8, size).data, type=dict[str, Any])
    metadata = header.pop("__metadata__", None) or {}
    # "format" only names the framework that wrote the file.
    found: Contents = {f"__metadata__.{key}": repr(text) for key, text in metadata.items() if key != "format"}
    body, covered = data[8 + size :], 0
    for name, placed in msgspec.convert(header, dict[str, _Placed]).items():
        dtype, (start, end) = _SAFETENSORS_DTYPES.get(placed.dtype, placed.dtype), placed.data_offsets
        if placed.dtype == "F4":  # It counts values, where PyTorch counts pairs.
            placed.shape[-1] //= 2
        found[name] = Array(dtype, dense(cut(body, start, end - start), element(dtype), placed.shape))
        covered += end - start
    if covered != len(body):
        raise ValueError(f"its header describes {covered:,} bytes of data, and it has {len(body):,}")
    return found
