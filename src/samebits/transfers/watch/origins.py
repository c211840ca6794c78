"""Follows each host tensor back to how it came to be."""

import inspect
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any, NamedTuple, get_args

import torch
from torch import Tensor

from samebits.frameworks.torch import internals
from samebits.frameworks.torch.tensors import tensors_in
from samebits.probe import arrays
from samebits.recording.events import Birth, Stack
from samebits.transfers.modes import Op, labels
from samebits.transfers.watch.ledger import Ledger

# They take no values from their first argument.
_IGNORES_FIRST = re.compile(
    r"(copy|fill|zero|normal|uniform|bernoulli|random|exponential)_|.*_like|new_.*"
).fullmatch
_RANKS = {birth: rank for rank, birth in enumerate(get_args(Birth))}


class Origin(NamedTuple):
    birth: Birth
    stack: Stack = ()
    born: int = 0
    generator: CodeType | None = None
    """The function that made it, if that hands out items."""


class _Thread(threading.local):
    is_loading = False


class Origins:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.thread = _Thread()

    def of(self, tensor: Tensor) -> Origin:
        """What has outlived a step is stored data, however it was made."""
        origin: Origin = labels(tensor).get("origin") or Origin("stored")
        if origin.generator and all(f.f_code is not origin.generator for f, _ in self._ledger.user_frames()):
            return Origin("loader")  # What it has yielded is a batch.
        is_old = origin.born < self._ledger.horizon and origin.birth != "loader"
        return origin._replace(birth="stored") if is_old else origin

    def start(self, tensor: Tensor, birth: Birth) -> None:
        labels(tensor)["origin"] = self._new(birth)

    def received(self, tensor: Tensor) -> None:
        """After a download into it. A buffer that is filled piece by piece stays stored data."""
        if not (_is_part(tensor) and self.of(tensor).birth == "stored"):
            self.start(tensor, "download")

    def is_uploaded_again(self, batch: Tensor) -> bool:
        """Notes an upload, and says whether this step has made the same one before."""
        if batch.layout is not torch.strided:
            return False
        view = batch.storage_offset(), batch.shape, batch.stride(), internals.version_of(batch)
        last_view, when = labels(batch).get("uploaded") or (None, 0)
        labels(batch)["uploaded"] = view, self._ledger.beats
        return last_view == view and when >= self._ledger.horizon

    def _new(self, birth: Birth) -> Origin:
        ledger = self._ledger
        code = next((frame.f_code for frame, _ in ledger.user_frames()), None)
        yields = code is not None and _yields(code)
        return Origin(birth, ledger.stack(), ledger.beats, code if yields else None)

    @contextmanager
    def loading(self) -> Iterator[Callable[[Any], None]]:
        """Yields what marks the batch. Whatever is made on the way there is data too, and needs no mark."""

        def claim(batch: Any) -> None:
            for _, value in arrays.arrays_in(batch):
                if isinstance(value, Tensor):
                    labels(value).update(origin=Origin("loader"), uploaded=None)

        before, self.thread.is_loading = self.thread.is_loading, True
        try:
            yield claim
        finally:
            self.thread.is_loading = before

    def follow(self, op: Op, args: Any, result: Tensor, outputs: list[Tensor]) -> None:
        """After an op that ran on the host."""
        if self.thread.is_loading:
            return
        if op.name == "lift_fresh":
            self.start(result, "python")
            return
        self._ledger.host_elements = max(self._ledger.host_elements, result.numel())
        is_part = op.writes_first and _is_part(result)
        if is_part and self.of(result).birth == "stored":
            return
        inputs = tensors_in(args[1:] if _IGNORES_FIRST(op.name) and not is_part else args)
        found = [self.of(tensor) for tensor in inputs]
        if op.is_random or (any(o.birth == "random" for o in found) and internals.is_pointwise(op.operator)):
            # Noise stays noise when something smaller scales it, and data stays data when noise is added.
            found = [o for o, t in zip(found, inputs, strict=True) if _matters(o, t, result)]
            found += [self._new("random")] if op.is_random else []
        origin = max(found, key=lambda o: (_RANKS[o.birth], -o.born)) if found else self._new("factory")
        if is_part and origin.birth == "factory":  # Python chose the place, which may be what the data says.
            origin = self._new("python")
        for output in outputs:
            labels(output)["origin"] = origin


def _yields(code: CodeType) -> bool:
    is_generator = bool(code.co_flags & inspect.CO_GENERATOR) and code.co_name != "<genexpr>"
    return is_generator or code.co_name in ("__next__", "__getitem__")


def _matters(origin: Origin, tensor: Tensor, result: Tensor) -> bool:
    return origin.birth in ("random", "download") or tensor.numel() == result.numel()


def _is_part(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and tensor.nbytes < tensor.untyped_storage().nbytes()
