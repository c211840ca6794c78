"""Notes what a rank sends to the others, which tells its own differences from those that it received."""

import os
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from samebits.probe import arrays
from samebits.probe.backlog import Backlog, Later
from samebits.probe.digesting import blocks_of, digest_of
from samebits.probe.fingerprints import content_digest
from samebits.recording.digest import combine
from samebits.recording.events import SENT_BYTES, Event, Exchange, Exchanged

_BATCH = 4096
_MAX_NAMES_IN_A_LIST = 4
_Sent = int | Later


class ExchangeLog:
    def __init__(self, write: Callable[[Event], None], backlog: Backlog, position: Callable[[], int]) -> None:
        self._write, self._backlog, self._position = write, backlog, position
        self._pending: list[tuple[Exchange, _Sent]] = []
        self._written: list[Exchange] = []

    def note(self, exchange: Exchange, sent: Sequence[Any]) -> None:
        deferred = arrays.summarise_later(sent)
        self._pending.append(
            (exchange, deferred[0] if deferred else digest_of(blocks_of([("", t) for t in sent])))
        )
        if len(self._pending) >= _BATCH:
            self.flush()

    def flush(self) -> None:
        if self._pending:
            pending, self._pending = self._pending, []
            awaited = [sent for _, sent in pending if not isinstance(sent, int)]
            self._backlog.add(awaited, partial(self._write_batch, self._position(), pending))

    def _write_batch(self, position: int, pending: list[tuple[Exchange, _Sent]]) -> None:
        exchanges = [exchange for exchange, _ in pending]
        digests = b"".join(_shortened(sent) for _, sent in pending)
        self._write(Exchanged(position, None if exchanges == self._written else exchanges, digests))
        self._written = exchanges


def without_names(objects: Sequence[Any]) -> bytes:
    """Stands in for objects that are broadcast. The name of a run or its folder differs, and does no harm.

    A longer list of texts does count, since it may be a vocabulary or the order of the data.
    """

    def is_name(path: str, value: object) -> bool:
        place = path.rpartition(".")[2]
        is_listed = place.isdecimal() and int(place) >= _MAX_NAMES_IN_A_LIST
        return isinstance(value, str | os.PathLike) and not is_listed

    found = arrays.leaves([vars(item) if isinstance(item, Namespace) else item for item in objects])
    return b"".join(content_digest(value) for path, value in found if not is_name(path, value))


def _shortened(sent: _Sent) -> bytes:
    digest = sent if isinstance(sent, int) else combine(own for own, _ in sent.result())
    return digest.to_bytes(8, "little")[:SENT_BYTES]
