"""Decompresses gzip, bzip2, xz and zlib data, and lists the members of tar archives."""

import bz2
import gzip
import lzma
import re
import tarfile
import zlib
from collections.abc import Iterator

import numpy as np

from samebits.diagnosis.files.buffers import Buffer, cut, open_binary, spool_blocks
from samebits.diagnosis.files.contents import deduplicate_names
from samebits.diagnosis.files.refusals import Refused, check_expansion

_BLOCK_BYTES = 1 << 20
_GZIP, _XZ = b"\x1f\x8b\x08", b"\xfd7zXZ\0"
_BZIP2 = re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P)")
_ZLIB = b"x\x01", b"x^", b"x\x9c", b"x\xda"


def is_compressed(head: bytes) -> bool:
    if not head.startswith(_ZLIB):
        return head.startswith((_GZIP, _XZ)) or _BZIP2.match(head) is not None
    try:  # Arbitrary binary data can begin with zlib's two-byte signature.
        return bool(zlib.decompressobj().decompress(head, _BLOCK_BYTES))
    except zlib.error:
        return False


def decompress(data: Buffer) -> Buffer:
    def read_checked_blocks() -> Iterator[bytes]:
        size = 0
        for block in _decompress_blocks(data):
            check_expansion(size := size + len(block), len(data), "once decompressed")
            yield block

    return spool_blocks(read_checked_blocks())


def _decompress_blocks(data: Buffer) -> Iterator[bytes]:
    head, file = data[:8].tobytes(), open_binary(data)
    if not head.startswith(_ZLIB):
        module = gzip if head.startswith(_GZIP) else lzma if head.startswith(_XZ) else bz2
        with module.open(file) as stream:
            yield from iter(lambda: stream.read(_BLOCK_BYTES), b"")
        return
    decompressor = zlib.decompressobj()
    while not decompressor.eof:
        compressed = decompressor.unconsumed_tail or file.read(_BLOCK_BYTES)
        block = decompressor.decompress(compressed, _BLOCK_BYTES)
        if not (compressed or block or decompressor.eof):
            raise ValueError("its zlib stream has no end marker")
        yield block
    if decompressor.unused_data or file.read(1):
        raise ValueError("it has data after its zlib stream")


def list_tar_members(data: Buffer) -> Iterator[tuple[str, Buffer]]:
    """The content of a link is its target's name."""
    with tarfile.open(fileobj=open_binary(data), mode="r:") as archive:
        members = sorted((member for member in archive if not member.isdir()), key=lambda member: member.name)
    for name, member in zip(deduplicate_names(member.name for member in members), members, strict=True):
        if member.issparse():
            raise Refused(f"has the sparse tar member {name}")
        if member.isfile():
            yield name, cut(data, member.offset_data, member.size)
        else:
            yield f"{name} (link)", np.frombuffer(member.linkname.encode(errors="surrogateescape"), np.uint8)
