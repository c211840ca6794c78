"""Connects TensorFlow's compiled calls, modules and checkpoints to the probe's outcomes."""

import functools
import inspect
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from samebits.frameworks.tensorflow import graphs, internals
from samebits.frameworks.tensorflow.internals import Call, Proceed, Tensor
from samebits.frameworks.tensorflow.weights import Weights
from samebits.probe import arrays, discards
from samebits.probe.outputs import get_model_outputs
from samebits.probe.patches import patch

if TYPE_CHECKING:
    from samebits.probe.outcomes import Outcomes
    from samebits.probe.runtime import Probe

_Around = Callable[[Any, Callable[[], Any]], Any]
_HOUSEKEEPERS = ("tensorflow.python.checkpoint", "tensorflow.python.data", "tensorflow.python.eager.backprop")
# Their frames only return a call's result to their caller.
_WRAPPER_MODULES = (
    "tensorflow.python.eager.polymorphic_function.",
    "tensorflow.python.module.",
    "tensorflow.python.saved_model.",
    "tensorflow.python.util.traceback_utils.",
)


class _WatchedCall:
    """A module's `__call__`. While a function is traced it is the plain one, for AutoGraph to convert."""

    def __init__(self, method: Callable[..., Any], around: _Around) -> None:
        @functools.wraps(method)
        def call(module: Any, *args: Any, **kwargs: Any) -> Any:
            if not tf.executing_eagerly():
                return method(module, *args, **kwargs)
            return around(module, lambda: method(module, *args, **kwargs))

        self._plain, self._watched = method, call

    def __get__(self, module: Any, owner: type | None = None) -> Any:
        is_watched = module is not None and tf.executing_eagerly()
        return (self._watched if is_watched else self._plain).__get__(module, owner)


class _Depth(threading.local):
    modules = 0


class ModelCalls:
    """Records what an outermost call returns. Nothing marks it as evaluation, so it counts only if no step
    follows."""

    def __init__(self, probe: "Probe", outcomes: "Outcomes") -> None:
        self._probe, self._outcomes = probe, outcomes
        self._weights, self._depth = Weights(probe, outcomes), _Depth()
        self._outputs = get_model_outputs(probe, outcomes)
        patch(*internals.CALL_GRAPH)(self._call_graph)
        internals.intercept("SaveV2".__eq__, self._save)

        def watch_subclass(cls: Any, /, **kwargs: Any) -> None:
            super(tf.Module, cls).__init_subclass__(**kwargs)
            if inspect.isfunction(method := vars(cls).get("__call__")):
                cls.__call__ = _WatchedCall(method, self._call_module)

        tf.Module.__init_subclass__ = classmethod(watch_subclass)

    def _call_module(self, module: Any, proceed: Callable[[], Any]) -> Any:
        if self._depth.modules or not self._weights.is_watching:
            return proceed()
        self._weights.end_step()
        self._depth.modules += 1
        try:
            result = proceed()
        finally:
            self._depth.modules -= 1
        with self._probe.observing():
            sites = self._probe.sites
            is_discarded = discards.is_result_discarded(sites, _WRAPPER_MODULES) and not (
                discards.has_side_effects(sites, [module, *module.submodules])
            )
            self._record(type(module).__name__, result, is_discarded)
        return result

    def _call_graph(self, original: Any, function: Any, tensor_inputs: Any, captured_inputs: Any) -> Any:
        if not self._weights.is_watching:
            return original(function, tensor_inputs, captured_inputs)
        arguments, graph = [*tensor_inputs, *captured_inputs], function.graph
        if has_weights := bool(self._weights.among(arguments)):
            self._weights.end_step()
        result = original(function, tensor_inputs, captured_inputs)
        with self._probe.observing():
            if self._weights.graph_ran(graph, arguments) or self._depth.modules:
                return result
            # Beside training, a function without weights prepares data or computes something to log.
            if (has_weights or not self._outcomes.steps) and not self._probe.sites.is_inside(_HOUSEKEEPERS):
                effects = graphs.effects_of(graph)
                is_discarded = not effects.written and discards.is_result_discarded(
                    self._probe.sites, _WRAPPER_MODULES
                )
                self._record(graph.name, result, is_discarded, effects.reads_clock)
        return result

    def _record(self, name: str, result: Any, is_discarded: bool, has_timings: bool = False) -> None:
        outcomes = self._outcomes
        values = [
            (key, value)
            for key, value in arrays.arrays_in(result)
            if not (has_timings and value.dtype == tf.float64 and value.shape.rank == 0)
        ]
        if values:
            self._probe.clue("computes", None, "tensorflow")
            self._outputs.record(name, values, self._probe.sites.here(), bool(outcomes.steps), is_discarded)
            outcomes.call_ended(training=bool(outcomes.steps))

    def _save(self, call: Call, proceed: Proceed) -> list[Tensor]:
        """Whole numbers in a checkpoint are counters and generators' states."""
        results = proceed(call)
        if self._weights.is_watching:
            self._weights.end_step()
        with self._probe.observing():
            _, names, _, *tensors = call.inputs
            saved = {
                name.decode(errors="replace").partition("/.ATTRIBUTES")[0]: tensor
                for name, tensor in zip(names.numpy(), tensors, strict=True)
                if tensor.dtype.is_floating or tensor.dtype.is_complex
            }
            self._outcomes.saved("tf.train.Checkpoint", saved)
        return results
