"""Append-only logs of MessagePack records, each behind its length.

A writer can die at any byte. Whatever precedes the tear is still read.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from samebits.errors import SamebitsError

Record = TypeVar("Record")

MAX_RECORD_BYTES = 256 << 20
_LENGTH_BYTES = 4
encode = msgspec.msgpack.Encoder().encode


def frame(record: object) -> bytes:
    body = encode(record)
    return len(body).to_bytes(_LENGTH_BYTES, "little") + body


class LogReader(Generic[Record]):
    """Follows a log that may still be growing."""

    def __init__(self, path: Path, record_type: Any) -> None:
        self._path = path
        self._decode = msgspec.msgpack.Decoder(record_type).decode
        self._offset = 0
        self.torn = False

    def read_new(self) -> Iterator[Record]:
        with self._path.open("rb") as log:
            log.seek(self._offset)
            while prefix := log.read(_LENGTH_BYTES):
                length = int.from_bytes(prefix, "little")
                if length > MAX_RECORD_BYTES:
                    raise self._damaged(f"a record is larger than the limit of {MAX_RECORD_BYTES >> 20} MB")
                body = log.read(length)
                if len(prefix) + len(body) < _LENGTH_BYTES + length:
                    break
                try:
                    record = self._decode(body)
                except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                    raise self._damaged(str(error)) from None
                self._offset += _LENGTH_BYTES + length
                yield record
            self.torn = log.tell() > self._offset

    def _damaged(self, reason: str) -> SamebitsError:
        return SamebitsError(f"{self._path} is damaged at byte {self._offset}: {reason}")
