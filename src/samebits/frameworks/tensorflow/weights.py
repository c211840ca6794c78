"""Notices when variables change. TensorFlow has no optimizer of its own, so the writes tell the steps."""

import threading
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from samebits.frameworks.tensorflow import graphs, internals
from samebits.frameworks.tensorflow.internals import Call, EagerTensor, Proceed, Tensor
from samebits.probe import arrays
from samebits.probe.patches import patch

if TYPE_CHECKING:
    from samebits.probe.arrays import Named
    from samebits.probe.outcomes import Outcomes
    from samebits.probe.runtime import Probe


@dataclass(slots=True)
class _Known:
    variable: "weakref.ref[Any]"
    handle: Tensor
    number: int
    name: str
    is_trained: bool
    changed: bool = False


class _Burst(threading.local):
    """The eager writes that will make one step."""

    def __init__(self) -> None:
        self.written: dict[int, tuple[_Known, Any]] = {}
        self.follows_gradient = False


def _is_weight(variable: Any) -> bool:
    """Counters, generators' states and running means of a metric are not."""
    is_scalar, is_real = variable.shape.rank == 0, variable.dtype.is_floating or variable.dtype.is_complex
    return bool((variable.trainable or not is_scalar) if is_real else (variable.trainable and not is_scalar))


class Weights:
    """A compiled call that updates trainable variables is a step. So are the eager writes between one tape
    and the next or, in a script without tapes, those before a variable is written again."""

    def __init__(self, probe: "Probe", outcomes: "Outcomes") -> None:
        self._probe, self._outcomes = probe, outcomes
        self._numbers = count()
        self._gradients: Named
        self._forget()
        probe.after_fork.append(self._forget)
        outcomes.at_end.insert(0, self._record_finals)
        internals.intercept(graphs.writes_variable, self._write)

        @patch(*internals.BUILD_VARIABLE)
        def build(original: Callable[..., None], variable: Any, /, *args: Any, **kwargs: Any) -> None:
            original(variable, *args, **kwargs)
            handle = kwargs.get("handle")
            if isinstance(handle, EagerTensor) and internals.key_of(handle) not in self._known:
                with probe.observing():
                    self._add(variable, handle)

        @patch(tf.GradientTape, "__enter__")
        def enter(original: Callable[..., Any], tape: Any) -> Any:
            if self.is_watching:
                self.end_step()
            return original(tape)

        @patch(tf.GradientTape, "gradient")
        def gradient(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            gradients = original(*args, **kwargs)
            if self.is_watching:
                self._burst.follows_gradient = True
                if not (outcomes.thread or outcomes.steps):
                    with probe.observing():
                        self._gradients = arrays.arrays_in(gradients)
            return gradients

    def _forget(self) -> None:
        self._known: dict[int, _Known] = {}
        self._freed: list[_Known] = []
        self._burst = _Burst()
        self._gradients = []

    @property
    def is_watching(self) -> bool:
        outcomes = self._outcomes
        is_theirs = outcomes.is_led or internals.is_runtime_thread()
        return outcomes.active and not is_theirs and bool(tf.executing_eagerly())

    def _add(self, variable: Any, handle: Tensor) -> None:
        def freed(_: object) -> None:
            if (known := self._known.pop(key, None)) and known.changed:
                self._freed.append(known)

        if _is_weight(variable):
            self._probe.clue("computes", None, "tensorflow")
            key, number = internals.key_of(handle), next(self._numbers)
            name = variable.name.removesuffix(":0")
            name = f"variable {number}" if name == "Variable" else name
            self._known[key] = _Known(weakref.ref(variable, freed), handle, number, name, variable.trainable)

    def among(self, tensors: Iterable[Tensor]) -> list[_Known]:
        eager = (tensor for tensor in tensors if isinstance(tensor, EagerTensor))
        return [known for tensor in eager if (known := self._known.get(internals.key_of(tensor)))]

    def _write(self, call: Call, proceed: Proceed) -> list[Tensor]:
        if self.is_watching:
            with self._probe.observing():
                self._note_write(call)
        return proceed(call)

    def _note_write(self, call: Call) -> None:
        burst = self._burst
        for known in self.among(call.inputs):
            if known.number in burst.written and not burst.follows_gradient:
                self.end_step()
            sets_up = call.type == "AssignVariableOp" and not (known.changed or burst.follows_gradient)
            if known.is_trained and not (sets_up or self._outcomes.has_optimizer):
                burst.written[known.number] = known, known.variable()
            known.changed = True

    def end_step(self) -> None:
        """Of the eager writes so far."""
        burst = self._burst
        if burst.written:
            written, burst.written, burst.follows_gradient = burst.written, {}, False
            if not self._outcomes.has_optimizer:
                with self._probe.observing():
                    self._step("weights changed by hand", [known for known, _ in written.values()])

    def graph_ran(self, graph: internals.Graph, arguments: list[Tensor]) -> bool:
        """Whether that was a step."""
        effects = graphs.effects_of(graph)
        for known in self.among(arguments[index] for index in effects.written):
            known.changed = True
        trained = [known for known in self.among(arguments[i] for i in effects.updated) if known.is_trained]
        if trained:
            self._burst.follows_gradient = False
            self._step(graph.name, trained)
        return bool(trained)

    def _step(self, name: str, changed: list[_Known]) -> None:
        self._gradients = []
        self._record_freed()
        weights = [(known.name, known.variable()) for known in sorted(changed, key=lambda k: k.number)]
        self._outcomes.step("step" if self._outcomes.has_optimizer else "update", name, weights)

    def _record_freed(self) -> None:
        while self._freed:
            known = self._freed.pop()
            self._outcomes.final(known.name, [(known.name, known.handle)], None)

    def _record_finals(self) -> None:
        """A variable that never changed may be a throwaway. If it is used, that shows in other outcomes."""
        self.end_step()
        if not self._outcomes.steps:
            self._outcomes.final("last gradients", self._gradients, None)
        self._freed += [known for known in reversed(list(self._known.values())) if known.changed]
        self._known.clear()
        self._record_freed()
