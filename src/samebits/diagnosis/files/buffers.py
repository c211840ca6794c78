"""Files and the members of zip archives as mapped bytes, and tensors as checked views of those."""

import io
import mmap
import shutil
import stat
import struct
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from samebits.diagnosis.files.contents import Entries, Source
from samebits.diagnosis.files.refusals import Refused, check_expansion
from samebits.diagnosis.tensors.arrays import Array, stored_as
from samebits.diagnosis.tensors.chunks import release_pages

Buffer = NDArray[np.uint8]

_BLOCK_BYTES = 1 << 20
_RESIDENT_BYTES = 1 << 25
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_OPAQUE = dict.fromkeys(
    ("qint8", "quint8", "quint4x2", "quint2x4", "float4_e2m1fn_x2", "bits8", "bits1x8", "bits2x4", "bits4x2"),
    "u1",
) | {"bits16": "u2", "qint32": "u4"}


def mapped(file: IO[bytes]) -> Buffer:
    memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return np.ndarray(len(memory), np.uint8, memory)


def map_path(path: Path) -> Buffer:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise Refused("is not a regular file")
    with path.open("rb") as file:
        return mapped(file) if status.st_size else np.empty(0, np.uint8)


def spool_blocks(blocks: Iterable[bytes]) -> Buffer:
    """Concatenates `blocks` in a mapped temporary file."""
    with tempfile.TemporaryFile() as spool:
        spool.writelines(blocks)
        spool.flush()
        return mapped(spool) if spool.tell() else np.empty(0, np.uint8)


def cut(data: Buffer, start: int, size: int) -> Buffer:
    if not 0 <= start <= start + size <= len(data):
        raise ValueError(f"it names bytes {start:,} to {start + size:,} where there are {len(data):,}")
    return data[start : start + size]


class Stream(io.RawIOBase):
    """Reads a buffer as a file. `io.BytesIO` would copy it."""

    def __init__(self, data: Buffer) -> None:
        self.buffer, self.data, self.position = data, data.data, 0

    def read(self, size: int = -1) -> bytes:
        found = self.data[self.position : None if size < 0 else self.position + size]
        self.position += len(found)
        return bytes(found)

    def readinto(self, target: Any) -> int:
        found = self.read(len(target))
        target[: len(found)] = found
        if self.position % _RESIDENT_BYTES < len(found):
            release_pages(self.buffer)
        return len(found)

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = max(0, offset + (0, self.position, len(self.data))[whence])
        return self.position

    def tell(self) -> int:
        return self.position

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True


def open_binary(data: Buffer) -> IO[bytes]:
    return io.BufferedReader(Stream(data), 1 << 16)


def open_text(data: Buffer, start: int = 0) -> IO[str]:
    """Translates CRLF to LF."""
    return io.TextIOWrapper(open_binary(data[start:]), "utf-8-sig", "backslashreplace")


def read_line_chunks(data: Buffer, start: int = 0) -> Iterator[list[str]]:
    file = open_text(data, start)
    return iter(lambda: file.readlines(_BLOCK_BYTES), [])


def read_lines(source: Source) -> Entries:
    for lines in read_line_chunks(source.data):
        yield "", [line.removesuffix("\n") for line in lines]


def describe_bytes(data: Buffer | bytes | bytearray | memoryview) -> str:
    digest, view = xxhash.xxh3_64(), memoryview(data.data if isinstance(data, np.ndarray) else data)
    for start in range(0, len(view), _RESIDENT_BYTES):
        digest.update(view[start : start + _RESIDENT_BYTES])
        release_pages(data)
    return f"{len(view):,} bytes with the digest {digest.hexdigest()}"


def read_digest(source: Source) -> Entries:
    yield "", describe_bytes(source.data)


def unzipped(data: Buffer) -> dict[str, Buffer]:
    """Compressed members go to a temporary file, so that they take no more memory than the others."""
    if not zipfile.is_zipfile(Stream(data)):
        raise ValueError("the directory at the end of its zip archive is missing")
    with zipfile.ZipFile(Stream(data)) as archive, tempfile.TemporaryFile() as spool:
        members = [member for member in archive.infolist() if not member.is_dir()]
        if any(member.flag_bits & 1 for member in members):
            raise Refused("is encrypted")
        check_expansion(sum(member.file_size for member in members), len(data), "once decompressed")
        starts = []
        for member in members:
            if member.compress_type == zipfile.ZIP_STORED:
                starts.append(_data_start(data, member))
            elif member.compress_type == zipfile.ZIP_DEFLATED:
                starts.append(spool.tell())
                with archive.open(member) as source:
                    shutil.copyfileobj(source, spool)
            else:  # For the others, zipfile does not bound what one read expands to.
                raise Refused("is compressed with another method than deflate")
        spool.flush()
        inflated = mapped(spool) if spool.tell() else data[:0]
    found = {
        member.filename: cut(inflated if member.compress_type else data, start, member.file_size)
        for member, start in zip(members, starts, strict=True)
    }
    if len(found) < len(members):
        raise ValueError("two members of its zip archive have the same name")
    return found


def _data_start(data: Buffer, member: zipfile.ZipInfo) -> int:
    magic, name, extra = _LOCAL_HEADER.unpack(cut(data, member.header_offset, _LOCAL_HEADER.size).data)
    if magic != b"PK\x03\x04" or member.file_size != member.compress_size:
        raise ValueError(f"the zip header of {member.filename} is wrong")
    return int(member.header_offset + _LOCAL_HEADER.size + name + extra)


def element(dtype: str, byte_order: str = "<") -> np.dtype[Any]:
    """For a dtype as PyTorch names it."""
    stored = np.dtype(_OPAQUE[dtype]) if dtype in _OPAQUE else stored_as(dtype)
    if stored is None:
        raise Refused(f"holds a tensor of the unknown dtype {dtype[:40]!r}")
    return stored.newbyteorder(">" if byte_order == ">" else "<")


def dense(data: Buffer, stored: np.dtype[Any], shape: Sequence[int], fortran: bool = False) -> NDArray[Any]:
    """Where the elements fill `data`."""
    _check_counts(*shape)
    return data.view(stored).reshape(shape, order="F" if fortran else "C")


def strided(flat: Array, offset: int, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """The offset and the strides count elements."""
    _check_counts(offset, *shape, *strides)
    if 0 in shape:
        return Array(flat.dtype, np.empty(shape, flat.stored.dtype))
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if last >= len(flat.stored):
        raise ValueError(f"a tensor reaches element {last:,} of a storage of {len(flat.stored):,}")
    steps = [stride * flat.stored.itemsize for stride in strides]
    return Array(flat.dtype, np.ndarray(shape, flat.stored.dtype, flat.stored[offset:], 0, steps))


def _check_counts(*counts: int) -> None:
    if not all(isinstance(number, int) and number >= 0 for number in counts):
        raise ValueError("a tensor has an impossible shape, stride or offset")
