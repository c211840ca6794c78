"""PyTorch's ops with the same bits on every machine. `docs/arithmetic.md` is their specification.

arithmetic/   formulas over single numbers, which know no device and no framework
cpu/          turns formulas and loops into machine code, and runs it on threads
cuda/         the same for NVIDIA GPUs
primitives/   the four things done to tensors: apply a formula, sum, multiply matrices, accumulate by index
ops/          PyTorch's ops in terms of those
mode.py       puts them in place of PyTorch's own, and refuses the rest
"""

ARITHMETIC = 1
"""The version of the specification. It goes up with any change to any op's bits."""
