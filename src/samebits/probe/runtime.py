"""The state that the probe's parts share within one process."""

import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ContextDecorator, contextmanager
from typing import TYPE_CHECKING

from samebits.errors import UnportableError, say
from samebits.probe.plan import Plan
from samebits.probe.roles import Roles
from samebits.probe.sites import Sites
from samebits.probe.sources.memory import Memory
from samebits.probe.sources.tasks import Tasks
from samebits.probe.supply import Knobs, Seeding
from samebits.recording.digest import digest_bytes
from samebits.recording.events import Choice, Clue, ClueKind, Event, Failed, Joined, Notice, Site, Started
from samebits.recording.writer import EventWriter

if TYPE_CHECKING:
    from samebits.frameworks import Adapter
    from samebits.probe.outcomes import Outcomes
    from samebits.probe.sources.generators import GlobalGenerator

_MAX_CHOICES = 5000


class _Catching(ContextDecorator):
    """It is entered several times in each step, where `contextmanager` would make a generator each time."""

    def __init__(self, handle: Callable[[Exception], None]) -> None:
        self._handle = handle

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        if isinstance(error, Exception):
            self._handle(error)
        return isinstance(error, Exception)


class Probe:
    # Unlike the monotonic clock, this one is comparable between processes on every system.
    now = staticmethod(time.time)

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.settings = plan.settings
        self.sites = Sites(plan.root)
        self.memory = Memory(self)
        self.adapters: list[Adapter] = []
        self.generators: list[GlobalGenerator] = []
        self.outcomes: Outcomes | None = None
        self.after_fork: list[Callable[[], None]] = []
        self.is_compiling: Callable[[], bool] = bool
        """Whether a compiler is tracing the caller, and must see nothing of the probe. Set by adapters."""
        self.failed = False
        self._observing = _Catching(self.give_up)
        self._claimed: set[str] = set()
        self.tasks = Tasks(self)
        self.tasks.process_hooks.append(self._seed_task)
        self.roles = Roles(self.claim, self._forked)
        self._begin(plan.seed)

    def _begin(self, seed: int | None) -> None:
        plan = self.plan
        self.role = self.roles.role
        started = Started(self.role, sys.executable, os.getpid())
        self.writer = EventWriter(plan.recording, started) if plan.recording else None
        self.seeding = None if seed is None else Seeding(seed, self.role)
        self.knobs = Knobs(self, plan.knobs) if plan.knobs else None
        self._clues: set[tuple[ClueKind, Site | None, str]] = set()
        self._choices: set[tuple[str, str, str, Site | None]] = set()

    def _forked(self) -> None:
        self._begin(self.seeding.seed if self.seeding else None)
        for reset in self.after_fork:
            reset()

    @contextmanager
    def _seed_task(self, task_name: str) -> Iterator[None]:
        """Derives the missing seeds from `task_name`, whichever tasks this worker process ran before."""
        worker_seeding = self.seeding
        seeded_generators = [generator for generator in self.generators if generator.seeded]
        self.seeding = worker_seeding and Seeding(worker_seeding.seed, task_name)
        if self.knobs:
            self.knobs.start_task(task_name)
        for generator in self.generators:
            generator.start_task()
        try:
            yield
        finally:
            self.seeding = worker_seeding
            for generator in self.generators:
                generator.seeded = generator in seeded_generators

    def joined(self, rank: int, world_size: int, backend: str) -> None:
        """The process has become a rank. On several hosts, only that may tell it from its namesakes."""
        self.write(Joined(rank, world_size, backend, self.now()))
        if self.roles.add_rank(rank) and self.seeding:
            self.seeding = Seeding(self.seeding.seed, self.roles.role)
            for generator in self.generators:
                if not generator.seeded:
                    generator.supply_seed()

    def write(self, *events: Event) -> None:
        if writer := self.writer:
            try:
                writer.write(*events)
            except Exception as error:
                self.writer = None
                writer.abandon()
                self.give_up(error)

    def clue(self, kind: ClueKind, site: Site | None, detail: str = "") -> None:
        if (kind, site, detail) not in self._clues:
            self._clues.add((kind, site, detail))
            self.write(Clue(kind, site, detail, self.now()))

    def chooses(self, name: str, value: str, subject: str = "") -> bool:
        """Notes a choice of the script's. False if an experiment takes it back."""
        if not self.plan.evidence or self.is_compiling():
            return True
        site = self.sites.here()
        if (name, site) in self.plan.undone:
            return False
        choice = name, subject, value, site
        if choice not in self._choices and len(self._choices) < _MAX_CHOICES:
            self._choices.add(choice)
            self.write(Choice(*choice))
        return True

    def notify(self, text: str, topic: str | None = None) -> None:
        """Tells the user, once for all of the command's processes."""
        if self.claim(topic or text):
            say(text)
            self.write(Notice(text))

    def overrides(self, setting: str) -> None:
        """Tells the user that `setting`, as KEY=VALUE, holds against what the running line asks for."""
        self.notify(f"{setting} overrides what {self.sites.here() or 'a library'} sets")

    def computes_unportably(self, framework: str) -> None:
        """Beside PyTorch, another framework may only be loading data or writing logs."""
        if self.settings.get("portable") == "on":
            limit = f"portable mode is for PyTorch only, and does not cover what {framework} computes"
            if "torch" not in sys.modules:
                raise UnportableError(f"{limit}. Use --mode repeatable.")
            self.notify(limit)

    def claim(self, name: str) -> bool:
        """True for the first process of the launch that asks."""
        if name in self._claimed:
            return False
        self._claimed.add(name)
        if self.plan.scratch:
            marker = os.path.join(self.plan.scratch, f"{digest_bytes(name.encode(errors='replace')):x}")
            try:
                os.close(os.open(marker, os.O_CREAT | os.O_EXCL))
            except FileExistsError:
                return False
            except OSError:  # On another host, or after the launcher has gone.
                pass
        return True

    def signalled(self, name: str) -> bool:
        return os.path.exists(f"{self.plan.scratch}{os.sep}{name}")

    def observing(self) -> _Catching:
        """A fault in the recorder ends the recording, never the program."""
        return self._observing

    def give_up(self, error: Exception) -> None:
        if not self.failed:
            self.failed = True
            say(f"recording stopped, the program goes on: {error!r}")
            # A recording is sent to others, so it gets no source and no message.
            frames = traceback.extract_tb(error.__traceback__)[-3:]
            places = ", ".join(f"{os.path.basename(frame.filename)}:{frame.lineno}" for frame in frames)
            reason = f" ({os.strerror(error.errno)})" if isinstance(error, OSError) and error.errno else ""
            self.write(Failed(f"{type(error).__name__}{reason} at {places}"))
