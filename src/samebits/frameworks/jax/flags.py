"""Maps the settings to JAX's options and XLA's, holds them against the script, and notes what it chooses."""

import os
import re
from collections.abc import Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import jax

from samebits.frameworks.jax import internals
from samebits.recording.hardware import instruction_sets

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

# By setting: JAX's option, and its value for each of the setting's.
_OPTIONS = {
    "tf32": ("jax_default_matmul_precision", {"on": "tensorfloat32", "off": "highest"}),
    "device": ("jax_platforms", {"cpu": "cpu"}),
}
GPU_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "deterministic": ("xla_gpu_deterministic_ops", {"on": True, "off": False}),
    "cudnn_benchmark": ("xla_gpu_autotune_level", {"on": 4, "off": 0}),
}
_INSTRUCTION_SETS = {"baseline": "SSE4_2", "avx2": "AVX2", "avx512": "AVX512"}
# The options that change numbers, by the names that reports give them.
CHOICES = {
    "jax_default_matmul_precision": "matmul precision",
    "jax_enable_x64": "enable_x64",
    "jax_threefry_partitionable": "threefry_partitionable",
    "jax_default_prng_impl": "prng_impl",
    "jax_disable_jit": "disable_jit",
}
_NO_CONTROL = ("interop_threads", "cudnn", "onednn", "attention")
THREAD_VARIABLE = "PJRT_NPROC"
# XLA_FLAGS may also hold paths, so both the name and the value must be of a known form.
_STEERS_NUMBERS = re.compile(
    r"--(xla_(?!.*(?:dump|dir|path|file|cache))\w+|(?:intra|inter)_op_parallelism_threads)"
    r"(?:=(true|false|True|False|[0-9]{1,9}|[A-Z][A-Z0-9_]{1,11}))?"
)


def xla_flags() -> dict[str, str]:
    found = map(_STEERS_NUMBERS.fullmatch, os.environ.get("XLA_FLAGS", "").split())
    return {flag[1]: flag[2] or "true" for flag in found if flag}


class Flags:
    def __init__(self, probe: "Probe") -> None:
        self._probe = probe
        self.settings: Mapping[str, str] = {}
        self._held: dict[str, tuple[str, Any]] = {}
        self._undo = ExitStack()

    def install(self) -> None:
        internals.on_option_set(self._option_set)
        internals.on_compile(self._compiles)
        internals.before_backend_starts(self._backend_starts)
        internals.on_backend_asked(self._backend_asked)

    def hold(self, settings: Mapping[str, str]) -> None:
        changes_kernels = any(settings.get(name) != self.settings.get(name) for name in GPU_OPTIONS)
        self.settings, self._held = settings, {}
        self._undo.close()
        for setting, (name, values) in _OPTIONS.items():
            if value := values.get(settings.get(setting, "")):
                self._undo.callback(internals.set_option, name, internals.option(name))
                self._held[name] = f"{setting}={settings[setting]}", value
                internals.set_option(name, value)
        if changes_kernels and internals.uses_gpu():
            jax.clear_caches()  # type: ignore[no-untyped-call]

    def _option_set(self, name: str, value: Any) -> Any:
        if name not in self._held and name not in CHOICES:
            return value
        probe = self._probe
        if probe.sites.via() == "jax" or probe.sites.is_inside(("samebits.frameworks.jax.ops",)):
            return value  # JAX and the float64 check switch options for a moment.
        if name in self._held:
            setting, held = self._held[name]
            if value != held:
                probe.overrides(setting)
            return held
        before = internals.option(name)
        return value if value == before or probe.chooses(CHOICES[name], str(value)) else before

    def _gpu_options(self) -> dict[str, Any]:
        options = {}
        for setting, (flag, values) in GPU_OPTIONS.items():
            if setting in self.settings:
                options[flag] = values[self.settings[setting]]
                self._overrides(setting, flag, options[flag])
        return options

    def _compiles(self, platform: str) -> dict[str, Any]:
        self._probe.clue("computes", None, "jax")
        self._probe.computes_unportably("JAX")
        for setting in _NO_CONTROL:
            if value := self.settings.get(setting):
                self._probe.notify(f"{setting}={value} has no effect on JAX, which has no such control")
        return self._gpu_options() if platform == "gpu" else {}

    def _backend_starts(self) -> None:
        if threads := self.settings.get("threads"):
            os.environ[THREAD_VARIABLE] = threads
        isa = _INSTRUCTION_SETS.get(self.settings.get("cpu_isa", ""))
        # The option of a single compilation comes too late for this. Of two flags, the later one holds.
        if isa and "sse4_2" in instruction_sets() and self._overrides("cpu_isa", "xla_cpu_max_isa", isa):
            os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_max_isa={isa}".lstrip()

    def _overrides(self, setting: str, flag: str, value: object) -> bool:
        """Whether XLA_FLAGS lacks this value. If it has another, the user is told."""
        given = xla_flags().get(flag, "").lower()
        if given and given != str(value).lower():
            self._probe.notify(f"{setting}={self.settings[setting]} overrides --{flag} in XLA_FLAGS")
        return given != str(value).lower()

    def _backend_asked(self, platform: Any) -> Any:
        return (
            "cpu" if self.settings.get("device") == "cpu" and platform in ("gpu", "cuda", None) else platform
        )
