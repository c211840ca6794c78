"""The ops that copy between host and device, or wait for the device. They follow PyTorch's CUDA kernels."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samebits.frameworks.torch.tensors import read, tensors_in
from samebits.recording.digest import digest_bytes
from samebits.recording.events import Cost, CostKind
from samebits.transfers.modes import INDEXING, Mode, Op, labels
from samebits.transfers.watch.ledger import Ledger, cost_of
from samebits.transfers.watch.origins import Origins

_ACCUMULATING = {"add", "add_", "mul", "mul_", "div"}
_KEPT_PASSES = 6
"""More backward passes than one step has."""


class Crossing(NamedTuple):
    kind: CostKind
    op: str
    tensor: Tensor | None = None
    """What was copied."""
    blocking: bool = True
    into: Tensor | None = None


_Rule = Callable[[Op, Any, dict[str, Any], Any], Iterator[Crossing]]


def _copy(op: Op, args: Any, kwargs: dict[str, Any], result: Tensor) -> Iterator[Crossing]:
    source, target = (args[0], result) if op.name == "_to_copy" else (args[1], args[0])
    blocking = not (kwargs.get("non_blocking") or (len(args) > 2 and args[2]))
    if not (isinstance(source, Tensor) and source.numel()):
        return
    if source.is_cuda and target.is_cpu:
        yield Crossing("download", "copy", source, blocking, target)
    elif source.is_cpu and target.is_cuda and op.name != "fill_":  # That passes its value to the kernel.
        is_element = op.name == "copy_" and source.dim() == target.dim() == 0
        yield Crossing("upload", "element" if is_element else "copy", source, blocking)


def _list_index(op: Op, args: Any, kwargs: dict[str, Any], result: Tensor) -> Iterator[Crossing]:
    if result.is_cuda:  # PyTorch has built it on the device, out of a mode's sight.
        yield Crossing("upload", "copy" if result.is_floating_point() else "index", result)


def _index(op: Op, args: Any, kwargs: dict[str, Any], result: Tensor) -> Iterator[Crossing]:
    if not args[0].is_cuda:
        return
    indices = tensors_in(args[1])
    masks = [index for index in indices if index.is_cuda and index.dtype in (torch.bool, torch.uint8)]
    sets_scalar = len(args) > 2 and not args[2].is_cuda
    if sets_scalar and len(masks) == len(indices) == 1 and not any(args[3:4]):
        return  # That becomes `masked_fill_`.
    yield from (Crossing("wait", "mask") for _ in masks)
    yield from (Crossing("upload", "index", index) for index in indices if not index.is_cuda)
    if sets_scalar:
        yield Crossing("upload", "element", args[2])


def _reads(position: int, name: str | None = None) -> _Rule:
    """The op brings one number from that argument to the host."""

    def rule(op: Op, args: Any, kwargs: dict[str, Any], result: Any) -> Iterator[Crossing]:
        given = args[position] if position < len(args) else None
        if isinstance(given, Tensor) and given.is_cuda:
            yield Crossing("download", name or op.name, given if given.numel() == 1 else None)

    return rule


def _sized_by_values(op: Op, args: Any, kwargs: dict[str, Any], result: Any) -> Iterator[Crossing]:
    if args[0].is_cuda and kwargs.get("output_size") is None:
        yield Crossing("wait", op.name.strip("_2"))


_RULES: dict[str, _Rule] = {
    **dict.fromkeys(("_to_copy", "copy_", "fill_"), _copy),
    "lift_fresh": _list_index,
    **dict.fromkeys(INDEXING, _index),
    "_local_scalar_dense": _reads(0, "item"),
    **dict.fromkeys(("equal", "allclose", "_linalg_check_errors"), _reads(0)),
    "normal": _reads(1),  # It checks that no deviation is negative.
    **dict.fromkeys(("masked_fill", "masked_fill_"), _reads(2)),
    **dict.fromkeys(("index_fill", "index_fill_"), _reads(3)),
    **dict.fromkeys(("nonzero", "masked_select", "repeat_interleave", "bincount"), _sized_by_values),
    **dict.fromkeys(("_unique", "_unique2", "unique_dim", "unique_consecutive"), _sized_by_values),
}


class Crossings(Mode):
    def __init__(self, ledger: Ledger, origins: Origins) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._ledger, self._origins = ledger, origins

    def run(self, op: Op, args: Any, kwargs: dict[str, Any]) -> Any:
        rule = _RULES.get(op.name)
        if op.is_view and not rule:
            return op.call(*args, **kwargs)
        began = time.perf_counter()
        result = op.call(*args, **kwargs)
        seconds = time.perf_counter() - began
        try:
            crossings = list(rule(op, args, kwargs, result)) if rule else []
            for crossing in crossings:
                self._note(crossing, seconds / len(crossings))
            outputs = [result] if type(result) is Tensor else tensors_in([result])
            if outputs and outputs[0].is_cuda:
                self._ledger.used_device = True
            elif outputs and not crossings and not outputs[0].is_nested:
                self._origins.follow(op, args, outputs[0], outputs)
            if op.name in _ACCUMULATING and result.numel() == 1 and torch.is_grad_enabled():
                self._follow_graph(args, result)
        except Exception as error:
            self._ledger.probe.give_up(error)
        return result

    def _note(self, crossing: Crossing, seconds: float) -> None:
        kind, op, tensor, blocking, into = crossing
        if into is not None:
            self._origins.received(into)
        if kind != "upload" or tensor is None:
            self._ledger.add(cost_of(self._ledger.act(kind, op, blocking=blocking), tensor, seconds))
            return
        if tensor.is_cuda:
            self._origins.start(tensor, "python")
        origin = self._origins.of(tensor)
        pinned = tensor.layout is torch.strided and tensor.is_pinned()
        again = origin.birth == "loader" and self._origins.is_uploaded_again(tensor)
        act = self._ledger.act(kind, op, made_at=origin.stack, blocking=blocking, pinned=pinned, again=again)
        cost = cost_of(act, tensor, seconds)
        cost.birth, cost.born = origin.birth, origin.born
        if origin.birth != "loader" and (block := read(tensor)):
            cost.digest = digest_bytes(block.data)
            cost.address = tensor.data_ptr() if tensor.layout is torch.strided else 0
        self._ledger.add(cost)

    def _follow_graph(self, args: Any, result: Tensor) -> None:
        """Notices a sum of losses that stays attached to the graphs of many backward passes."""
        now = self._ledger.backward_passes
        ages = [labels(tensor).get("summed_since", now) for tensor in tensors_in(args) if tensor.grad_fn]
        if ages:
            labels(result)["summed_since"] = min(ages)
            if now - min(ages) >= _KEPT_PASSES and max(ages) > min(ages):
                self._ledger.add(Cost(self._ledger.act("graph", "add"), ()))
