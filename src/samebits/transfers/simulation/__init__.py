"""A CUDA device that computes on the CPU, with real values. `Plan.simulate` switches it on.

Its tensors are plain CPU tensors whose memory is labelled. A dispatch mode hands the labels on from op to op,
and patched methods answer `.device` and make `.to()` a copy. There is no function mode: it would be off in
PyTorch's own Python functions, in hooks and in custom backward passes, which all ask for devices.
"""

import os

from samebits.transfers.simulation import kernels, methods, runtime
from samebits.transfers.simulation.placement import Placement


def install() -> None:
    # Or transformers would download CUDA kernels, which cannot run here.
    os.environ.setdefault("USE_HUB_KERNELS", "NO")
    generator = runtime.install()
    methods.install()
    kernels.install()
    Placement(generator).switch_on()
