"""Records model outputs. Discarded outputs count only in a process that uses no other."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakKeyDictionary

from samebits.probe.digesting import OutcomeWriter
from samebits.probe.roles import is_pool_worker
from samebits.recording.environment import printable
from samebits.recording.events import Outcome, Site

if TYPE_CHECKING:
    from samebits.probe.arrays import Named
    from samebits.probe.outcomes import Outcomes
    from samebits.probe.runtime import Probe

# The launcher's time limit starts at the first outcome, so an endless loop of discarded calls must write one.
_MAX_BUFFER_SECONDS = 30
_MAX_WARM_UP_CALLS = 20
_MAX_BUFFERED_OUTCOMES = 100_000


class _RedirectedProbe:
    """The probe, with `write` replaced."""

    def __init__(self, probe: "Probe", write: Callable[[Outcome], None]) -> None:
        self._probe, self.write = probe, write

    def __getattr__(self, name: str) -> Any:
        return getattr(self._probe, name)


class ModelOutputs:
    """Buffers the digests of discarded outputs, and writes them at exit unless a used output was recorded."""

    def __init__(self, probe: "Probe", outcomes: "Outcomes") -> None:
        self._probe, self._outcomes = probe, outcomes
        self._reset()
        probe.after_fork.append(self._reset)
        outcomes.at_end.insert(0, self._flush_buffer)

    def _reset(self) -> None:
        self._buffer: list[Outcome] = []
        self._writer: OutcomeWriter | None = None
        self._buffer_deadline = 0.0
        self._is_flushed = self._has_used_output = self._has_used_training_output = False

    def note_used_output(self, is_training: bool) -> None:
        if is_training:
            self._has_used_training_output = True
        else:
            self._has_used_output = True

    def record(
        self, name: str, values: "Named", site: Site | None, is_training: bool, is_discarded: bool
    ) -> None:
        outcomes = self._outcomes
        if not is_discarded:
            self.note_used_output(is_training)
        elif self._has_other_results():
            return
        # A pool worker may be terminated before it can flush, and a thread may outlive the flush.
        if not is_discarded or self._is_flushed or outcomes.thread or is_pool_worker(self._probe.role):
            outcomes.record("output", name, values, site, is_training)
        else:
            self._buffer_output(name, values, site, is_training)

    def _has_other_results(self) -> bool:
        if self._outcomes.steps:
            # `compare` and `record` keep a bare call after training, which may be the only evaluation.
            return self._has_used_output or not self._probe.plan.evidence
        return self._has_used_output or self._has_used_training_output

    def _buffer_output(self, name: str, values: "Named", site: Site | None, is_training: bool) -> None:
        probe, outcomes = self._probe, self._outcomes
        if self._writer is None:
            redirected = cast("Probe", _RedirectedProbe(probe, self._buffer.append))
            self._writer = OutcomeWriter(redirected, outcomes.backlog)
            self._buffer_deadline = probe.now() + _MAX_BUFFER_SECONDS
        step, position = outcomes.steps, outcomes.position
        outcome = Outcome(
            "output", printable(name), step, position, site, 0, probe.now(), 0, [], [], is_training
        )
        self._writer.write(outcome, values, outcomes.producer)
        is_overdue = len(self._buffer) > _MAX_WARM_UP_CALLS and probe.now() > self._buffer_deadline
        if is_overdue or len(self._buffer) > _MAX_BUFFERED_OUTCOMES:
            self._flush_buffer()

    def _flush_buffer(self) -> None:
        self._is_flushed, step_count = True, self._outcomes.steps
        self._outcomes.backlog.settle()
        for outcome in () if self._has_other_results() else self._buffer:
            # As in matching: an output before the first step, or in training mode before the last, is void.
            if outcome.step == step_count or (outcome.step and not outcome.provisional):
                self._probe.write(outcome)
        self._buffer.clear()


_instances: "WeakKeyDictionary[Outcomes, ModelOutputs]" = WeakKeyDictionary()


def get_model_outputs(probe: "Probe", outcomes: "Outcomes") -> ModelOutputs:
    """Returns the instance that all frameworks of this process share."""
    if outcomes not in _instances:
        _instances[outcomes] = ModelOutputs(probe, outcomes)
    return _instances[outcomes]
