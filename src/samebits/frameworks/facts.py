"""The facts that every framework which computes has in common."""

import platform
import sys

from samebits.recording.events import Facts


def facts_of(libraries: dict[str, str], flags: dict[str, str], *, has_cuda: bool, uses_gpu: bool) -> Facts:
    libraries = {"architecture": platform.machine()} | libraries
    if numpy := sys.modules.get("numpy"):
        libraries["NumPy"] = numpy.__version__
    if has_cuda:
        from samebits.frameworks import nvidia  # It imports psutil.

        libraries |= nvidia.loaded_versions()
    return Facts(libraries, {"GPU in use": "yes" if uses_gpu else "no"} | flags)
