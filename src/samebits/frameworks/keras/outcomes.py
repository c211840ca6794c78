"""Connects Keras's loops, model calls, optimizers and saves to the probe's outcomes."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from samebits.frameworks.keras import internals, lines
from samebits.probe import arrays, discards
from samebits.probe.identity import ByIdentity
from samebits.probe.outputs import get_model_outputs
from samebits.probe.patches import patch
from samebits.recording.digest import Block

if TYPE_CHECKING:
    from samebits.probe.arrays import Named
    from samebits.probe.outcomes import Outcomes
    from samebits.probe.runtime import Probe

_TRAINING = ("fit", "train_on_batch")
_WITH_RESULTS = ("evaluate", "test_on_batch", "predict_on_batch")
_PREDICTING = ("predict", "predict_on_batch")
_PREDICT_CALLBACKS_INDEX = 4
# Their frames only return a call's result to their caller.
_WRAPPER_MODULES = ("keras.src.utils.traceback_utils.", "torch.utils._contextlib.")


def watch(probe: "Probe") -> None:
    arrays.kinds.append(
        arrays.ArrayKind(keras.Variable, _read, keras.Layer, _weights_of, keras.Variable.assign)
    )
    if outcomes := probe.outcomes:
        _Models(probe, outcomes)
        if window := outcomes.window:
            lines.follow_layers(probe.sites)
            window.buffers.append(
                lambda value: (
                    window.buffer_of(internals.value_of(value)) if isinstance(value, keras.Variable) else None
                )
            )


def _read(variable: Any) -> Block | None:
    return arrays.read(internals.value_of(variable))


def _weights_of(layer: Any) -> "Named":
    return [(weight.path, weight) for weight in layer.weights]


def _describe(model: Any, inputs: Any, training: bool) -> tuple["Named", "Named", list[str]]:
    inner = getattr(model, "layers", [model]) if training else ()
    modes = [f"{layer.name} ({type(layer).__name__})" for layer in inner]
    return arrays.arrays_in(inputs), _weights_of(model), modes


class _Loop(threading.local):
    is_discarded = False
    """Whether the result of the running `predict` or `predict_on_batch` is discarded."""


class _Models:
    def __init__(self, probe: "Probe", outcomes: "Outcomes") -> None:
        self._probe, self._outcomes = probe, outcomes
        self._outputs, self._loop = get_model_outputs(probe, outcomes), _Loop()
        self._forget()
        probe.after_fork.append(self._forget)
        outcomes.at_end.append(self._record_finals)
        for name in ("predict", *_TRAINING, *_WITH_RESULTS):
            patch(keras.Model, name)(self._run_loop)
        for name in ("save", "save_weights"):
            patch(keras.Model, name)(self._save)
        patch(keras.callbacks.CallbackList, "on_train_batch_end")(self._batch_trained)
        patch(keras.callbacks.CallbackList, "on_predict_batch_end")(self._batch_predicted)
        patch(keras.Layer, "__call__")(self._call)
        patch(internals.BaseOptimizer, "__init__")(self._build_optimizer)
        for optimizer in (internals.BaseOptimizer, keras.optimizers.LossScaleOptimizer):
            patch(optimizer, "apply")(self._apply)

    def _forget(self) -> None:
        self._digest_at_first: ByIdentity[int] = ByIdentity()

    def _is_watching(self) -> bool:
        return self._outcomes.active and not (self._probe.is_compiling() or internals.is_tracing())

    def _put_to_work(self, model: Any, inputs: Any, training: bool) -> None:
        self._probe.clue("computes", None, keras.backend.backend())
        self._probe.memory.look_for_unwritten()
        internals.bring_weights_home(model)
        if model not in self._digest_at_first:
            self._digest_at_first[model] = self._outcomes.digest(_weights_of(model))
        if self._probe.plan.evidence and not (training and self._outcomes.steps):
            self._outcomes.called(type(model).__name__, lambda: _describe(model, inputs, training))

    def _run_loop(self, original: Callable[..., Any], model: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self._is_watching():
            return original(model, *args, **kwargs)
        name, is_discarded = original.__name__, False
        with self._probe.observing():
            if name in _TRAINING:
                self._outcomes.optimizer_built()
            if "batch_size" in kwargs:
                self._probe.chooses("batch_size", str(kwargs["batch_size"]), name)
            self._put_to_work(model, args[0] if args else kwargs.get("x"), training=name in _TRAINING)
            # `evaluate` prints its result, and callbacks receive that of `predict`.
            has_callbacks = "callbacks" in kwargs or len(args) > _PREDICT_CALLBACKS_INDEX
            is_discarded = name in _PREDICTING and not has_callbacks and self._is_discarded(model)
        outer, self._loop.is_discarded = self._loop.is_discarded, is_discarded
        try:
            with self._outcomes.leading():
                result = original(model, *args, **kwargs)
        finally:
            self._loop.is_discarded = outer
        with self._probe.observing():
            if name == "train_on_batch":
                self._step(model)
            elif name in _WITH_RESULTS:
                values = [(key, np.asarray(value)) for key, value in arrays.leaves(result)]
                self._output(model, values, is_discarded)
        return result

    def _is_discarded(self, model: Any) -> bool:
        sites = self._probe.sites
        return discards.is_result_discarded(sites, _WRAPPER_MODULES) and not discards.has_side_effects(
            sites, model._flatten_layers()
        )

    def _batch_trained(
        self, original: Callable[..., None], callbacks: Any, /, *args: Any, **kwargs: Any
    ) -> None:
        if self._outcomes.is_led:
            with self._probe.observing():
                self._step(callbacks.model)
        original(callbacks, *args, **kwargs)

    def _batch_predicted(
        self, original: Callable[..., None], callbacks: Any, batch: int, logs: Any = None
    ) -> None:
        if self._outcomes.is_led:
            with self._probe.observing():
                values = arrays.arrays_in((logs or {}).get("outputs"))
                self._output(callbacks.model, values, self._loop.is_discarded)
        original(callbacks, batch, logs)

    def _step(self, model: Any) -> None:
        internals.bring_weights_home(model)
        self._outcomes.step("step", f"{type(model).__name__}.fit", _weights_of(model))

    def _output(self, model: Any, values: "Named", is_discarded: bool, training: bool = False) -> None:
        self._outputs.record(type(model).__name__, values, self._probe.sites.here(), training, is_discarded)
        self._outcomes.call_ended(training)

    def _call(self, original: Callable[..., Any], layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._outcomes.is_led or not self._is_watching():
            return original(layer, *args, **kwargs)
        with self._outcomes.leading():
            result = original(layer, *args, **kwargs)
        with self._probe.observing():
            values = arrays.arrays_in(result)
            # Symbolic tensors have no values, and a layer without weights only prepares data.
            if values and (isinstance(layer, keras.Model) or layer.weights) and arrays.read(values[0][1]):
                self._put_to_work(layer, args, training := kwargs.get("training") is True)
                self._output(layer, values, self._is_discarded(layer), training)
        return result

    def _build_optimizer(self, original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        # One that comes with a loaded model does not mean that the script trains.
        if not self._probe.sites.is_inside(("keras.src.saving", "keras.src.legacy", "keras.src.trainers")):
            self._outcomes.optimizer_built()

    def _apply(
        self, original: Callable[..., Any], optimizer: Any, grads: Any, trainable_variables: Any = None
    ) -> Any:
        if self._outcomes.is_led or not self._is_watching():
            return original(optimizer, grads, trainable_variables)
        with self._outcomes.leading():
            result = original(optimizer, grads, trainable_variables)
        with self._probe.observing():
            self._outcomes.optimizer_built()
            weights = enumerate(trainable_variables or internals.trained_by(optimizer))
            named = [(getattr(weight, "path", f"weight {index}"), weight) for index, weight in weights]
            self._outcomes.step("step", f"{type(optimizer).__name__}.apply", named)
        return result

    def _save(self, original: Callable[..., Any], model: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(model, *args, **kwargs)
        # By their places, since the names depend on how many layers were built before.
        self._outcomes.saved(f"Model.{original.__name__}", model.weights)
        return result

    def _record_finals(self) -> None:
        for model, digest in self._digest_at_first.items():
            internals.bring_weights_home(model)
            self._outcomes.final(model.name, _weights_of(model), digest)
