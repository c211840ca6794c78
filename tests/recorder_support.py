"""Creates an op recorder in the test's own process, and compares results bit for bit."""

from functools import cache
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.utils._pytree import tree_leaves

from samebits.frameworks.torch import tensors
from samebits.frameworks.torch.ops import Recorder
from samebits.probe.oplog import OpLog
from samebits.probe.plan import Window
from samebits.probe.sites import Sites


def raise_error(error):
    raise error


@cache
def create_probe():
    tensors.register()
    return SimpleNamespace(sites=Sites("."), give_up=raise_error)


def create_recorder():
    scope = SimpleNamespace(open=True, window=Window(0, None), folder=Path(), probe=create_probe())
    return Recorder(scope, OpLog(lambda *events: None, 0), lambda: None)


@torch.inference_mode()
def describe_bits(values):
    """The bytes of each tensor, and its strides, which decide the summation order of later ops."""

    def describe_tensor(tensor):
        tensor = tensor.to_dense()
        strides = [stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]
        flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.flatten())
        return (
            tensor.dtype,
            tensor.shape,
            tensor.numel() and strides,
            flat.view(torch.uint8).numpy().tobytes(),
        )

    return [
        describe_tensor(leaf) if isinstance(leaf, torch.Tensor) else repr(leaf)
        for leaf in tree_leaves(values)
    ]
