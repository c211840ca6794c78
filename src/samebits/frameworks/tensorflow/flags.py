"""Holds TensorFlow's flags at what the settings say, whoever else sets them, and notes who does."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import tensorflow as tf

from samebits.frameworks.tensorflow import graphs, internals
from samebits.frameworks.tensorflow.internals import Call, Proceed
from samebits.probe.patches import patch
from samebits.recording.hardware import usable_cores

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

_experimental, _threading = tf.config.experimental, tf.config.threading
_AUTOTUNE = "TF_CUDNN_USE_AUTOTUNE"


class _Switch(NamedTuple):
    get: Callable[[], bool]
    set: Callable[[bool], object]


_SWITCHES = {
    "deterministic": _Switch(internals.is_deterministic, internals.set_determinism),
    "tf32": _Switch(
        _experimental.tensor_float_32_execution_enabled, _experimental.enable_tensor_float_32_execution
    ),
    "cudnn_benchmark": _Switch(
        lambda: os.environ.get(_AUTOTUNE, "1").lower() not in ("0", "false"),
        lambda on: os.environ.update({_AUTOTUNE: str(int(on))}),
    ),
}
_SETTERS = {
    "deterministic": (_experimental, "enable_op_determinism"),
    "tf32": (_experimental, "enable_tensor_float_32_execution"),
    "threads": (_threading, "set_intra_op_parallelism_threads"),
    "interop_threads": (_threading, "set_inter_op_parallelism_threads"),
}
_LIMITS = {
    "attention": "does not apply to TensorFlow, which has no choice of such kernels",
    "draws=cpu": "does not apply to TensorFlow",
    "cudnn=off": "does not reach TensorFlow's convolutions, which have no other GPU kernels",
    "cpu_isa": "reaches only TensorFlow's oneDNN kernels. The others were fixed when it was built",
}
# With op determinism, their GPU kernels raise.
_lacks_deterministic_kernel = graphs.op_types(
    r"AdjustContrastv2|(Dense)?Bincount|CropAndResizeGrad.*|Dilation2DBackprop.*|MaxPoolGradWithArgmax"
    r"|FakeQuantWithMinMaxVars.*Gradient|ResizeNearestNeighborGrad|SparseTensorDenseMatMul|Svd"
)


def _shown(value: object) -> str:
    return ("on" if value else "off") if isinstance(value, bool) else str(value)


def _threads(kind: str) -> int:
    variable = os.environ.get(f"TF_NUM_{kind.upper()}OP_THREADS", "")
    return internals.configured_threads(kind) or (variable.isdigit() and int(variable)) or usable_cores()


def current() -> dict[str, str]:
    values = {
        "threads": _threads("intra"),
        "interop_threads": _threads("inter"),
        "onednn": internals.uses_onednn(),
    }
    values |= {name: switch.get() for name, switch in _SWITCHES.items()}
    return {name: _shown(value) for name, value in values.items()}


class Flags:
    """Threads, oneDNN and the device are set through variables, before TensorFlow is imported."""

    def __init__(self, probe: "Probe") -> None:
        self._probe = probe
        self._settings: Mapping[str, str] = {}
        self._held = ExitStack()
        for setting, (namespace, name) in _SETTERS.items():
            internals.patch_everywhere(getattr(namespace, name), [namespace], partial(self._set, setting))
        patch(tf, "timestamp")(self._timestamp)
        if tf.test.is_built_with_gpu_support():
            self._move_to_cpu()

        @patch(*internals.START_RUNTIME)
        def start(original: Callable[..., Any], *args: Any) -> Any:
            self._report_limits()
            return original(*args)

    def hold(self, settings: Mapping[str, str]) -> None:
        self._settings = settings
        self._held.close()
        for name, switch in _SWITCHES.items():
            if name in settings:
                self._held.callback(switch.set, switch.get())
                switch.set(settings[name] == "on")

    @property
    def _imposes_determinism(self) -> bool:
        return self._settings.get("deterministic") == "on"

    def _set(self, setting: str, original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
        value = [*args, *kwargs.values(), True][0]
        wanted, held = _shown(bool(value) if setting in _SWITCHES else value), self._settings.get(setting)
        if held is None:
            if self._probe.chooses(setting, wanted):
                original(*args, **kwargs)
        elif wanted != held:
            self._probe.overrides(f"{setting}={held}")

    def _report_limits(self) -> None:
        self._probe.computes_unportably("TensorFlow")
        for name, value in self._settings.items():
            if limit := _LIMITS.get(name) or _LIMITS.get(f"{name}={value}"):
                self._probe.notify(f"{name}={value} {limit}.")
        device = self._settings.get("device", "cpu")
        if device != "cpu" and not tf.config.list_physical_devices("GPU"):
            self._probe.notify(f"device={device}, but TensorFlow finds no GPU, and computes on the CPU.")

    def _timestamp(self, original: Callable[..., Any], name: str | None = None) -> Any:
        """Op determinism refuses to read the clock, which mostly just times a step."""
        if not self._imposes_determinism:
            return original(name)
        return tf.reshape(tf.numpy_function(time.time, [], tf.float64, name="Timestamp"), [], name)

    def _move_to_cpu(self) -> None:
        def must_move(type: str) -> bool:
            moves = self._imposes_determinism and _lacks_deterministic_kernel(type) and internals.has_gpu()
            if moves:
                self._probe.notify(f"{type} has no deterministic kernel on the GPU, and runs on the CPU")
            return moves

        def run_on_cpu(call: Call, proceed: Proceed) -> list[Any]:
            return proceed(call._replace(device=internals.CPU))

        internals.intercept(must_move, run_on_cpu)

        @patch(*internals.CREATE_NODE)
        def create(original: Callable[..., Any], graph: Any, op_type: str, *args: Any, **kwargs: Any) -> Any:
            if not must_move(op_type):
                return original(graph, op_type, *args, **kwargs)
            with graph.device("/device:CPU:0"):
                return original(graph, op_type, *args, **kwargs)
