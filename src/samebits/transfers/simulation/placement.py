"""Decides where the result of each op lies, and refuses to mix devices as CUDA does."""

import threading
from typing import Any

import torch
from torch import Tensor

from samebits.frameworks.torch import internals
from samebits.frameworks.torch.tensors import tensors_in
from samebits.transfers.modes import INDEXING, Mode, Op, labels

HOST = torch.device("cpu")
# C++ code makes its temporaries "where the input is", which here reads as the CPU. Those are unsettled: they
# pass for host tensors, until they meet one of the device.
UNSETTLED = "unsettled"
_COPIES = ("copy_", "fill_")
_SECOND_MAY_DIFFER = {*_COPIES, *INDEXING, "_pack_padded_sequence"}


def place_of(tensor: Tensor) -> torch.device | None:
    """None on the host."""
    place = labels(tensor).get("place")
    return None if place is UNSETTLED else place


def indexed(device: torch.device) -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device


def _send_gradient_home(tensor: Tensor) -> None:
    """Autograd does that for a host scalar that takes part in a device's op."""
    if not labels(tensor).get("hooked"):
        labels(tensor)["hooked"] = True
        tensor.register_hook(lambda gradient: gradient.cpu())


class Placement(Mode):
    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._generator = generator
        self._drawing = threading.RLock()

    def run(self, op: Op, args: Any, kwargs: dict[str, Any]) -> Any:
        if op.is_view and args[0].layout is torch.strided:
            return op.call(*args, **kwargs)
        if op.name.startswith("_foreach_"):  # Each position of the lists has a place of its own.
            results = op.call(*args, **kwargs)
            for result, source in zip(results or (), tensors_in(args), strict=False):
                labels(result)["place"] = labels(source).get("place")
            return results

        asked, pinned = kwargs.get("device"), kwargs.get("pin_memory")
        place: Any
        if asked is not None and asked.type == "cuda":
            place, kwargs = indexed(asked), kwargs | {"device": HOST}
        elif asked is not None and (pinned is not None or asked != HOST):  # Only Python passes `pin_memory`.
            place, kwargs = None, kwargs | {"pin_memory": False}
        else:
            place = self._common_place(op, args, kwargs)
        draws = op.is_random and isinstance(place, torch.device) and kwargs.get("generator") is None
        results = self._draw(op, args, kwargs) if draws else op.call(*args, **kwargs)

        for result in (results,) if type(results) is Tensor else tensors_in([results]):
            labels(result)["place"] = place
            if pinned:
                labels(result)["pinned"] = True
        if op.name == "_pack_padded_sequence":
            labels(results[1])["place"] = None  # The batch sizes.
        return results

    def _common_place(self, op: Op, args: Any, kwargs: dict[str, Any]) -> Any:
        inputs = tensors_in([*args, *kwargs.values()] if kwargs else args)
        places = [labels(tensor).get("place") for tensor in inputs]
        if len(distinct := set(places)) <= 1:
            return places[0] if places else UNSETTLED
        device = next((place for place in places if isinstance(place, torch.device)), None)
        if device is None:
            return None
        if op.name in _COPIES and UNSETTLED not in distinct:
            return places[0]
        exempt = set(map(id, tensors_in(args[1:2]))) if op.name in _SECOND_MAY_DIFFER else set()
        for tensor, place in zip(inputs, places, strict=True):
            is_written = op.writes_first and tensor is inputs[0]
            if place is UNSETTLED:
                labels(tensor)["place"] = device
            elif place is None and tensor.dim() == 0 and not is_written:
                if tensor.requires_grad:
                    _send_gradient_home(tensor)
            elif place != device and id(tensor) not in exempt and internals.running_backward_node() is None:
                raise RuntimeError(
                    "Expected all tensors to be on the same device, but found at least two devices, "
                    f"{device} and {place or HOST}! (in {op.name}, on the simulated GPU)"
                )
        return device

    def _draw(self, op: Op, args: Any, kwargs: dict[str, Any]) -> Any:
        """From the device's generator. Many ops take none as an argument, so its state is swapped in."""
        host, device = torch.default_generator, self._generator
        with self._drawing:
            state = host.get_state()
            host.set_state(device.get_state())
            try:
                return op.call(*args, **kwargs)
            finally:
                device.set_state(host.get_state())
                host.set_state(state)
