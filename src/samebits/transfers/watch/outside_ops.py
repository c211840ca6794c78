"""The reads and waits that no dispatch mode is shown."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.probe.patches import patch
from samebits.transfers.watch.ledger import Ledger
from samebits.transfers.watch.origins import Origins

# `torch.tensor([a, b])` calls the first two with modes switched off, and printing switches them off itself.
_READERS = {"__float__": "item", "__index__": "item", "__repr__": "print", "tolist": "tolist"}


def install(ledger: Ledger, origins: Origins) -> None:
    def watch_reader(method: str, op: str) -> None:
        @patch(Tensor, method)
        def read(original: Callable[..., Any], tensor: Tensor, /, **kwargs: Any) -> Any:
            if not tensor.is_cuda:
                return original(tensor, **kwargs)
            with ledger.counting_as_one("download", op, tensor):
                return original(tensor, **kwargs)

    def synchronize(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with ledger.counting_as_one("wait", "synchronize"):
            return original(*args, **kwargs)

    for method, op in _READERS.items():
        watch_reader(method, op)
    for owner in (torch.cuda, torch.accelerator, torch.cuda.Stream, torch.cuda.Event):
        patch(owner, "synchronize")(synchronize)

    @patch(Tensor, "numpy")
    def numpy(original: Callable[..., Any], tensor: Tensor, /, **kwargs: Any) -> Any:
        """From here on, NumPy may write anything into it."""
        if not tensor.is_cuda and origins.of(tensor).birth == "factory":
            origins.start(tensor, "python")
        return original(tensor, **kwargs)
