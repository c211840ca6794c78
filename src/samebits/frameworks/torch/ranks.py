"""Follows a process into a distributed job: its rank, what it sends, and which of its weights are replicas.

It only looks at what passes, and adds no collective.
"""

import atexit
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import distributed, nn

from samebits.frameworks.torch import dispatcher, internals
from samebits.frameworks.torch.tensors import PLAIN, tensors_in
from samebits.probe.digesting import blocks_of, digest_of
from samebits.probe.exchanges import without_names
from samebits.probe.patches import patch
from samebits.recording.digest import digest_bytes
from samebits.recording.events import UNDECLARED, Exchange

if TYPE_CHECKING:
    from samebits.probe.arrays import Named
    from samebits.probe.outcomes import Outcomes
    from samebits.probe.runtime import Probe

_EXCHANGES = r"c10d::_?(all|broadcast|gather|scatter|reduce|send|recv_$).*"
_PLAIN_NAME = re.compile(r"c10d::_?(.*?)(_base|_into_tensor|_tensor)?(_coalesced)?_?")


class _Sending(threading.local):
    is_in_exchange = False
    """Portable mode makes a sum of other collectives, which are no exchanges of the job."""
    stand_in: Any = None
    """For the two tensors by which objects are being broadcast: their sizes and their pickles."""


_sending = _Sending()


def install(probe: "Probe") -> None:
    def joined(group: Any) -> None:
        _exit_after_gloo()
        if group.size() > 1:
            probe.joined(group.rank(), group.size(), distributed.get_backend(group))
            if probe.outcomes and internals.CAN_RECORD_OPS:
                with probe.observing():
                    _watch_exchanges(probe, probe.outcomes)

    if distributed.is_available():
        internals.on_default_group(joined)
        if probe.outcomes:
            _watch_objects(probe)


def _watch_objects(probe: "Probe") -> None:
    @patch(distributed, "broadcast_object_list")
    def broadcast(original: Callable[..., Any], /, object_list: Any, *args: Any, **kwargs: Any) -> Any:
        with probe.observing():
            _sending.stand_in = np.frombuffer(without_names(object_list), np.uint8)
        try:
            return original(object_list, *args, **kwargs)
        finally:
            _sending.stand_in = None


@cache
def _exit_after_gloo() -> None:
    """Gloo's threads take the GIL to free a finished collective, which aborts a Python that is shutting down.

    That would fail a finished launch at random. They cannot be joined, so they get the GIL for a while.
    """
    atexit.register(time.sleep, 0.1)


@cache
def _watch_exchanges(probe: "Probe", outcomes: "Outcomes") -> None:
    def exchange(name: str, operator: Any, proceed: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        if _sending.is_in_exchange or not outcomes.active:
            return proceed()
        with probe.observing():
            outcomes.exchanges.note(*_describe(probe, name, internals.by_name(operator, args, kwargs)))
        _sending.is_in_exchange = True
        try:
            return proceed()
        finally:
            _sending.is_in_exchange = False

    for operator in dispatcher.operators(_EXCHANGES):
        name = _PLAIN_NAME.fullmatch(internals.name_of(operator))
        assert name
        dispatcher.intercept(operator, partial(exchange, name[1]))


def sent_and_received(arguments: dict[str, Any]) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    """The tensors of a collective. They are the same ones where it works in place."""

    def named(prefix: str) -> list[torch.Tensor]:
        found = (value for name, value in arguments.items() if name.startswith((prefix, "tensor")))
        return tensors_in(found)

    return named("input"), named("output")


def _describe(probe: "Probe", name: str, arguments: dict[str, Any]) -> tuple[Exchange, list[torch.Tensor]]:
    group = internals.unboxed_group(arguments["process_group"])
    rank, (sent, _) = group.rank(), sent_and_received(arguments)
    is_root = arguments.get("root_rank", rank) == rank
    sends = is_root if name in ("broadcast", "scatter") else name != "recv"
    receives = is_root if name in ("reduce", "gather") else name != "send"
    channel = group.group_name
    if name in ("send", "recv"):
        channel += f" {arguments.get('src', rank)}>{arguments.get('dst', rank)} {arguments['tag']}"
    if "gather" in name:  # Pickled objects are padded with whatever the memory holds.
        sent = [tensor for tensor in sent if tensor.dtype is not torch.uint8]
    if _sending.stand_in is not None:
        sent = [_sending.stand_in]
    return Exchange(name, channel, probe.sites.here(), sends, receives), sent if sends else []


def has_joined() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def replica_sets(models: Iterable[nn.Module], parameters: "Named") -> dict[str, int]:
    """For each weight of which other ranks may hold a copy, a label that it has on those ranks alone."""
    if not has_joined():
        return {}
    holders: dict[int, list[int]] = {}
    for wrapper in (module for model in models for module in model.modules()):
        if isinstance(wrapper, nn.parallel.DistributedDataParallel):
            ranks = distributed.get_process_group_ranks(wrapper.process_group)
            for name, parameter in wrapper.module.named_parameters():
                holders[id(parameter)] = [] if name in wrapper.parameters_to_ignore else ranks
    sets: dict[tuple[int, ...] | None, list[str]] = {}
    for name, parameter in parameters:
        found = holders.get(id(parameter)) if type(parameter) in PLAIN else _holders_of_shard(parameter)
        if found is None or len(found) > 1:
            sets.setdefault(tuple(found) if found else None, []).append(name)
    # The names count, since an optimizer may be sharded where the model is not.
    labels = {ranks: digest_bytes(repr((ranks, names)).encode()) for ranks, names in sets.items() if ranks}
    return {name: labels[ranks] if ranks else UNDECLARED for ranks, names in sets.items() for name in names}


def signs_of_replicas(parameters: "Named", labels: Mapping[str, int]) -> Iterator[str]:
    """Before the first step. If all ranks give one of these, their undeclared weights are replicas."""
    undeclared = [(name, weight) for name, weight in parameters if labels.get(name) == UNDECLARED]
    if gradients := [(name, weight.grad) for name, weight in undeclared if weight.grad is not None]:
        with internals.unobserved():
            telling = [
                (name, gradient) for name, gradient in gradients if gradient.is_sparse or gradient.any()
            ]
        weights = digest_of(blocks_of(undeclared))
        if telling:
            yield f"gradients {digest_of(blocks_of(gradients))}"
            largest = max(telling, key=lambda named: named[1].numel())
            yield f"weights {weights} and the largest gradient {digest_of(blocks_of([largest]))}"
        if len(undeclared) < len(labels):  # They were left out of the wrapper that the others are in.
            yield f"weights {weights}"


def _holders_of_shard(parameter: Any) -> list[int]:
    mesh = getattr(parameter, "device_mesh", None)
    if mesh is None or (coordinates := mesh.get_coordinate()) is None:
        return []
    placed = zip(parameter.placements, coordinates, strict=True)
    with internals.unobserved():
        own = mesh.mesh[tuple(slice(None) if placement.is_replicate() else at for placement, at in placed)]
        ranks: list[int] = own.flatten().tolist()
    return ranks
