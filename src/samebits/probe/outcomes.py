"""What adapters tell of the results that the user keeps. It counts steps, and stops a run between two."""

import atexit
import gc
import io
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from wrapt import register_post_import_hook

from samebits.probe import arrays, short_epochs
from samebits.probe.arrays import Named
from samebits.probe.backlog import Backlog
from samebits.probe.digesting import (
    MAX_PARTS,
    NO_REPLICAS,
    Blocks,
    OutcomeWriter,
    Producer,
    Replicas,
    blocks_of,
    digest_of,
    part_of,
    plain_block,
)
from samebits.probe.exchanges import ExchangeLog
from samebits.probe.patches import patch
from samebits.probe.plan import CUT, STOP, STOP_INFERENCE
from samebits.probe.roles import is_loader_worker
from samebits.probe.window import OpWindow
from samebits.recording.digest import digest_bytes
from samebits.recording.environment import printable
from samebits.recording.events import Called, Ended, Outcome, OutcomeKind, Site

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

_MAX_DESCRIBED_CALLS = 16
# Generator states, as PyTorch (CPU and CUDA) and NumPy keep them in checkpoints.
_GENERATOR_STATES = {("uint8", (5056,)), ("uint8", (16,)), ("uint32", (624,))}


class Outcomes:
    def __init__(self, probe: "Probe") -> None:
        self._probe = probe
        self.at_boundary: list[Callable[[], None]] = []
        self.at_end: list[Callable[[], None]] = []
        self.producer: Producer | None = None
        """Set while ops are recorded."""
        self._begin()
        probe.after_fork.append(self._begin)
        self.window = OpWindow(probe, self, probe.plan.ops) if probe.plan.ops else None
        if probe.plan.max_batches:
            short_epochs.install(probe.plan.max_batches)
        atexit.register(self.end)
        register_post_import_hook(self._watch_numpy_saves, "numpy")

        @patch(os, "_exit")  # How a forked child ends.
        def leave(original: Callable[[int], None], status: int) -> None:
            self.end()
            original(status)

    def _begin(self) -> None:
        plan = self._probe.plan
        self.active = not is_loader_worker(self._probe.role)
        self.has_optimizer = False
        self.calls = 0
        self.backlog = Backlog()
        self.exchanges = ExchangeLog(self._probe.write, self.backlog, lambda: self.position)
        self._steps = [0, 0]  # In the main thread, and in all others: only the first is free of races.
        self._limit = plan.role_limits.get(self._probe.role, plan.limit)
        self._writer = OutcomeWriter(self._probe, self.backlog)
        self._described: set[tuple[str, Site | None, int]] = set()
        self._threads = threading.local()
        self._thread_numbers = count(1)
        self._recorded_in_threads = False

    @property
    def thread(self) -> int:
        if not hasattr(self._threads, "number"):
            is_main = threading.current_thread() is threading.main_thread()
            self._threads.number = 0 if is_main else next(self._thread_numbers)
        number: int = self._threads.number
        return number

    @property
    def steps(self) -> int:
        return max(self._steps)

    @property
    def position(self) -> int:
        return self.steps if self.has_optimizer or self.steps else self.calls

    @property
    def is_led(self) -> bool:
        """Whether a library above the frameworks says what the steps and outputs are, like Keras in `fit`.

        The adapters below it then record ops, and no outcomes.
        """
        return getattr(self._threads, "is_led", False)

    @contextmanager
    def leading(self) -> Iterator[None]:
        before, self._threads.is_led = self.is_led, True
        try:
            yield
        finally:
            self._threads.is_led = before

    @property
    def wants_nudge(self) -> bool:
        """Whether the weights of the step that is about to be recorded are to be moved by one ulp first.

        `step` does that to weights that can be assigned to. An adapter replaces any others itself.
        """
        return self._probe.plan.nudge and not self.steps

    def optimizer_built(self) -> None:
        """From here on only optimizers make steps. Changes by hand so far were set-up."""
        if not self.has_optimizer:
            self.has_optimizer = True
            self._steps = [0, 0]
            self._tell_listeners()

    def record(
        self, kind: OutcomeKind, name: str, values: Named, site: Site | None, provisional: bool = False
    ) -> None:
        self._writer.write(self._begun(kind, name, site, provisional), values, self.producer)

    def digest(self, values: Named) -> int:
        return digest_of(blocks_of(values))

    def final(self, name: str, state: Named, digest_at_first: int | None) -> None:
        blocks = list(blocks_of(state))
        outcome = self._begun("final", name, None, provisional=digest_of(blocks) == digest_at_first)
        self._writer.write_blocks(outcome, blocks, self.producer)

    def step(
        self, kind: Literal["step", "update"], name: str, weights: Named, replicas: Replicas = NO_REPLICAS
    ) -> None:
        """Records a change of the weights."""
        if self.wants_nudge:
            _nudge(weights)
        self._writer.write(
            self._begun(kind, name, self._probe.sites.here()), weights, self.producer, replicas
        )
        lane = bool(self.thread)
        self._steps[lane] += 1
        self._tell_listeners()
        if self._limit and (self._steps[lane] == self._limit.steps or self._probe.signalled(STOP)):
            self._cut("steps")

    def call_ended(self, training: bool) -> None:
        self.calls += 1
        infers = not (self.has_optimizer or self.steps)
        if infers:
            self._tell_listeners()
        if self._limit and (
            self.calls == self._limit.calls
            or (infers and self._probe.signalled(STOP_INFERENCE))
            or (not training and self._probe.signalled(STOP))
        ):
            self._cut("calls")

    def called(self, name: str, describe: Callable[[], tuple[Named, Named, list[str]]]) -> None:
        """Notes a model's first calls. `describe` gives the inputs, the weights and the layers that train."""
        if len(self._described) >= _MAX_DESCRIBED_CALLS:
            return
        if (key := (name, site := self._probe.sites.here(), self.steps)) not in self._described:
            self._described.add(key)
            inputs, weights, training = describe()
            parts = [part_of(path, b, digest_bytes(b.data)) for path, _, b in blocks_of(inputs[:MAX_PARTS])]
            digests = {printable(path): digest_bytes(block.data) for path, _, block in blocks_of(weights)}
            self._probe.write(Called(name, site, self._probe.now(), parts, digests, training))

    def saved(self, name: str, value: Any) -> None:
        if self.active:
            with self._probe.observing():
                found = blocks_of(arrays.arrays_in(value))
                kept = (part for part in found if (part[2].dtype, part[2].shape) not in _GENERATOR_STATES)
                self._write_here("saved", name, kept)

    def mark(self, name: str, value: Any) -> None:
        with self._probe.observing():
            leaves = [*arrays.leaves(value)] or [("", None)]
            self._write_here("mark", name, [(key, x, arrays.read(x) or plain_block(x)) for key, x in leaves])

    def end(self, cut: Literal["steps", "calls"] | None = None) -> None:
        if self.active and self._probe.adapters and not (cut and self._recorded_in_threads):
            with self._probe.observing():
                for finish in self.at_end:
                    finish()
        if self.active:
            self.active = False
            with self._probe.observing():
                self.backlog.settle()
            self._probe.write(Ended(cut, self.steps, self.calls))

    def _write_here(self, kind: OutcomeKind, name: str, blocks: Blocks) -> None:
        self._writer.write_blocks(self._begun(kind, name, self._probe.sites.here()), blocks, self.producer)

    def _begun(self, kind: OutcomeKind, name: str, site: Site | None, provisional: bool = False) -> Outcome:
        self.exchanges.flush()
        thread = self.thread
        self._recorded_in_threads |= bool(thread)
        step, now = self._steps[bool(thread)], self._probe.now()
        return Outcome(kind, printable(name), step, self.position, site, thread, now, 0, [], [], provisional)

    def _tell_listeners(self) -> None:
        for listener in self.at_boundary:
            try:  # Not `observing`, which would cost each step more than most listeners do.
                listener()
            except Exception as error:
                self._probe.give_up(error)

    def _cut(self, counter: Literal["steps", "calls"]) -> None:
        """Waits here for the launcher to end the command. An exit would make other ranks fail noisily."""
        for stream in (sys.stdout, sys.stderr, *(_find_open_files() if self._probe.plan.artifacts else ())):
            with suppress(OSError, ValueError, AttributeError, RuntimeError):
                stream.flush()
        self.end(counter)
        Path(self._probe.plan.scratch or "", CUT).touch()
        threading.Event().wait()

    def _watch_numpy_saves(self, numpy: Any) -> None:
        def save(original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
            original(*args, **kwargs)
            if self._probe.sites.via() is None:
                given = [*args[1:], *kwargs.values()]
                with self._probe.observing():
                    given = [numpy.asarray(value) if isinstance(value, list) else value for value in given]
                self.saved(f"numpy.{original.__name__}", given)

        for name in ("save", "savez", "savez_compressed", "savetxt"):
            patch(numpy, name)(save)


def _find_open_files() -> list[Any]:
    """What is left in their buffers would be lost when the launcher ends the process."""
    return [item for item in gc.get_objects() if type(item) in (io.TextIOWrapper, io.BufferedWriter)]


def _nudge(weights: Named) -> None:
    from samebits.probe.numbers import one_ulp_off

    for _, weight in weights:
        if (values := one_ulp_off(arrays.read(weight))) is not None:
            arrays.assign(weight, values)
