"""One observed call of a function in this process."""

import copy
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy.random  # noqa: F401  NumPy loads it lazily, which would set the first call apart.
from wrapt import register_post_import_hook

from samebits import _library
from samebits.probe import arrays
from samebits.probe.in_process import running_probe, seeded
from samebits.probe.plan import PLAN_VARIABLE
from samebits.recording.events import Outcome, OutcomeKind
from samebits.testing.tape import GlobalSeeding, Tape
from samebits.testing.values import outcome_of, parts_of

_WITH_STEPS = ("torch", "keras")
_WHOLE_BYTES = 64 << 20
_MAX_PARTS = 100_000
_watchers: list[Callable[[ModuleType], None]] = []
"""Of the calls that are under way. A hook of their own would keep them alive until the import came."""


def _imported(framework: ModuleType) -> None:
    for watch in _watchers:
        watch(framework)


for _name in _WITH_STEPS:  # The function itself may be the first to import one.
    register_post_import_hook(_imported, _name)


class Call:
    """Its outcomes are the weights that it trains, what it marks, what it returns and what it changes."""

    def __init__(self, tape: Tape, seed: int | None) -> None:
        self.tape, self._seed = tape, seed
        self.outcomes: list[Outcome] = []
        self.shared: list[int | str] = []
        """The arguments that could not be copied."""
        self._steps = self._bytes = self._parts = 0

    def make(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Call":
        with self._seeded() as undo:
            given = self._copies(
                dict([*enumerate(args), *kwargs.items()])
            )  # Copying a Keras model draws seeds.
            before = _digests(given)
            self._watch(undo)
            with self.tape.playing(function):
                result = function(*map(given.get, range(len(args))), **{key: given[key] for key in kwargs})
            self._record("output", getattr(function, "__name__", type(function).__name__), result)
            changed = (key for key, digests in _digests(given).items() if digests != before[key])
            self._record("final", "arguments", {f"argument {key}": given[key] for key in changed})
        return self

    def _seeded(self) -> ExitStack:
        def forked() -> None:
            probe.seeding = GlobalSeeding(self.tape, None)

        probe = running_probe()
        # A child that got the plan of an enclosing `samebits.seed` would seed every generator.
        variables = {} if probe.plan.recording else {PLAN_VARIABLE: None}
        undo = seeded(probe, GlobalSeeding(self.tape, self._seed), probe.settings, variables)
        for generator in probe.generators:
            generator.seeded = True  # A forked child inherits it, as it would without samebits.
        probe.after_fork.insert(0, forked)  # Before the generators take their seeds.
        undo.callback(probe.after_fork.remove, forked)
        return undo

    def _watch(self, undo: ExitStack) -> None:
        def watch(framework: ModuleType) -> None:
            steps = import_module(f"samebits.frameworks.{framework.__name__}.steps")
            undo.enter_context(steps.watched(self._record))

        _library.markers.append(partial(self._record, "mark"))
        undo.callback(_library.markers.pop)
        _watchers.append(watch)
        undo.callback(_watchers.pop)
        for framework in filter(None, map(sys.modules.get, _WITH_STEPS)):
            watch(framework)

    def _record(self, kind: OutcomeKind, name: str, value: object) -> None:
        if not (parts := parts_of(value)):
            return
        outcome = outcome_of(kind, name, parts, self._steps, self.tape.sites.here())
        self.outcomes.append(outcome)
        if kind == "step":  # Of later steps only samples are kept, and then only the digest.
            self._steps += 1
            self._parts += len(parts)
            for part in parts:
                self._bytes += len(part.whole or b"")
                part.whole = part.whole if self._bytes <= _WHOLE_BYTES else None
            outcome.parts = parts if self._parts <= _MAX_PARTS else []

    def _copies(self, given: dict[int | str, Any]) -> dict[int | str, Any]:
        """Copied together, so that an optimizer still holds its model's weights."""
        copies, copied = dict(given), dict[int, Any]()
        for key, value in given.items():
            whole = set(copied)
            try:
                copies[key] = copy.deepcopy(value, copied)
            except Exception:  # Each class refuses in its own way.
                self.shared.append(key)
                for half_made in copied.keys() - whole:
                    del copied[half_made]
        return copies


def _digests(given: dict[int | str, Any]) -> dict[int | str, list[int]]:
    return {key: [p.digest for p in parts_of(arrays.arrays_in(value))] for key, value in given.items()}
