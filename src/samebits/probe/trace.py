"""Records the ops of a framework whose tensors never change, one call for each op."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from samebits.probe import arrays
from samebits.probe.float64.grading import Grader, Wide
from samebits.probe.numbers import floats_of
from samebits.probe.oplog import BATCH, KEPT_OUTPUTS, Where, summarise
from samebits.probe.window import OpWindow
from samebits.recording.digest import Block, digest_bytes
from samebits.recording.events import Audit, Detail

Keyed = Sequence[tuple[int, Any]]
"""Tensors, each with a key that tells it from all others that are alive. See `OpWindow.buffers`."""


@dataclass(slots=True)
class Operation:
    name: str
    where: Where
    inputs: Keyed
    outputs: Keyed
    attributes: object = None
    """The arguments that are not tensors. Their `repr` must be the same in every run."""
    random: bool = False
    pointwise: bool = False
    in_float64: Callable[[list[Any]], Sequence[NDArray[Any] | None]] | None = None
    """Runs it on the CPU on other inputs, in which floating-point tensors are float64 NumPy arrays.

    It gives None for an output that is not float64, and nothing at all if there is no such kernel.
    """


class Trace:
    def __init__(self, window: OpWindow) -> None:
        self.window = window
        self._grader = Grader() if window.window.whole else None

    def note(self, op: Operation) -> None:
        log, blocks = self.window.log, [arrays.read(value) for _, value in op.outputs]
        if outputs := [block for block in blocks if block]:
            optional = self._describe(op, blocks) if self.window.window.inputs else ()
            written, read = [key for key, _ in op.outputs], [key for key, _ in op.inputs]
            log.notes.append((op, op.where, summarise(outputs), written, read, optional))
            op.inputs = op.outputs = ()  # The note waits for its batch, and must keep no tensor alive.
            op.in_float64 = None
            if len(log.notes) >= BATCH:
                log.drain()

    def alias(self, key: int, source: int | None) -> None:
        """Says that a tensor has the values of another or, with None, that no recorded op made it."""
        self.window.log.alias(key, source)

    def _describe(self, op: Operation, outputs: list[Block | None]) -> tuple[int, Detail | None]:
        log, inputs = self.window.log, [arrays.read(value) for _, value in op.inputs]
        digests = [digest_bytes(block.data) if block else None for block in inputs]
        everything = digest_bytes(repr([op.attributes, digests]).encode())
        if self._grader is None:
            return everything, None
        foreign = [
            d if log.writer_of(key) is None else None for (key, _), d in zip(op.inputs, digests, strict=True)
        ]
        values = [log.values(block) for block in outputs[:KEPT_OUTPUTS] if block]
        scalars = digest_bytes(repr(op.attributes).encode())
        return everything, Detail(values, scalars, foreign, self._audit(self._grader, op, inputs, outputs))

    @staticmethod
    def _audit(
        grader: Grader, op: Operation, inputs: list[Block | None], outputs: list[Block | None]
    ) -> Audit | None:
        run, sizes = op.in_float64, [len(block.data) // block.item_size for block in inputs if block]
        if run is None or op.random or not grader.wants(op.name, sizes):
            return None
        given = [*map(floats_of, inputs)]

        def reference(change: Callable[[Wide], Wide]) -> Sequence[NDArray[Any] | None]:
            pairs = zip(given, op.inputs, strict=True)
            return run(
                [change(found.values.astype(float)) if found else value for found, (_, value) in pairs]
            )

        graded = grader.grade(
            op.name, op.pointwise, [*filter(None, given)], [*map(floats_of, outputs)], reference
        )
        return graded.audit if graded else None
