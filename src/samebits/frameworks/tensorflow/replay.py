"""Reaches the ops of a compiled call by interpreting its graph on the side, on copies of the variables.

An op with any other state is left out, and so is all that depends on it. The real call follows, and each of
its results is noted as one more op, fed by its replayed twin. The two need not be bit-equal, since only the
real call is fused.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import tensorflow as tf

from samebits.frameworks.tensorflow import graphs, hazards, internals, tensors
from samebits.frameworks.tensorflow.internals import Call, EagerTensor, Graph, Node, Tensor, key_of
from samebits.frameworks.tensorflow.ops import Recorder, keyed, written_by
from samebits.probe.fingerprints import content_digest
from samebits.probe.oplog import Where
from samebits.probe.patches import patch
from samebits.probe.trace import Operation

_MAX_OPS = 30_000
_OTHER_STREAM = 0x5A5A5A5A
_fetches = graphs.op_types(r"IteratorGetNext(AsOptional)?")
_only_reads = graphs.op_types(r"LookupTable(Find|Size)V2")

Values = list[Tensor | None]
"""None for what the replay cannot know."""


class _Maker(NamedTuple):
    """The op to show for a result."""

    type: str
    where: Where
    may_race: bool


class _Replay:
    def __init__(self, recorder: Recorder, arguments: Sequence[Tensor]) -> None:
        self._recorder = recorder
        self._budget = _MAX_OPS
        self._copies: set[int] = set()
        self.makers: dict[int, _Maker] = {}
        self.arguments: Values = [self._copy(a) if tensors.is_variable(a) else a for a in arguments]

    def _copy(self, handle: Tensor) -> Tensor | None:
        if (value := tensors.value_behind(handle)) is None:
            return None
        copy = internals.new_variable_like(handle)
        tensors.set_behind(copy, value)
        self._copies.add(key_of(copy))
        self._recorder.trace.alias(key_of(copy), key_of(handle))
        return copy

    def knows(self, value: Tensor | None) -> bool:
        return value is not None and (value.dtype != tf.resource or key_of(value) in self._copies)

    def run(self, graph: Graph, arguments: Values, fetched: dict[str, Values] | None = None) -> Values:
        values = {tensor.name: value for tensor, value in zip(graph.inputs, arguments, strict=False)}
        for node in graphs.in_order(graph):
            if node.type != "Placeholder":
                inputs = [values.get(tensor.name) for tensor in node.inputs]
                outputs = (fetched or {}).get(node.name) or self._try(node, inputs)
                values.update(zip((tensor.name for tensor in node.outputs), outputs, strict=False))
        return [values.get(tensor.name) for tensor in graph.outputs]

    def _try(self, node: Node, inputs: Values) -> Values:
        self._budget -= 1
        # A kernel may exist only inside XLA. An error of the script's is for the real call to raise.
        with suppress(Exception):
            if self._budget > 0 and (outputs := self._interpret(node, inputs)) is not None:
                return outputs
        if graphs.flow_of(node) or graphs.writes_variable(node.type):
            self._copies.difference_update(key_of(value) for value in inputs if value is not None)
        return []

    def _interpret(self, node: Node, inputs: Values) -> Values | None:
        if node.type == "Const":
            return [tf.constant(tf.make_ndarray(node.get_attr("value")), node.outputs[0].dtype)]
        if node.type in ("Identity", "IdentityN", "NoOp"):
            return inputs
        if flow := graphs.flow_of(node):
            return self._follow(flow, graphs.callees(node), inputs)
        call = Call(node.type, inputs, _attributes(node), len(node.outputs))
        if graphs.draws_statefully(node.type):
            # Kernels are shared by their attributes, and this one must not advance any of the script's.
            if call.attributes["seed"] or call.attributes["seed2"]:
                call.attributes["seed2"] ^= _OTHER_STREAM
        elif node.op_def.is_stateful and not any(tensor.dtype == tf.resource for tensor in node.inputs):
            return None
        if not (all(map(self.knows, inputs)) or _only_reads(node.type)):
            return None
        where = self._recorder.places.of(node)
        outputs = self._recorder.run(call, where, Call.run)
        maker = self._maker(call, where)
        self.makers.update((key_of(tensor), maker) for tensor in (*outputs, *written_by(call)))
        return outputs

    def _maker(self, call: Call, where: Where) -> _Maker:
        """A replay seldom races. If only the real call varies, an op that is known to race answers for it."""
        if hazards.may_race(call.type, call.inputs):
            return _Maker(call.type, where, may_race=True)
        earlier = (self.makers.get(key_of(tensor)) for tensor in call.inputs)
        racing = (maker for maker in earlier if maker and maker.may_race)
        return next(racing, _Maker(call.type, where, may_race=False))

    def _follow(self, flow: str, callees: list[Graph], inputs: Any) -> Values:
        if flow == "PartitionedCall":
            return self.run(callees[0], inputs)
        if flow == "While":
            condition, body = callees
            while self.run(condition, inputs)[0].numpy():  # type: ignore[union-attr]  # Then it is left out.
                inputs = self.run(body, inputs)
            return list(inputs)
        choice = int(bool(inputs[0]) if flow == "If" else inputs[0])
        return self.run(callees[choice if 0 <= choice < len(callees) else -1], inputs[1:])


def _attributes(node: Node) -> dict[str, Any]:
    def shape(described: Any) -> list[int] | None:
        return None if described.unknown_rank else [dimension.size for dimension in described.dim]

    converters: dict[str, Callable[[Any], Any]] = {"shape": shape, "list(shape)": lambda s: [*map(shape, s)]}
    return {
        attribute.name: converters.get(attribute.type, lambda value: value)(node.get_attr(attribute.name))
        for attribute in node.op_def.attr
    }


def _fetch_ahead(graph: Graph, arguments: list[Tensor]) -> dict[str, Values]:
    """Where the graph takes just one element from an iterator, takes it now, and gives the real call another
    iterator that holds it. Returns the results of the ops that fetch."""
    fetched: dict[str, Values] = {}
    for index, (parameter, iterator) in enumerate(zip(graph.inputs, arguments, strict=False)):
        users = parameter.consumers() if parameter.dtype == tf.resource else []
        if len(users) != 1 or not _fetches(users[0].type) or sum(a is iterator for a in arguments) > 1:
            continue
        spec = {name: users[0].get_attr(name) for name in ("output_types", "output_shapes")}
        optional = tf.raw_ops.IteratorGetNextAsOptional(iterator=iterator, **spec)
        if tf.raw_ops.OptionalHasValue(optional=optional):
            element = tf.raw_ops.OptionalGetValue(optional=optional, **spec)
            with tf.device(iterator.device):
                dataset = tf.raw_ops.TensorDataset(components=element, output_shapes=spec["output_shapes"])
                arguments[index] = tf.raw_ops.AnonymousIteratorV3(**spec)
                tf.raw_ops.MakeIterator(dataset=dataset, iterator=arguments[index])
            fetched[users[0].name] = element if users[0].type == "IteratorGetNext" else [optional]
    return fetched


def _note_result(
    recorder: Recorder,
    replay: _Replay,
    graph: Graph,
    real: Tensor,
    twin: Tensor | None,
    arguments: list[Tensor],
) -> None:
    if twin is None or not replay.knows(twin):
        # Not all that it depends on was seen, so two that differ must not seem to have had equal inputs.
        unseen = content_digest(real)
        recorder.trace.note(
            Operation(graph.name, recorder.places.here(), keyed(arguments), keyed([real]), unseen)
        )
    else:
        type, where, may_race = replay.makers.get(key_of(twin), (graph.name, recorder.places.here(), False))
        name = type if may_race else f"compiled {type}"
        recorder.trace.note(Operation(name, where, keyed([twin]), keyed([real])))


def install(recorder: Recorder) -> None:
    window = recorder.window

    @patch(*internals.CALL_GRAPH)
    def call_graph(original: Any, function: Any, tensor_inputs: Any, captured_inputs: Any) -> Any:
        arguments, graph = [*tensor_inputs, *captured_inputs], function.graph
        is_watched = window.open and tf.executing_eagerly() and not internals.is_runtime_thread()
        if not (is_watched and all(isinstance(argument, EagerTensor) for argument in arguments)):
            return original(function, tensor_inputs, captured_inputs)
        fetched, replay = _fetch_ahead(graph, arguments), None
        with window.probe.observing():
            replay = _Replay(recorder, arguments)
            twins = replay.run(graph, replay.arguments, fetched)
        result = original(function, arguments[: len(tensor_inputs)], arguments[len(tensor_inputs) :])
        if replay and not window.probe.failed:
            with window.probe.observing():
                flat = tf.nest.flatten(result, expand_composites=True)
                results = [*zip([t for t in flat if isinstance(t, EagerTensor)], twins, strict=False)]
                results += [(arguments[i], replay.arguments[i]) for i in graphs.effects_of(graph).written]
                for real, twin in results:
                    _note_result(recorder, replay, graph, real, twin, arguments)
        return result
