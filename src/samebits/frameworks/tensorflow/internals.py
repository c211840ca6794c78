"""All that the adapter uses of TensorFlow's private interfaces."""

import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.autograph.core import config as autograph_config
from tensorflow.python.autograph.pyct import loader as autograph_loader
from tensorflow.python.eager import backprop, context, core
from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction
from tensorflow.python.framework import op_def_registry, ops, random_seed
from tensorflow.python.lib.io import _pywrap_file_io
from tensorflow.python.ops import (
    control_flow_util,
    gen_random_ops,
    gradients_util,
    resource_variable_ops,
    stateful_random_ops,
)
from tensorflow.python.saved_model import save_context
from tensorflow.python.util import _pywrap_determinism, _pywrap_util_port

from samebits.probe.patches import patch

Tensor = Any
Graph = Any
Node = Any
"""An op of a graph."""

CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
EagerTensor = ops.EagerTensor
stateful_random = gen_random_ops
UnscopedVariable = resource_variable_ops.ResourceVariable
"""Unlike `tf.Variable`, it can be made in any trace of a function."""
native_files = _pywrap_file_io
set_determinism = _pywrap_determinism.enable
is_deterministic = _pywrap_determinism.is_enabled
uses_onednn = _pywrap_util_port.IsMklEnabled
is_exporting = save_context.in_save_context
definition_of = op_def_registry.get
_execute = pywrap_tfe.TFE_Py_Execute

# Each as an owner and a name, to be patched.
START_RUNTIME = pywrap_tfe, "TFE_NewContext"
SET_GLOBAL_SEED = context, "set_global_seed"
SEEDS_OF_OP = random_seed, "get_seed"
KEY_AND_COUNTER = tf.random.Generator, "_prepare_key_counter"
BUILD_VARIABLE = resource_variable_ops.BaseResourceVariable, "__init__"
CALL_GRAPH = ConcreteFunction, "_call_flat"
CREATE_NODE = tf.Graph, "_create_op_internal"
DIFFERENTIATE_NODE = gradients_util, "_MaybeCompile"


def missing() -> Iterator[str]:
    """What cannot be seen in this version."""
    needs = {
        "random draws": [SET_GLOBAL_SEED, SEEDS_OF_OP, KEY_AND_COUNTER],
        "steps and outputs": [BUILD_VARIABLE, CALL_GRAPH],
        "ops": [CALL_GRAPH, CREATE_NODE, DIFFERENTIATE_NODE, (pywrap_tfe, "TFE_Py_RecordGradient")],
    }
    return (what for what, hooks in needs.items() if not all(hasattr(*hook) for hook in hooks))


class Call(NamedTuple):
    """One run of one op."""

    type: str
    inputs: Sequence[Tensor]
    attributes: dict[str, Any] = {}  # noqa: RUF012  A default, and never changed.
    outputs: int = 0
    device: str = ""

    def run(self, execute: Callable[..., Any] = _execute) -> list[Tensor]:
        """Unseen by the adapter and by gradient tapes, also while a function is being traced."""
        flat = tuple(item for pair in self.attributes.items() for item in pair)
        handle = context.context()._handle
        return execute(handle, self.device, self.type, list(self.inputs), flat, self.outputs) or []


Proceed = Callable[[Call], list[Tensor]]


def intercept(wants: Callable[[str], object], around: Callable[[Call, Proceed], list[Tensor]]) -> None:
    """Passes the eager ops of the wanted types through `around`, in all threads.

    The fast path takes Python values. If it declines, TensorFlow converts them and runs the same kernel.
    """
    fast, slow = pywrap_tfe.TFE_Py_FastPathExecute, pywrap_tfe.TFE_Py_Execute

    def execute_fast(eager: Any, type: str, *arguments: Any) -> Any:
        if wants(type):
            raise core._FallbackException
        return fast(eager, type, *arguments)

    def execute(handle: Any, device: str, type: str | bytes, inputs: Any, flat: Any, outputs: int) -> Any:
        name = type.decode() if isinstance(type, bytes) else type
        if not wants(name) or definition_of(name) is None:  # Or it is a function.
            return slow(handle, device, type, inputs, flat, outputs)
        attributes = dict(zip(flat[::2], flat[1::2], strict=True)) if flat else {}
        return around(Call(name, inputs, attributes, outputs, device), lambda call: call.run(slow))

    pywrap_tfe.TFE_Py_FastPathExecute, pywrap_tfe.TFE_Py_Execute = execute_fast, execute


class _Scope(str):
    """The name scope of a forward op. It is the one thing that a tape only hands on to the gradient."""

    label: Any


