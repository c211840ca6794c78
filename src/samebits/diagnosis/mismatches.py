"""What does not fit together in one environment. Each rule yields messages with their fixes."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from samebits.frameworks import FRAMEWORKS
from samebits.recording.environment import BROKEN, Environment
from samebits.report.result import EnvironmentReport, Mismatch

Found = Iterator[tuple[str, str]]

_NVIDIA_WHEELS = {"CUDA": "cuda-runtime", "cuDNN": "cudnn", "cuBLAS": "cublas", "NCCL": "nccl"}
_SHADOWED = "take the other copy off LD_LIBRARY_PATH and LD_PRELOAD, or reinstall the framework's wheels"
_LEAST_DRIVERS = {11: 450, 12: 525, 13: 580}  # By CUDA's major version.
_NEEDED_INSTRUCTIONS = {"avx2": "avx2", "avx512": "avx512f"}


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]{1,9}", version.partition("+")[0])))


def _library_mismatch(environment: Environment) -> Found:
    for library, wheel in _NVIDIA_WHEELS.items():
        loaded = environment.libraries.get(f"{library} loaded")
        if loaded is None:
            continue
        compiled = environment.libraries.get(f"{library} compiled")
        installed = [
            v for name, v in environment.packages.items() if re.fullmatch(rf"nvidia-{wheel}(-cu\d+)?", name)
        ]
        if " and " in loaded:
            yield f"Two copies of {library} are loaded: {loaded}.", _SHADOWED
        elif compiled and _numbers(compiled)[:2] != _numbers(loaded)[:2]:
            yield f"The framework was compiled with {library} {compiled}, and has loaded {loaded}.", _SHADOWED
        elif installed and all(_numbers(version)[:2] != _numbers(loaded)[:2] for version in installed):
            yield f"The wheel of {library} {installed[0]} is installed, and {loaded} is loaded.", _SHADOWED


def _competing_wheels(environment: Environment) -> Found:
    by_library = defaultdict(list)
    for name in environment.packages:
        if found := re.fullmatch(r"nvidia-(cudnn|nccl)-cu\d+", name):
            by_library[found[1]].append(name)
    for names in by_library.values():
        if len(names) > 1:
            yield (
                f"{' and '.join(names)} write the same files, and the one installed last wins.",
                "uninstall them all, and install the one that the framework asks for",
            )


def _broken_import(environment: Environment) -> Found:
    for library, version in environment.libraries.items():
        if version.startswith(BROKEN):
            yield f"{library} is installed, and {version}.", f"run python -c 'import {library}' for the cause"


def _shadowed_package(environment: Environment) -> Found:
    for library, imported in environment.libraries.items():
        installed = _numbers(imported) and environment.packages.get(library.lower())
        if (
            library in (*FRAMEWORKS, "NumPy")
            and installed
            and _numbers(installed)[:3] != _numbers(imported)[:3]
        ):
            yield (
                f"{library} {installed} is installed, and {imported} is imported.",
                "remove the other copy from PYTHONPATH",
            )


def _unusable_gpu(environment: Environment) -> Found:
    hardware, cuda = environment.hardware, environment.libraries.get("CUDA compiled")
    if "GPU" not in hardware or cuda is None:
        return
    if cuda == "none":
        yield (
            f"This machine has a GPU ({hardware['GPU']}), and the framework is built without CUDA.",
            "install a CUDA build",
        )
        return
    least = _LEAST_DRIVERS.get(_numbers(cuda)[0], 0)
    if _numbers(hardware["driver"])[:1] < (least,):
        yield (
            f"CUDA {cuda} needs driver {least} or a compatibility package. This is {hardware['driver']}.",
            "update the driver, or install a build for an older CUDA",
        )
    built = environment.libraries.get("GPU architectures", "")
    for capability in re.findall(r"(\d+)\.(\d)", hardware["compute capability"]) if built else ():
        own = int("".join(capability))
        # Machine code runs on later cards of its generation, and PTX on all later ones.
        kernels = [(kind, int(number)) for kind, number in re.findall(r"(sm|compute)_(\d+)", built)]
        if not any(
            number <= own and (kind == "compute" or number // 10 == own // 10) for kind, number in kernels
        ):
            yield (
                f"The framework has no kernels for compute capability {'.'.join(capability)}, only {built}.",
                "install a build for this GPU",
            )


def _contradictory_flags(environment: Environment) -> Found:
    flags, variables = environment.flags, environment.variables
    is_deterministic = flags.get("deterministic", "off") != "off"
    if flags.get("cudnn_benchmark") == "on" and (
        is_deterministic or flags.get("cudnn_deterministic") == "on"
    ):
        yield (
            "cudnn.benchmark can pick another algorithm in each run, even with a deterministic flag on.",
            "turn cudnn.benchmark off",
        )
    if flags.get("cudnn") == "off" and "on" in (
        flags.get("cudnn_benchmark"),
        flags.get("cudnn_deterministic"),
    ):
        yield "cuDNN is off, so its benchmark and deterministic flags do nothing.", "leave cudnn.enabled on"
    if flags.get("deterministic") == "warn only":
        yield (
            "With warn_only, ops without a deterministic kernel still vary.",
            "use samebits run, which runs them on the CPU",
        )
    if (
        variables.get("NVIDIA_TF32_OVERRIDE") == "0"
        and variables.get("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE") == "1"
    ):
        yield (
            "NVIDIA_TF32_OVERRIDE=0 forbids the TF32 that TORCH_ALLOW_TF32_CUBLAS_OVERRIDE=1 asks for.",
            "unset one of them",
        )
    counts = {name: variables[name] for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS") if name in variables}
    if len(set(counts.values())) > 1:
        listed = " and ".join(f"{name}={value}" for name, value in counts.items())
        yield f"{listed} disagree.", "set both to the same number"


def _ineffective_variable(environment: Environment) -> Found:
    variables = environment.variables
    if variables.get("CUBLAS_WORKSPACE_CONFIG", ":4096:8") not in (":4096:8", ":16:8"):
        yield (
            "CUBLAS_WORKSPACE_CONFIG has neither of the two values that make cuBLAS deterministic.",
            "set it to :4096:8",
        )
    asked, offered = variables.get("ATEN_CPU_CAPABILITY", ""), environment.hardware.get("instruction sets")
    if offered and asked in _NEEDED_INSTRUCTIONS and _NEEDED_INSTRUCTIONS[asked] not in offered.split():
        yield f"ATEN_CPU_CAPABILITY asks for {asked}, which this CPU lacks.", "unset it"


def _varying_threads(environment: Environment) -> Found:
    if environment.variables.get("OMP_DYNAMIC", "").lower() == "true":
        yield (
            "OMP_DYNAMIC lets the machine's load decide the number of threads, and so the order of sums.",
            "unset it",
        )


_RULES: dict[str, Callable[[Environment], Found]] = {
    "library-mismatch": _library_mismatch,
    "competing-wheels": _competing_wheels,
    "broken-import": _broken_import,
    "shadowed-package": _shadowed_package,
    "unusable-gpu": _unusable_gpu,
    "contradictory-flags": _contradictory_flags,
    "ineffective-variable": _ineffective_variable,
    "varying-threads": _varying_threads,
}


def mismatches(environment: Environment) -> list[Mismatch]:
    return [Mismatch(name, *found) for name, rule in _RULES.items() for found in rule(environment)]


def report(environment: Environment) -> EnvironmentReport:
    return EnvironmentReport(findings=mismatches(environment), environment=environment)
