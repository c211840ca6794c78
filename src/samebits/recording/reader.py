"""Reads a recording, also while it is being written."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from samebits.errors import SamebitsError
from samebits.recording.artifacts import Artifact
from samebits.recording.events import (
    Beat,
    Called,
    Choice,
    Clue,
    ClueKind,
    Ended,
    Event,
    Exchanged,
    Facts,
    Failed,
    Joined,
    Knob,
    Loaded,
    Notice,
    Op,
    Ops,
    Outcome,
    Place,
    Read,
    Reading,
    Started,
    Used,
)
from samebits.recording.frames import LogReader
from samebits.recording.writer import DIED, INCOMPLETE

_decode_ops = msgspec.msgpack.Decoder(list[Op]).decode


class Executed(NamedTuple):
    """An op of a recording, with its number in its thread."""

    number: int
    position: int
    place: Place
    op: Op

    @property
    def feeds(self) -> list[int]:
        return [self.number - distance for distance in self.op.feeds]


class Batch(NamedTuple):
    start: int
    ops: Ops
    places: dict[int, Place]

    @property
    def stop(self) -> int:
        return self.start + self.ops.count

    def decode(self) -> list[Executed]:
        try:
            numbered = enumerate(_decode_ops(self.ops.encoded), self.start)
            return [Executed(number, self.ops.position, self.places[op.place], op) for number, op in numbered]
        except (msgspec.DecodeError, UnicodeDecodeError, KeyError):
            raise SamebitsError("a recording is damaged: some of its ops cannot be read") from None


@dataclass
class Process:
    """What one process recorded."""

    role: str = ""
    python: str = ""
    pid: int = 0
    loaded: list[Loaded] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    batches: dict[int, list[Batch]] = field(default_factory=dict)
    """The ops of each thread."""
    facts: list[Facts] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)
    calls: list[Called] = field(default_factory=list)
    files: list[Read] = field(default_factory=list)
    used: list[Used] = field(default_factory=list)
    readings: defaultdict[Knob, list[bytes]] = field(default_factory=lambda: defaultdict(list))
    clues: list[Clue] = field(default_factory=list)
    beats: list[Beat] = field(default_factory=list)
    joined: Joined | None = None
    exchanged: list[Exchanged] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    failure: str | None = None
    ended: Ended | None = None
    died_before_cut: bool = False
    _places: dict[int, dict[int, Place]] = field(default_factory=dict)

    @property
    def ops(self) -> list[Executed]:
        return [op for batches in self.batches.values() for batch in batches for op in batch.decode()]

    @property
    def code(self) -> dict[str, str]:
        """The digest of each of the user's files that it ran."""
        return {file.name: file.digest for file in self.files if file.site is None}

    def add(self, event: Event) -> None:
        match event:
            case Ops():
                batches = self.batches.setdefault(event.thread, [])
                start = batches[-1].stop if batches else 0
                batches.append(Batch(start, event, self._places.get(event.thread, {})))
            case Place():
                if not event.number or event.thread not in self._places:
                    self._places[event.thread] = {}
                self._places[event.thread][event.number] = event
            case Outcome():
                self.outcomes.append(event)
            case Exchanged():
                if event.exchanges is None and self.exchanged:
                    event.exchanges = self.exchanged[-1].exchanges
                self.exchanged.append(event)
            case Joined():
                self.joined = self.joined or event
            case Reading():
                self.readings[event.knob].append(event.value)
            case Beat():
                self.beats.append(event)
            case Used():
                self.used.append(event)
            case Clue():
                self.clues.append(event)
            case Choice():
                self.choices.append(event)
            case Called():
                self.calls.append(event)
            case Read():
                self.files.append(event)
            case Facts():
                self.facts.append(event)
            case Started():
                self.role, self.python, self.pid = event.role, event.python, event.pid
            case Loaded():
                self.loaded.append(event)
            case Notice():
                self.notices.append(event.text)
            case Failed():
                self.failure = event.error
            case Ended():
                self.ended = event


Job = dict[int, Process]
"""The processes that compute together, by rank."""


def world_size(job: Job) -> int:
    """It counts the ranks that the recording lacks, too."""
    return max(process.joined.world_size for process in job.values() if process.joined)


class Recording:
    """The processes of one launch, by role."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.processes: dict[str, Process] = {}
        self.artifacts: list[Artifact] | None = None
        """None until the command has ended, and in format 1."""
        self._logs: dict[Path, tuple[LogReader[Event], Process]] = {}
        self.refresh()

    def refresh(self) -> bool:
        """Takes in what was written since the last call, and says whether there was anything."""
        grew = False
        for path in self.folder.glob("*.events"):
            if path not in self._logs:
                self._logs[path] = LogReader(path, Event), Process()
            log, process = self._logs[path]
            for event in log.read_new():
                process.add(event)
                grew = True
            process.died_before_cut = not process.ended and path.with_suffix(DIED).exists()
        self.processes = dict(sorted({p.role: p for _, p in self._logs.values() if p.role}.items()))
        return grew

    @property
    def failure(self) -> str | None:
        """Why the recorder gave up in some process."""
        if (self.folder / INCOMPLETE).exists():
            return "events that could not be written, as on a full disk"
        return next((process.failure for process in self.processes.values() if process.failure), None)

    @property
    def torn(self) -> bool:
        return any(log.torn for log, _ in self._logs.values())

    @property
    def outcomes(self) -> list[Outcome]:
        return [outcome for process in self.processes.values() for outcome in process.outcomes]

    @property
    def jobs(self) -> list[Job]:
        """A command may run several, one after another."""
        turns: defaultdict[int, list[tuple[float, str]]] = defaultdict(list)
        for role, process in self.processes.items():
            if process.joined:
                turns[process.joined.rank].append((process.joined.time, role))
        jobs: defaultdict[int, Job] = defaultdict(dict)
        for rank in sorted(turns):
            for number, (_, role) in enumerate(sorted(turns[rank])):
                jobs[number][rank] = self.processes[role]
        return list(jobs.values())

    @property
    def framework(self) -> Loaded | None:
        return next((loaded for process in self.processes.values() for loaded in process.loaded), None)

    @property
    def notices(self) -> list[str]:
        return [notice for process in self.processes.values() for notice in process.notices]

    @property
    def choices(self) -> list[Choice]:
        return [choice for process in self.processes.values() for choice in process.choices]

    @property
    def cuts(self) -> list[Ended]:
        return [p.ended for p in self.processes.values() if p.ended and p.ended.cut]

    def clues(self, *kinds: ClueKind) -> Iterator[tuple[str, Clue]]:
        """The clues of these kinds in order of time, each with the role that found it."""
        found = [(role, c) for role, p in self.processes.items() for c in p.clues if c.kind in kinds]
        return iter(sorted(found, key=lambda entry: entry[1].time))


def read_process(path: Path) -> Process:
    process = Process()
    if path.exists():
        for event in LogReader[Event](path, Event).read_new():
            process.add(event)
    return process


def stream(folder: Path, followed: dict[Path, LogReader[Event]] | None = None) -> Iterator[Event]:
    """A recording's events, process by process, without holding them in memory.

    Given the same `followed` again, it goes on where it left off.
    """
    logs = {} if followed is None else followed
    for path in folder.glob("*.events"):
        with suppress(SamebitsError, OSError):  # The launcher must outlast this. `diff` will name it.
            yield from logs.setdefault(path, LogReader(path, Event)).read_new()
