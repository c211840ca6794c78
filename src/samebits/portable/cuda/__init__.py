"""Kernels for NVIDIA GPUs, compiled by Triton. Tiles and grids change their speed, never their bits.

Addresses travel as integers, so that the plans of the primitives serve all devices.
"""

import dataclasses

from triton.backends.nvidia.compiler import CUDAOptions

_KNOWN = {field.name for field in dataclasses.fields(CUDAOptions)}
EXACTLY = {name: False for name in ("enable_fp_fusion", "enable_reflect_ftz") if name in _KNOWN}
"""Options for each launch: fuse no product with a sum, and flush no subnormal."""
