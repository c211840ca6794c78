"""Records ops, each with its line, its layer and the ops that fed it."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import tensorflow as tf

from samebits.frameworks.tensorflow import graphs, internals, tensors
from samebits.frameworks.tensorflow.internals import Call, Graph, Node, Proceed, Tensor, key_of
from samebits.probe.oplog import Where
from samebits.probe.patches import patch
from samebits.probe.trace import Keyed, Operation, Trace
from samebits.probe.window import OpWindow

_copies = graphs.op_types(r"ReadVariableOp|Identity|StopGradient|PreventGradient|EnsureShape|Snapshot")
_has_no_values = graphs.op_types(
    r"Empty|VarIsInitializedOp|DisableCopyOnRead|DestroyResourceOp|VariableShape"
)
_holds_tensors = graphs.op_types(r"TensorList.*|Optional.*|Identity|AddN")
_is_pointwise = graphs.op_types(
    r"Add(V2)?|Sub|Mul|(Real)?Div|Neg|Abs|Square(dDifference)?|R?[sS]qrt|Exp(m1)?|Log(1p)?|Pow|Erfc?|Sin|Cos"
    r"|M(ax|in)imum|BiasAdd|(Tanh|Sigmoid|Relu6?|LeakyRelu|Elu|Selu|Softplus)(Grad)?"
)
_sets_precision = graphs.op_types(r"Cast|Bitcast")


class _Backward(threading.local):
    of: Where | None = None


class Places:
    """Where an op is made. That of a gradient is its forward op's."""

    def __init__(self, window: OpWindow) -> None:
        self._sites = window.probe.sites
        self._backward = _Backward()
        self._of_nodes: WeakKeyDictionary[Graph, dict[str, Where]] = WeakKeyDictionary()
        internals.label_gradients(self.here, self._differentiating)

        @patch(*internals.CREATE_NODE)
        def create(original: Callable[..., Node], graph: Graph, /, *args: Any, **kwargs: Any) -> Node:
            node = original(graph, *args, **kwargs)
            self._of_nodes.setdefault(graph, {})[node.name] = self.here()
            return node

        @patch(*internals.DIFFERENTIATE_NODE)
        def differentiate(original: Callable[..., Any], scope: str, node: Node, *args: Any) -> Any:
            return self._differentiating(self.of(node), lambda: original(scope, node, *args))

    def here(self) -> Where:
        return self._backward.of or (self._sites.here(), self._sites.module(), False)

    def of(self, node: Node) -> Where:
        """A graph that was loaded has no lines, and gets that of its call."""
        return self._of_nodes.get(node.graph, {}).get(node.name) or self.here()

    def _differentiating(self, forward: Where | None, proceed: Callable[[], Any]) -> Any:
        site, module, _ = forward or self.here()
        outer, self._backward.of = self._backward.of, (site, module, True)
        try:
            return proceed()
        finally:
            self._backward.of = outer


class Recorder:
    """A variable is noted under its handle's key, as an input and an output of the ops that change it."""

    def __init__(self, window: OpWindow) -> None:
        self.window, self.trace, self.places = window, Trace(window), Places(window)
        window.buffers.append(tensors.key_of)
        internals.intercept(lambda type: window.open, self._run_eagerly)

    def _run_eagerly(self, call: Call, proceed: Proceed) -> list[Tensor]:
        if internals.is_runtime_thread():
            return proceed(call)
        return self.run(call, self.places.here(), proceed)

    def run(self, call: Call, where: Where, proceed: Proceed) -> list[Tensor]:
        probe = self.window.probe
        with probe.observing():
            written = written_by(call)
            inputs = self._before(call.inputs) if written else keyed(call.inputs)
        outputs = proceed(call)
        if probe.failed:
            return outputs
        with probe.observing():
            if (source := _passed_on(call, outputs)) is not None:
                for target in written or outputs:
                    self.trace.alias(key_of(target), key_of(source))
            elif _computes(call):
                checks = not (
                    written or _sets_precision(call.type) or any(map(tensors.is_variable, call.inputs))
                )
                self.trace.note(
                    Operation(
                        call.type,
                        where,
                        inputs,
                        keyed([*outputs, *written]),
                        {name: _plain(value) for name, value in call.attributes.items()},
                        graphs.is_random(call.type),
                        _is_pointwise(call.type),
                        partial(_in_float64, call) if checks else None,
                    )
                )
        return outputs

    def _before(self, inputs: Sequence[Tensor]) -> Keyed:
        """The values that the op is about to overwrite, if they are going to be digested."""
        keeps = self.window.window.inputs
        return [
            (key_of(t), tensors.value_behind(t) if keeps and tensors.is_variable(t) else t) for t in inputs
        ]


def keyed(values: Sequence[Tensor]) -> Keyed:
    return [(key_of(tensor), tensor) for tensor in values]


def written_by(call: Call) -> list[Tensor]:
    return [*filter(tensors.is_variable, call.inputs)] if graphs.writes_variable(call.type) else []


def _passed_on(call: Call, outputs: list[Tensor]) -> Tensor | None:
    """The input whose values the op only hands on. A list or an optional stands for what was last put in."""
    if call.type == "AssignVariableOp":
        return call.inputs[1]
    if _copies(call.type):
        return call.inputs[0]
    if _holds_tensors(call.type) and any(t.dtype == tf.variant for t in (*call.inputs, *outputs)):
        return next((t for t in reversed(call.inputs) if t.dtype.is_floating), [*call.inputs, None][0])
    return None


def _computes(call: Call) -> bool:
    """False for what comes from outside, as an iterator's elements do: equal inputs mean nothing there."""
    if _has_no_values(call.type) or any(tensor.dtype == tf.variant for tensor in call.inputs):
        return False
    if handles := [tensor for tensor in call.inputs if tensor.dtype == tf.resource]:
        return all(map(tensors.is_variable, handles))
    is_outside = internals.definition_of(call.type).is_stateful or call.type in ("ReadFile", "MatchingFiles")
    return graphs.is_random(call.type) or not is_outside


def _plain(value: Any) -> Any:
    return value.as_datatype_enum if isinstance(value, tf.DType) else value


def _in_float64(call: Call, inputs: list[Any]) -> list[Any]:
    types = [a.name for a in internals.definition_of(call.type).attr if a.type == "type"]
    wider = {
        n: tf.float64 for n in types if n in call.attributes and tf.as_dtype(call.attributes[n]).is_floating
    }
    with tf.init_scope():
        given = [tf.constant(v) if isinstance(v, np.ndarray | np.generic) else v for v in inputs]
    try:
        results = Call(call.type, given, call.attributes | wider, call.outputs, internals.CPU).run()
    except Exception:  # It has no such kernel.
        return []
    return [np.asarray(result) if result.dtype == tf.float64 else None for result in results]
