"""Notes what runs in parallel inside TensorFlow, where no experiment can hold the order equal."""

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import tensorflow as tf

from samebits.frameworks.tensorflow import graphs, internals
from samebits.frameworks.tensorflow.internals import Call, Proceed, Tensor
from samebits.probe.patches import patch
from samebits.recording.events import Site

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

_scatters = graphs.op_types(r"ResourceScatter(Add|Sub|Mul|Div|Update)")
_PARALLEL_INDICES = 1024  # The CPU's kernel applies fewer in one thread.
_uses_atomics = graphs.op_types(
    r".*Scatter(Nd)?(Add|Sub|Update)?|.*Segment(Sum|Mean|Prod).*|BiasAddGrad|.*Conv.D.*Backprop.*"
    r"|(Resize|CropAndResize).*Grad.*|SparseTensorDenseMatMul|(Dense)?Bincount"
)
_calls_python = graphs.op_types(r"(Eager)?PyFunc")


def may_race(type: str, inputs: Sequence[Tensor]) -> bool:
    if _scatters(type) and (inputs[1].shape.num_elements() or _PARALLEL_INDICES) >= _PARALLEL_INDICES:
        return not internals.is_deterministic()
    return _uses_atomics(type) and internals.has_gpu() and not internals.is_deterministic()


def watch_kernels(probe: "Probe") -> None:
    def look_at(type: str, inputs: Sequence[Tensor]) -> None:
        if may_race(type, inputs):
            probe.clue("racing-kernel", probe.sites.here(), type)

    def run(call: Call, proceed: Proceed) -> list[Tensor]:
        look_at(call.type, call.inputs)
        return proceed(call)

    internals.intercept(_scatters, run)

    @patch(*internals.CREATE_NODE)
    def create(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        node = original(*args, **kwargs)
        if _scatters(node.type):
            look_at(node.type, node.inputs)
        return node


def watch_pipelines(probe: "Probe") -> None:
    follow_options: WeakKeyDictionary[Any, Site | None] = WeakKeyDictionary()

    def look_at_order(dataset: Any) -> None:
        if internals.options_of(dataset).deterministic is False and not internals.is_deterministic():
            for stage in internals.upstream(dataset):
                if stage in follow_options:
                    probe.clue("map-order", follow_options[stage])

    def look_at_stage(dataset: Any, deterministic: bool | None) -> None:
        site = probe.sites.here()
        types = {node.type for graph in internals.graphs_in(dataset) for node in graphs.nodes_in(graph)}
        if any(graphs.draws_statefully(type) or graphs.writes_variable(type) for type in types):
            probe.clue("map-draws", site)
        if any(map(_calls_python, types)):
            probe.clue("map-python", site)
        if deterministic is None:
            follow_options[dataset] = site
            look_at_order(dataset)
        elif not deterministic:
            probe.clue("map-order", site)

    def transform(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        dataset = original(*args, **kwargs)
        with probe.observing():
            given = inspect.signature(original).bind(*args, **kwargs).arguments
            calls = given.get("num_parallel_calls")
            if calls is not None and tf.get_static_value(calls) != 1 and not internals.is_deterministic():
                look_at_stage(dataset, given.get("deterministic"))
        return dataset

    for name in ("map", "interleave", "batch"):
        patch(tf.data.Dataset, name)(transform)

    @patch(tf.data.Dataset, "with_options")
    def with_options(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        dataset = original(*args, **kwargs)
        with probe.observing():
            look_at_order(dataset)
        return dataset
