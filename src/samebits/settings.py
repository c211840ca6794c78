"""The settings and modes, named once for all frameworks.

This table validates `--set`, supplies the variables that must exist before Python starts, and generates
`docs/settings.md`. A framework's adapter applies the rest, by name.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from samebits.errors import SamebitsError

Variables = Mapping[str, str]


@dataclass(frozen=True)
class Setting:
    name: str
    kind: str
    """The kind of cause that it is, where two sides differ by it."""
    values: str
    """As the docs show them."""
    meaning: str
    pattern: str | None = None
    """What a value must match, where `values` is not simply the list of choices."""
    variables: Callable[[str, Variables], Variables] = lambda value, inherited: {}

    def accepts(self, value: str) -> bool:
        return bool(re.fullmatch(self.pattern, value)) if self.pattern else value in self.values.split(", ")


def _visible_devices(device: str, inherited: Variables) -> Variables:
    if device == "cuda":
        return {}
    if device == "cpu":
        return {"CUDA_VISIBLE_DEVICES": ""}
    index = device.removeprefix("cuda:")
    if "CUDA_VISIBLE_DEVICES" not in inherited:
        return {"CUDA_VISIBLE_DEVICES": index}
    visible = [name for name in inherited["CUDA_VISIBLE_DEVICES"].split(",") if name]
    if int(index) >= len(visible):
        raise SamebitsError(f"device={device}, but CUDA_VISIBLE_DEVICES lists {len(visible)} devices")
    return {"CUDA_VISIBLE_DEVICES": visible[int(index)]}


def _thread_counts(count: str, inherited: Variables) -> Variables:
    libraries = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
    return dict.fromkeys((*libraries, "TF_NUM_INTRAOP_THREADS"), count)


def _instruction_sets(isa: str, inherited: Variables) -> Variables:
    aten, onednn, mkl = {
        "baseline": ("default", "SSE41", "COMPATIBLE"),
        "avx2": ("avx2", "AVX2", "AVX2"),
        "avx512": ("avx512", "AVX512_CORE", "AVX512"),
    }[isa]
    return {"ATEN_CPU_CAPABILITY": aten, "ONEDNN_MAX_CPU_ISA": onednn, "MKL_CBWR": mkl}


def _hash_seed(seed: str, inherited: Variables) -> Variables:
    if seed != "random" and int(seed) >= 1 << 32:
        raise SamebitsError(f"hash_seed={seed} is too large: Python takes up to {(1 << 32) - 1}")
    return {"PYTHONHASHSEED": seed}


_TABLE = (
    Setting(
        "device",
        "device",
        "cpu, cuda, cuda:N",
        "The only device that the script sees. Hard-coded `.cuda()`, `.to()`, `device=` and checkpoint loads "
        "that name a GPU go there.",
        pattern=r"cpu|cuda(:[0-9]+)?",
        variables=_visible_devices,
    ),
    Setting(
        "threads",
        "threads",
        "1, 2, ...",
        "CPU threads within one op, for the framework and for BLAS.",
        pattern=r"[1-9][0-9]{0,3}",
        variables=_thread_counts,
    ),
    Setting(
        "interop_threads",
        "threads",
        "1, 2, ...",
        "CPU threads that run separate ops side by side.",
        pattern=r"[1-9][0-9]{0,3}",
        variables=lambda count, inherited: {"TF_NUM_INTEROP_THREADS": count},
    ),
    Setting("cudnn", "backend", "on, off", "Whether cuDNN's kernels are used."),
    Setting(
        "cudnn_benchmark", "backend", "on, off", "Whether cuDNN times its algorithms and takes the fastest."
    ),
    Setting(
        "deterministic",
        "backend",
        "on, off",
        "Whether only deterministic kernels are used. An op that has none on the GPU runs on the CPU.",
        variables=lambda value, inherited: {"TORCHINDUCTOR_DETERMINISTIC": "1"} if value == "on" else {},
    ),
    Setting(
        "tf32",
        "precision",
        "on, off",
        "Whether float32 matmuls, convolutions and RNNs may use TF32 on the GPU.",
    ),
    Setting(
        "onednn",
        "backend",
        "on, off",
        "Whether oneDNN's kernels are used on the CPU.",
        variables=lambda value, inherited: {"TF_ENABLE_ONEDNN_OPTS": str(int(value == "on"))},
    ),
    Setting(
        "cpu_isa",
        "cpu-isa",
        "baseline, avx2, avx512",
        "The widest x86 instruction set that the framework, oneDNN and MKL may use.",
        variables=_instruction_sets,
    ),
    Setting(
        "attention",
        "backend",
        "math, flash, efficient, cudnn",
        "The kernel behind scaled dot-product attention. Calls that it cannot serve use `math`.",
    ),
    Setting(
        "draws",
        "device",
        "cpu, device",
        "Whose generator serves a GPU's ops. With `cpu`, dropout is the same on every device.",
    ),
    Setting(
        "portable",
        "backend",
        "on, off",
        "Whether PyTorch's ops give way to ones with [the same bits on every machine](portable.md).",
    ),
    Setting(
        "allow",
        "backend",
        "OP,OP,...",
        "Ops without a portable kernel that may run on PyTorch's own. `--allow OP` adds one.",
        pattern=r"(\w+::)?\w+(,(\w+::)?\w+)*",
    ),
    Setting(
        "file_order",
        "file-order",
        "sorted, reversed, natural",
        "The order in which `os.listdir`, `os.scandir`, `os.walk`, `glob` and `pathlib` list a folder.",
    ),
    Setting(
        "hash_seed",
        "hash-order",
        "0, 1, ..., random",
        "Python's hash seed, which orders sets of strings.",
        pattern=r"[0-9]{1,10}|random",
        variables=_hash_seed,
    ),
    Setting(
        "python",
        "library-version",
        "PATH",
        "Another interpreter, and so other library versions. samebits must be installed there too.",
        pattern=r".+",
    ),
)
SETTINGS = {setting.name: setting for setting in _TABLE}

# By the kind of cause that each can be. Whole names only: a prefix such as NCCL_ also covers hosts and paths.
_VARIABLES_BY_KIND = {
    "threads": (
        *("OMP_NUM_THREADS", "OMP_DYNAMIC", "MKL_NUM_THREADS", "MKL_DYNAMIC"),
        *(
            "OPENBLAS_NUM_THREADS",
            "VECLIB_MAXIMUM_THREADS",
            "TF_NUM_INTRAOP_THREADS",
            "TF_NUM_INTEROP_THREADS",
        ),
    ),
    "cpu-isa": (
        *("ATEN_CPU_CAPABILITY", "DNNL_MAX_CPU_ISA", "ONEDNN_MAX_CPU_ISA", "MKL_CBWR"),
        *("MKL_ENABLE_INSTRUCTIONS", "NPY_DISABLE_CPU_FEATURES", "OPENBLAS_CORETYPE"),
    ),
    "precision": (
        *("DNNL_DEFAULT_FPMATH_MODE", "ONEDNN_DEFAULT_FPMATH_MODE"),
        *("NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"),
        *("JAX_ENABLE_X64", "JAX_DEFAULT_MATMUL_PRECISION"),
    ),
    "backend": (
        *("CUBLAS_WORKSPACE_CONFIG", "CUBLASLT_WORKSPACE_SIZE", "CUDA_LAUNCH_BLOCKING", "NCCL_ALGO"),
        *("NCCL_PROTO", "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "TORCH_BLAS_PREFER_CUBLASLT"),
        *("TORCH_CUDNN_V8_API_DISABLED", "TORCHINDUCTOR_DETERMINISTIC", "KERAS_BACKEND"),
        *("TF_ENABLE_ONEDNN_OPTS", "TF_DETERMINISTIC_OPS", "TF_CUDNN_DETERMINISTIC", "TF_CUDNN_USE_AUTOTUNE"),
        *("JAX_DISABLE_JIT",),
    ),
    "device": ("CUDA_VISIBLE_DEVICES", "JAX_PLATFORMS"),
    "hash-order": ("PYTHONHASHSEED",),
    "batch-size": ("WORLD_SIZE",),
    "input": ("PL_GLOBAL_SEED", "JAX_THREEFRY_PARTITIONABLE"),
}
ALLOWED_VARIABLES = {name: kind for kind, names in _VARIABLES_BY_KIND.items() for name in names}

_SEEDED = {"hash_seed": "0", "file_order": "sorted"}
# So that PyTorch hands batch norm and LSTMs to portable ops, and lets the last of equal indices win.
_FOR_PORTABLE = {"cudnn": "off", "onednn": "off", "deterministic": "on"}
STEADY_KERNELS = {"cudnn_benchmark": "off", "deterministic": "on"}
MODES: dict[str, dict[str, str]] = {
    "repeatable": {**_SEEDED, **STEADY_KERNELS},
    "fast": {**_SEEDED, "cudnn_benchmark": "on", "deterministic": "off"},
    "portable": {**_SEEDED, **_FOR_PORTABLE, "portable": "on"},
    "none": {},
}


def is_variable(key: str) -> bool:
    return re.fullmatch(r"[A-Z_][A-Z0-9_]*", key) is not None


def as_text(value: object) -> str:
    """A value from Python or TOML, as it would be typed."""
    return ("on" if value else "off") if isinstance(value, bool) else str(value)


def kind_of(key: str) -> str | None:
    """The kind of cause that a setting or a well-known variable is."""
    return SETTINGS[key].kind if key in SETTINGS else ALLOWED_VARIABLES.get(key)


def parse_settings(assignments: Iterable[str]) -> dict[str, str]:
    """Checks `KEY=VALUE` words. Of two with the same key, the later one holds."""
    parsed = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise SamebitsError(f"{assignment!r} is not of the form KEY=VALUE")
        if not is_variable(key):
            if key not in SETTINGS:
                raise SamebitsError(
                    f"there is no setting {key!r}. The settings are {', '.join(SETTINGS)}; "
                    "an upper-case key sets an environment variable."
                )
            if not SETTINGS[key].accepts(value):
                raise SamebitsError(f"{key} cannot be {value!r}. It takes {SETTINGS[key].values}.")
        parsed[key] = value
    return parsed


def allowing(settings: Mapping[str, str], ops: Iterable[str]) -> dict[str, str]:
    """With these ops added to those that portable mode lets through."""
    names = sorted({*settings.get("allow", "").split(","), *ops} - {""})
    return {**settings, **parse_settings([f"allow={','.join(names)}"] if names else [])}


def with_mode(mode: str, given: Mapping[str, str], inherited: Variables) -> dict[str, str]:
    """The settings in force: the mode's, then those given."""
    if mode not in MODES:
        raise SamebitsError(f"there is no mode {mode!r}. The modes are {', '.join(MODES)}.")
    defaults = dict(MODES[mode])
    if inherited.get("PYTHONHASHSEED", "").isdigit():  # What the user has fixed stays fixed.
        defaults.pop("hash_seed", None)
    if (defaults | dict(given)).get("portable") == "on":
        defaults |= _FOR_PORTABLE
    return {**defaults, **given}


def variables_for(settings: Mapping[str, str], inherited: Variables) -> dict[str, str]:
    """The environment variables that the settings stand for. One that is given by name wins."""
    variables: dict[str, str] = {}
    for key, value in settings.items():
        if key in SETTINGS:
            variables.update(SETTINGS[key].variables(value, inherited))
    return variables | {key: value for key, value in settings.items() if is_variable(key)}


def reference_tables() -> str:
    """The tables of `docs/settings.md`."""
    lines = ["| Setting | Values | Meaning |", "|---|---|---|"]
    lines += [f"| `{setting.name}` | {setting.values} | {setting.meaning} |" for setting in _TABLE]
    lines += ["", "| Mode | Settings |", "|---|---|"]
    for mode, settings in MODES.items():
        shown = ", ".join(f"`{key}={value}`" for key, value in settings.items())
        lines.append(f"| `{mode}` | {shown or 'only those given'} |")
    return "\n".join(lines) + "\n"
