"""What determines PyTorch's numbers. Nothing here starts CUDA."""

import re

import torch

from samebits.frameworks.facts import facts_of
from samebits.frameworks.torch import flags, internals
from samebits.portable import ARITHMETIC
from samebits.recording.events import Facts

_IN_BUILD = {
    "BLAS": r"BLAS_INFO=(\w+)",
    "MKL": r"Math Kernel Library Version ([\d.]+)",
    "oneDNN": r"MKL-DNN v([\d.]+)",
}


def describe(is_portable: bool = False) -> Facts:
    libraries = {"torch": str(torch.__version__)}
    if is_portable:
        libraries["portable arithmetic"] = str(ARITHMETIC)
    build = internals.cpu_build_summary()
    libraries |= {
        name: found[1] for name, pattern in _IN_BUILD.items() if (found := re.search(pattern, build))
    }
    libraries["CUDA compiled"] = torch.version.cuda or "none"
    if torch.version.cuda:
        libraries |= internals.gpu_build_facts()
    state = {
        "CPU kernels": torch.backends.cpu.get_cpu_capability(),
        "default dtype": str(torch.get_default_dtype()).removeprefix("torch."),
    }
    has_cuda, uses_gpu = bool(torch.version.cuda), torch.cuda.is_initialized()
    return facts_of(libraries, state | flags.current(), has_cuda=has_cuda, uses_gpu=uses_gpu)
