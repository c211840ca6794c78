"""Runs a script under the peer: PyTorch's own DebugMode, hashing every op's outputs."""

import runpy
import sys

from torch.utils._debug_mode import DebugMode

sys.argv = sys.argv[1:]
with DebugMode(), DebugMode.log_tensor_hashes():
    runpy.run_path(sys.argv[0], run_name="__main__")
