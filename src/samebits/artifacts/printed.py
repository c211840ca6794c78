"""Digests what a command printed: through Python, by process and source line, and natively, by stream."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from samebits.artifacts.lines import CHUNK_BYTES, LineDigester, read_line_chunks
from samebits.probe.artifacts.log import PrintedText
from samebits.probe.roles import is_pool_worker
from samebits.recording.artifacts import Artifact, Field
from samebits.recording.events import Site

# The probe's own notices, and the banners that ranks print into each other's lines.
_NOTICE_LINE = re.compile(r"^(?:samebits: |.*(?:\[Gloo\]|peer ranks|NCCL )).*", re.MULTILINE)


@dataclass
class _SiteOutput:
    digester: LineDigester
    step: int
    time: float = 0.0
    lines: list[bytes] = field(default_factory=list)
    buffered_bytes: int = 0

    def add_lines(self, text: bytes) -> None:
        self.lines.append(text)
        self.buffered_bytes += len(text)
        if self.buffered_bytes > CHUNK_BYTES:
            self.flush()

    def flush(self) -> None:
        self.digester.add_text(b"".join(self.lines).decode(errors="replace"))
        self.lines, self.buffered_bytes = [], 0


_SiteKey = tuple[Site | None, bool]
"""The user's line, and whether a library printed on its behalf."""


class PrintedOutput:
    def __init__(self, create_digester: Callable[[], LineDigester], excluded_sites: frozenset[Site]) -> None:
        self._create_digester, self._excluded_sites = create_digester, excluded_sites
        self._outputs: defaultdict[str, dict[_SiteKey, _SiteOutput]] = defaultdict(dict)
        self._roles: dict[str, str] = {}
        self._byte_offsets = array("q"), array("q")
        """For each stream, the start and the end of each range that Python wrote."""

    def add_process(self, role: str, records: Iterable[PrintedText]) -> None:
        unfinished: dict[tuple[int, int], tuple[bytes, PrintedText]] = {}
        for record in records:
            if record.byte_range:
                self._add_byte_range(record.stream, *record.byte_range)
            key = record.stream, record.thread
            text = unfinished.pop(key)[0] + record.text if key in unfinished else record.text
            end = text.rfind(b"\n") + 1
            if end:
                self._add_lines(role, record, text[:end])
            if rest := text[max(end, text.rfind(b"\r", 0, -1)) :]:
                unfinished[key] = rest, record
        for text, record in unfinished.values():
            self._add_lines(role, record, text + b"\n")

    def _add_byte_range(self, stream: int, start: int, end: int) -> None:
        offsets = self._byte_offsets[stream]
        if offsets and offsets[-1] == start:
            offsets[-1] = end
        else:
            offsets.extend((start, end))

    def _add_lines(self, role: str, record: PrintedText, text: bytes) -> None:
        if record.site in self._excluded_sites:
            return
        # Scheduling decides which worker or thread prints which line.
        is_worker = record.thread or ("/pool" in role and is_pool_worker(role))
        name = f"{role.partition('/pool')[0]} workers" if is_worker else role
        outputs, key = self._outputs[name], (record.site, record.is_library)
        if key not in outputs:
            self._roles.setdefault(name, role)
            outputs[key] = _SiteOutput(self._create_digester(), record.step)
        outputs[key].time = record.time
        outputs[key].add_lines(text)

    def add_native_output(self, role: str, stream: int, path: Path, is_library: bool) -> None:
        """Adds the bytes of the launcher's file at `path` that Python's streams did not write."""
        name, output = f"native {path.name}", _SiteOutput(self._create_digester(), 0, path.stat().st_mtime)
        with path.open("rb") as file:
            for text in read_line_chunks(self._read_gaps(file, stream)):
                output.digester.add_text(_NOTICE_LINE.sub("", text))
        self._outputs[name][None, is_library], self._roles[name] = output, role

    def _read_gaps(self, file: BinaryIO, stream: int) -> Iterator[bytes]:
        offsets = [0, *sorted(self._byte_offsets[stream]), file.seek(0, 2)]
        for start, end in zip(offsets[::2], offsets[1::2], strict=True):
            for position in range(start, end, CHUNK_BYTES):
                file.seek(position)
                yield file.read(min(CHUNK_BYTES, end - position))

    def get_artifacts(self, has_concurrency: bool) -> Iterator[Artifact]:
        for name, outputs in self._outputs.items():
            if fields := list(_collect_fields(outputs)):
                role = self._roles[name]
                is_concurrent = has_concurrency or name != role
                yield Artifact(
                    kind="printed",
                    name=name,
                    role=role,
                    fields=fields,
                    is_log=True,
                    is_concurrent=is_concurrent,
                )


def _collect_fields(outputs: dict[_SiteKey, _SiteOutput]) -> Iterator[Field]:
    """Keys hold no line number, so that they still pair after the script is edited."""
    key_counts: Counter[str] = Counter()
    for (site, is_library), output in sorted(outputs.items(), key=lambda item: item[0][0] or Site("", 0)):
        output.flush()
        fields = list(output.digester.get_fields())
        for field_ in fields:
            if repetition := key_counts[field_.line_key or field_.key]:
                field_.key += f"/{repetition}"
                field_.line_key = field_.line_key and f"{field_.line_key}/{repetition}"
            field_.site, field_.is_library = site, is_library
            field_.step, field_.time = output.step, output.time
        key_counts.update({(field_.line_key or field_.key).partition("/")[0] for field_ in fields})
        yield from fields
