"""Runs a script with the CUDA kernels, on a machine that has no GPU.

    python without_a_gpu.py interpret SCRIPT [ARG...]   the kernels compute, on CPU memory, in Triton's interpreter
    python without_a_gpu.py compile FOLDER SCRIPT ...   the CPU computes, and each launch is compiled into FOLDER

The interpreter rounds twice in `tl.fma`, and leaves `tl.dot` to NumPy. Both are given here the meaning that the
compiler's output has.
"""

import contextlib
import importlib
import os
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import torch

ARCHITECTURES = 80, 90


def interpret():
    os.environ["TRITON_INTERPRET"] = "1"
    import ctypes
    import ctypes.util

    import numpy as np
    from triton.runtime import interpreter
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    from samebits.portable.primitives import devices

    fma64 = ctypes.CDLL(ctypes.util.find_library("m")).fma
    fma64.restype, fma64.argtypes = ctypes.c_double, [ctypes.c_double] * 3

    def fma(a, b, c):
        if c.dtype == np.float64:
            return np.vectorize(fma64, otypes=[np.float64])(a, b, c)
        product, addend = a.astype(np.float64) * b, c.astype(np.float64)
        total = product + addend
        lost = (product - (total - (total - product))) + (addend - (total - product))
        # Rounding to odd first makes the second rounding right.
        is_even = np.isfinite(total) & (lost != 0) & (total.view(np.int64) & 1 == 0)
        return np.where(is_even, np.nextafter(total, np.copysign(np.inf, lost)), total).astype(np.float32)

    def dot(builder, a, b, chain, *options):
        total = chain.data
        for term in range(a.data.shape[1]):
            total = fma(a.data[:, term, None], b.data[None, term], total)
        return TensorHandle(total, chain.dtype.scalar)

    InterpreterBuilder.create_fma = lambda builder, a, b, c: TensorHandle(
        fma(a.data, b.data, c.data), c.dtype.scalar
    )
    InterpreterBuilder.create_dot = dot
    patch_tensors = interpreter._patch_lang_tensor

    def also_for_new_numpy(tensor, scope):
        patch_tensors(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda scalar: scalar.handle.data.item())

    interpreter._patch_lang_tensor = also_for_new_numpy
    np.seterr(all="ignore")
    devices.package_for = lambda device: "cuda"
    keep_scratch_on_the_host()


def keep_scratch_on_the_host():
    from samebits.portable.cuda import products

    products.new_bytes = lambda count: torch.empty(count, dtype=torch.uint8)


def compile_instead_of_launching(folder):
    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver, jit

    current = SimpleNamespace(architecture=None)
    driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: current.architecture,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", current.architecture, 32),
        )
    )
    launch = jit.JITFunction.run

    def run(kernel, *args, warmup, **kwargs):
        for current.architecture in ARCHITECTURES:
            compiled = launch(kernel, *args, warmup=True, **kwargs)
            file = Path(folder, f"{compiled.name}-{compiled.hash[:12]}-sm_{current.architecture}.ptx")
            with contextlib.suppress(FileExistsError), file.open("x") as ptx:
                ptx.write(compiled.asm["ptx"])

    jit.JITFunction.run = run


def compile_beside_the_cpu(folder):
    from samebits.portable.primitives import devices

    compile_instead_of_launching(folder)
    keep_scratch_on_the_host()
    kernels = devices.kernels

    def both(device, family):
        cpu, cuda = kernels(device, family), importlib.import_module(f"samebits.portable.cuda.{family}")

        def one_after_the_other(*functions):
            return lambda *args: [function(*args) for function in functions]

        if family == "accumulation":
            return SimpleNamespace(accumulate=one_after_the_other(cuda.accumulate, cpu.accumulate))
        return SimpleNamespace(
            **vars(cpu)
            | {"prepare": lambda *args: one_after_the_other(cuda.prepare(*args), cpu.prepare(*args))}
        )

    devices.kernels = both


if __name__ == "__main__":
    way, *sys.argv = sys.argv[1:]
    interpret() if way == "interpret" else compile_beside_the_cpu(sys.argv.pop(0))
    runpy.run_path(sys.argv[0], run_name="__main__")
