"""Writes one thread's ops, each with the ops that fed it.

Between two large ops the caches hold nothing of the interpreter, and Python runs several times slower. So an
adapter only notes what will be gone a moment later, and the rest is done here, in batches.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, cast

from samebits.probe.backlog import Backlog, Later
from samebits.recording.digest import Block, combine, digest_bytes, excerpt, sample
from samebits.recording.events import Detail, Event, Op, Ops, Place, Site, Values
from samebits.recording.frames import encode

BATCH = 256
KEPT_OUTPUTS = 4
COMPILED_MODULE = "<compiled>"
"""The module path of an op that compiled code calls. The fused kernels around it are not recorded."""
GRADIENTS_CALL = "<gradients>"
"""The name of the `Called` event whose inputs are the gradients of the first optimizer step."""
# Shapes and addresses that keep changing would otherwise fill the memory.
_MAX_PLACES = 50_000
_MAX_BUFFERS = 200_000
_MAX_PIECES = 512
_WHOLE_BYTES = 128 << 20
_WHOLE_TENSOR_BYTES = 8 << 20


class Named(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def random(self) -> bool: ...


class Piece(NamedTuple):
    """Part of a buffer, such as one gradient in a bucket of many."""

    buffer: int
    offset: int


Where = tuple[Site | None, str | None, bool]
"""A line, the path of the module that was running, and whether this is their backward pass."""
_NOWHERE: Where = None, None, False
Summary = tuple[int | Later, bytes, Any, Sequence[int]]
"""Digest, sample, dtype and shape. A device delivers the first two later."""
Note = tuple[
    Named | None,
    Where,
    Summary | None,
    Sequence[int | Piece],
    Sequence[int],
    tuple[int | None, Detail | None] | tuple[()],
]
"""The op, where it ran, its outputs, the buffers that it wrote and read, and the optional fields of `Op`.

Without a summary, the buffers that it wrote hold a copy of the one that it read, or no meaningful values.
"""


def summarise(outputs: Sequence[Block]) -> Summary:
    first, digest = outputs[0], _one_digest([digest_bytes(block.data) for block in outputs])
    return digest, sample(first.data, first.item_size), first.dtype, first.shape


def _one_digest(digests: Sequence[int]) -> int:
    return digests[0] if len(digests) == 1 else combine(digests)


class OpLog:
    def __init__(self, write: Callable[..., None], thread: int, backlog: Backlog | None = None) -> None:
        self.notes: list[Note] = []
        self.count = 0
        self._write, self._backlog = write, backlog
        self._thread = thread
        self._position = 0
        self._places: dict[tuple[object, ...], int] = {}
        self._writers: dict[int, int | None] = {}
        self._pieces: dict[int, dict[int, int]] = {}
        """Of buffers that were filled in pieces, the op that wrote at each offset."""
        self._whole_budget = _WHOLE_BYTES

    def move_to(self, position: int) -> None:
        self.drain()
        self._position = position

    def writer_of(self, buffer: int) -> int | None:
        """The number of the op that last wrote it."""
        self.drain()
        return self._writers.get(buffer)

    def alias(self, buffer: int, source: int | None) -> None:
        """It holds a copy of `source` or, with None, values from outside."""
        self.notes.append((None, _NOWHERE, None, (buffer,), (-1 if source is None else source,), ()))

    def is_unwritten(self, buffer: int) -> bool:
        return self.writer_of(buffer) is None and buffer in self._writers

    def values(self, block: Block) -> Values:
        whole = len(block.data) <= min(self._whole_budget, _WHOLE_TENSOR_BYTES)
        data = bytes(block.data) if whole else excerpt(block.data, block.item_size)
        self._whole_budget -= len(data)
        return Values(block.dtype, tuple(block.shape), data)

    def drain(self) -> None:
        if not self.notes:
            return
        notes, self.notes = self.notes, []
        writers, places, pieces = self._writers, self._places, self._pieces
        if len(writers) > _MAX_BUFFERS:
            writers.clear()
            pieces.clear()
        if len(places) > _MAX_PLACES:
            places.clear()
        events: list[Event] = []
        ops: list[Op] = []
        awaited: list[tuple[Op, Later]] = []
        for op, where, summary, written, read, optional in notes:
            number = None
            if op and summary:
                digest, picked, dtype, shape = summary
                key = op.name, where, dtype, shape
                if (place := places.get(key)) is None:
                    place = places[key] = len(places)
                    name = str(dtype).rpartition(".")[2]
                    events.append(Place(place, self._thread, op.name, *where, op.random, name, tuple(shape)))
                number = self.count
                self.count += 1
                feeds = {number - source for source in map(writers.get, read) if source is not None}
                if pieces and not any(isinstance(buffer, Piece) for buffer in written):
                    feeds.update(number - source for own in read for source in pieces.get(own, {}).values())
                ops.append(Op(place, 0, picked, sorted(feeds), *optional))
                if isinstance(digest, int):
                    ops[-1].digest = digest
                else:
                    awaited.append((ops[-1], digest))
            elif read and (number := writers.get(read[0])) is None:
                for forgotten in (writers, pieces):
                    forgotten.pop(cast(int, written[0]), None)
                continue
            for buffer in written:
                if isinstance(buffer, Piece):
                    buffer = self._add_piece(buffer, number)
                elif pieces and buffer not in read:
                    pieces.pop(buffer, None)
                writers[buffer] = number
        if ops:
            write = partial(self._write_batch, events, self._position, ops, awaited)
            self._backlog.add([later for _, later in awaited], write) if self._backlog else write()

    def _add_piece(self, piece: Piece, number: int | None) -> int:
        known = self._pieces.setdefault(piece.buffer, {})
        if number is not None and (len(known) < _MAX_PIECES or piece.offset in known):
            known[piece.offset] = number
        return piece.buffer

    def _write_batch(
        self, places: list[Event], position: int, ops: list[Op], awaited: list[tuple[Op, Later]]
    ) -> None:
        for op, later in awaited:
            digests, samples = zip(*later.result(), strict=True)
            op.digest, op.sample = _one_digest(digests), samples[0]
        self._write(*places, Ops(self._thread, position, len(ops), encode(ops)))