def label_gradients(label: Callable[[], Any], around: Callable[[Any, Callable[[], Any]], Any]) -> None:
    """Runs a tape's gradient of each op through `around`, with the label that the op got when it ran."""

    @patch(pywrap_tfe, "TFE_Py_RecordGradient")
    def record(original: Callable[..., Any], *arguments: Any) -> Any:
        scope = _Scope(arguments[-1] or "")
        scope.label = label()
        return original(*arguments[:-1], scope)

    def differentiate(*arguments: Any) -> Any:
        return around(getattr(arguments[-1], "label", None), lambda: backprop._gradient_function(*arguments))

    pywrap_tfe.TFE_Py_RegisterGradientFunction(differentiate)


def key_of(tensor: Tensor) -> int:
    """Never given to another tensor."""
    key: int = tensor._id
    return key


def dtype_behind(handle: Tensor) -> int | None:
    """None for a resource that is no variable."""
    described = getattr(getattr(handle, "_handle_data", None), "shape_and_type", None)
    return described[0].dtype if described else None


def new_variable_like(handle: Tensor) -> Tensor:
    attributes = {"dtype": dtype_behind(handle), "shape": None, "shared_name": context.anonymous_name()}
    (fresh,) = Call("VarHandleOp", [], attributes, 1, handle.device).run()
    fresh._handle_data = handle._handle_data
    return fresh


def without_copy(tensor: Tensor) -> Any:
    return tensor._numpy()


def function_in(graph: Graph, name: str) -> Graph:
    return graph._get_function(name).graph


def graphs_in(dataset: Any) -> list[Graph]:
    return [wrapper.function.graph for wrapper in dataset._functions()]


def upstream(dataset: Any) -> Iterator[Any]:
    pending = [dataset]
    while pending:
        yield (dataset := pending.pop())
        pending += dataset._inputs()


def options_of(dataset: Any) -> Any:
    """Unlike `options()`, this does not warn while a function is being traced."""
    return dataset._options_attr


def is_runtime_thread() -> bool:
    """Whether TensorFlow has called Python, as a pipeline does, some way ahead of its reader."""
    return isinstance(threading.current_thread(), threading._DummyThread)


def is_tracing_for_xla() -> bool:
    return not tf.executing_eagerly() and control_flow_util.GraphOrParentsInXlaContext(
        ops.get_default_graph()
    )


def has_started() -> bool:
    return getattr(context.context_safe(), "_context_handle", None) is not None


def configured_threads(kind: str) -> int | None:
    """The public getters look for GPUs."""
    return getattr(context.context_safe(), f"_{kind}_op_parallelism_threads", None)


def has_gpu() -> bool:
    return has_started() and bool(tf.config.list_logical_devices("GPU"))


def seed_in_force() -> int | None:
    seed: int | None = context.global_seed() if tf.executing_eagerly() else ops.get_default_graph().seed
    return seed


def swap_global_seed(state: tuple[Any, Any] | None = None) -> tuple[Any, Any]:
    """Returns the seed and the source of ops' seeds, and installs others if they are given."""
    eager = context.context_safe()
    before = getattr(eager, "_seed", None), getattr(eager, "_rng", None)
    if eager and state:
        eager._seed, eager._rng = state
    return before


def restart_random_kernels() -> None:
    if has_started():
        pywrap_tfe.TFE_ContextClearCaches(context.context()._handle)


def global_generator() -> Any:
    """None until it is first asked for."""
    return stateful_random_ops.global_generator


def patch_everywhere(original: Any, public: Sequence[Any], replacement: Callable[..., Any]) -> None:
    """Patches a function where it is defined, and in the namespaces that export it under any name."""
    home = inspect.getmodule(original)
    patch(home, original.__name__)(replacement)
    patched = getattr(home, original.__name__)
    for namespace in public:
        for name in [name for name, value in vars(namespace).items() if value is original]:
            setattr(namespace, name, patched)


def follow_autograph(translated: Callable[[str, str, list[int]], None]) -> None:
    """Keeps AutoGraph out of samebits, and tells from which line it made each line of its files."""
    autograph_config.CONVERSION_RULES = (
        autograph_config.DoNotConvert("samebits"),
        *autograph_config.CONVERSION_RULES,
    )

    @patch(autograph_loader, "load_ast")
    def load(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        module, source, source_map = loaded = original(*args, **kwargs)
        if source_map:
            origins = {place.lineno: origin.loc for place, origin in source_map.items()}
            first = origins[min(origins)]
            lines = [first.lineno]
            for number in range(1, source.count("\n") + 2):
                lines.append(origins[number].lineno if number in origins else lines[-1])
            translated(module.__file__, first.filename, lines)
        return loaded
