"""What determines JAX's numbers. Nothing here starts a backend."""

import os
from collections.abc import Mapping

import jax
import jaxlib.version

from samebits.frameworks.facts import facts_of
from samebits.frameworks.jax import internals
from samebits.frameworks.jax.flags import CHOICES, THREAD_VARIABLE, xla_flags
from samebits.recording.events import Facts
from samebits.recording.hardware import instruction_sets, usable_cores


def describe(settings: Mapping[str, str]) -> Facts:
    on_gpu = internals.uses_gpu()
    libraries = {"jax": jax.__version__, "jaxlib": jaxlib.version.__version__}
    state = {name: str(internals.option(option)) for option, name in CHOICES.items()} | xla_flags()
    state["threads"] = settings.get("threads") or _threads()
    state["CPU kernels"] = (
        settings.get("cpu_isa", "").upper() or state.get("xla_cpu_max_isa") or _widest_isa()
    )
    if on_gpu:
        is_deterministic, tunes = state.get("xla_gpu_deterministic_ops"), state.get("xla_gpu_autotune_level")
        state["deterministic"] = settings.get("deterministic", "on" if is_deterministic == "true" else "off")
        state["cudnn_benchmark"] = settings.get("cudnn_benchmark", "off" if tunes == "0" else "on")
    return facts_of(libraries, state, has_cuda=on_gpu, uses_gpu=on_gpu)


def _threads() -> str:
    given = (os.environ.get(name, "") for name in (THREAD_VARIABLE, "NPROC"))
    return next(filter(str.isdigit, given), str(usable_cores()))


def _widest_isa() -> str:
    sets = " ".join(instruction_sets()).upper()
    return next((name for name in ("AVX512", "AVX2") if name in sets), "DEFAULT")
