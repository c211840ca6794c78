"""Turns values into what a recording keeps of them: digests, samples, and the first few whole."""

import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from samebits.probe import arrays
from samebits.probe.arrays import Named
from samebits.probe.backlog import Backlog
from samebits.probe.fingerprints import fingerprint, without_addresses
from samebits.recording.digest import Block, combine, digest_bytes, floats, sample
from samebits.recording.environment import printable
from samebits.recording.events import Outcome, Part, Site
from samebits.recording.outcome_kinds import OUTCOME_KINDS, get_full_value_budgets

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

Replicas = Mapping[str, int]
"""By a weight's name, the label of the ranks that hold it too."""
NO_REPLICAS: Replicas = {}
Producer = Callable[[Any], int | None]
"""Gives the number of the op that last wrote a tensor."""
Blocks = Iterable[tuple[str, Any, Block]]
"""Each with its name and the value that it was read from."""

DETAILED_STEPS = 3
MAX_PARTS = 10_000
_SAMPLED_PARTS = 4
_WIDE_SAMPLE = 8
_MAX_WIDE_SAMPLE = 512


class OutcomeWriter:
    """Fills in an outcome that says only what it is and where, and writes it."""

    def __init__(self, probe: "Probe", backlog: Backlog) -> None:
        self._probe, self._backlog, plan = probe, backlog, probe.plan
        # Only the first values of each kind are kept whole, so that two recordings keep the same ones.
        self._whole_budgets = get_full_value_budgets(plan.whole, plan.evidence)

    def write(
        self, outcome: Outcome, values: Named, producer: Producer | None, replicas: Replicas = NO_REPLICAS
    ) -> None:
        """Where digests and samples will do, it does not wait for a device."""
        keeps_values = self._probe.plan.whole or self._whole_budgets[outcome.kind] > 0
        if not (keeps_values or _is_rare(outcome)) and (
            deferred := arrays.summarise_later([value for _, value in values])
        ):
            self._write_later(outcome, values, producer, replicas, deferred)
        else:
            self.write_blocks(outcome, blocks_of(values), producer, replicas)

    def write_blocks(
        self, outcome: Outcome, blocks: Blocks, producer: Producer | None, replicas: Replicas = NO_REPLICAS
    ) -> None:
        kind, budgets, samples_all = outcome.kind, self._whole_budgets, self._probe.plan.whole
        keeps_whole = budgets[kind] >= 0 and not (outcome.provisional and kind == "final")
        detailed = producer is not None or _is_rare(outcome)
        digests: list[tuple[str, int]] = []
        wide: list[float] = []
        for key, value, block in blocks:
            digests.append((key, digest := digest_bytes(block.data)))
            if samples_all:  # The first tensors may all be frozen.
                wide += floats(sample(block.data, block.item_size, _WIDE_SAMPLE), block.dtype)
            if keeps_whole:
                budgets[kind] -= len(block.data)
                keeps_whole = budgets[kind] >= 0
                detailed |= keeps_whole
            if not detailed and len(digests) <= _SAMPLED_PARTS:
                outcome.sample += floats(sample(block.data, block.item_size), block.dtype)
            elif detailed and len(digests) <= MAX_PARTS:
                whole = bytes(block.data) if keeps_whole else None
                op = producer(value) if producer else None
                outcome.parts.append(part_of(key, block, digest, whole, op))
        outcome.sample += wide[:: len(wide) // _MAX_WIDE_SAMPLE + 1]
        outcome.time = self._probe.now()
        self._backlog.add((), partial(self._finish, outcome, digests, detailed, replicas))

    def _write_later(
        self,
        outcome: Outcome,
        values: Named,
        producer: Producer | None,
        replicas: Replicas,
        deferred: arrays.Deferred,
    ) -> None:
        later, layouts = deferred
        named = [(key, producer(value) if producer else None) for key, value in values]

        def finish() -> None:
            outcome.parts = [
                Part(printable(key), dtype, tuple(shape), *found, None, op)
                for (key, op), (dtype, shape), found in zip(named, layouts, later.result(), strict=True)
            ]
            digests = [(key, part.digest) for (key, _), part in zip(named, outcome.parts, strict=True)]
            self._finish(outcome, digests, producer is not None, replicas)

        self._backlog.add([later], finish)

    def _finish(
        self, outcome: Outcome, digests: Sequence[tuple[str, int]], detailed: bool, replicas: Replicas
    ) -> None:
        outcome.sample[:0] = _samples(outcome.parts[:_SAMPLED_PARTS])
        del outcome.parts[MAX_PARTS if detailed else 0 :]
        is_keyed = OUTCOME_KINDS[outcome.kind].keyed_parts
        outcome.digest = combine(_keyed(key, digest) if is_keyed else digest for key, digest in digests)
        if replicas:
            outcome.replicas = tuple(
                (label, combine(digest for key, digest in digests if replicas.get(key) == label))
                for label in sorted(set(replicas.values()))
            )
        if digests and not self._probe.failed:
            self._probe.write(outcome)


def outcome_of_call(name: str, result: Any, site: Site | None, producer: Producer) -> list[Outcome]:
    """All that a call returned, kept whole. Empty if that is no tensor and no number."""
    parts = [
        part_of(key, block, digest_bytes(block.data), bytes(block.data), producer(leaf))
        for key, leaf in arrays.leaves(result)
        if (block := plain_block(leaf) if isinstance(leaf, int | float) else arrays.read(leaf))
    ]
    digest = combine(_keyed(part.name, part.digest) for part in parts)
    return (
        [Outcome("output", name, 0, 0, site, 0, 0.0, digest, _samples(parts), parts, False)] if parts else []
    )


def blocks_of(values: Named) -> Blocks:
    # Lazily, so that the host holds a copy of one device tensor at a time.
    return ((key, value, block) for key, value in values if (block := arrays.read(value)))


def digest_of(blocks: Blocks) -> int:
    return combine(digest_bytes(block.data) for _, _, block in blocks)


def part_of(
    key: str, block: Block, digest: int, whole: bytes | None = None, producer: int | None = None
) -> Part:
    picked = sample(block.data, block.item_size)
    return Part(printable(key), block.dtype, tuple(block.shape), digest, picked, whole, producer)


def plain_block(value: object) -> Block:
    """Of a value that is no array."""
    if isinstance(value, float):
        return Block(memoryview(struct.pack("<d", value)), "float64", (), 8)
    text = fingerprint(value).encode(errors="replace")
    return Block(memoryview(text), "text", (), 1)


def _is_rare(outcome: Outcome) -> bool:
    """Such an outcome can afford to name each of its parts."""
    return not OUTCOME_KINDS[outcome.kind].is_frequent or outcome.position < DETAILED_STEPS


def _samples(parts: list[Part]) -> list[float]:
    return [value for part in parts for value in floats(part.sample, part.dtype)]


def _keyed(key: str, digest: int) -> int:
    return digest_bytes(f"{without_addresses(key)}{digest}".encode(errors="replace"))
