"""The methods of a tensor that tell or change where it lies."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from samebits.frameworks.torch.devices import LEGACY_TYPES, patch_factories, stand_in
from samebits.probe.patches import patch
from samebits.transfers.modes import as_device, labels
from samebits.transfers.simulation.placement import HOST, UNSETTLED, indexed, place_of

_C: Any = torch._C
_BASE = _C.TensorBase
_CUDA_TYPE = "torch.cuda."


def install() -> None:
    _tell_place()
    _move()
    _legacy_types()
    _storages()


def _apparent_place(tensor: Tensor) -> torch.device | None:
    """A kernel that is written in Python, such as a portable op, runs beneath all modes and on the CPU."""
    return place_of(tensor) if _C._len_torch_dispatch_stack() else None


def _tell_place() -> None:
    answers: dict[str, Callable[[Tensor], Any]] = {
        "device": lambda tensor: _apparent_place(tensor) or _BASE.device.__get__(tensor),
        "is_cuda": lambda tensor: _apparent_place(tensor) is not None,
        "is_cpu": lambda tensor: _apparent_place(tensor) is None and _BASE.is_cpu.__get__(tensor),
    }
    for name, answer in answers.items():
        setattr(Tensor, name, property(answer))
    patch(Tensor, "get_device")(lambda original, tensor: getattr(place_of(tensor), "index", -1))
    patch(Tensor, "is_pinned")(lambda original, tensor, device=None: "pinned" in labels(tensor))
    patch(Tensor, "record_stream")(lambda original, tensor, stream: None)

    @patch(torch._tensor_str, "_str")
    def show(original: Any, tensor: Tensor, **kwargs: Any) -> Any:
        """The original switches all modes off, and would name no device."""
        inner: Any = torch._tensor_str._str_intern
        with torch.no_grad(), _C._DisableFuncTorch():
            return (inner if tensor.is_cuda else original)(tensor, **kwargs)

    @patch(Tensor, "numpy")
    def numpy(original: Any, tensor: Tensor, *, force: bool = False) -> Any:
        if tensor.is_cuda and not force:
            raise TypeError(
                f"can't convert {tensor.device} device type tensor to numpy. "
                "Use Tensor.cpu() to copy the tensor to host memory first."
            )
        return original(tensor.cpu(), force=force)

    @patch(_C, "_group_tensors_by_device_and_dtype")  # Optimizers and clipping move tensors to these keys.
    def group(original: Any, lists: Any, with_indices: bool = False) -> Any:
        groups: dict[Any, tuple[list[list[Any]], list[int]]] = {}
        for index, first in enumerate(lists[0]):
            members, indices = groups.setdefault((first.device, first.dtype), ([[] for _ in lists], []))
            for into, tensors in zip(members, lists, strict=True):
                into += tensors[index : index + 1]
            indices += [index] * with_indices
        return groups


def _named(device: Any) -> Any:
    """Without an accelerator, PyTorch does not know what a bare index means."""
    return as_device(device) if type(device) is int else device


def _move() -> None:
    def by_keyword(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        if "device" in kwargs:
            kwargs["device"] = _named(kwargs["device"])
        return original(*args, **kwargs)

    patch_factories(by_keyword)
    patch(torch, "set_default_device")(lambda original, device: original(_named(device)))

    parse_natively = _C._nn._parse_to

    def parse(*args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], Tensor):
            args = args[0].device, args[0].dtype, *args[1:]
        return by_keyword(parse_natively, *map(_named, args[:1]), *args[1:], **kwargs)

    _C._nn._parse_to = parse  # Not through `patch`: the compiler's import insists on a plain function.

    @patch(Tensor, "to")
    def to(original: Any, tensor: Tensor, /, *args: Any, copy: bool = False, **kwargs: Any) -> Any:
        device, dtype, non_blocking, memory_format = parse(*args, **kwargs)
        source = tensor.device
        target = source if device is None else indexed(device) if device.type == "cuda" else device
        if target == source:
            return original(tensor, dtype or tensor.dtype, copy=copy, memory_format=memory_format)
        moved = torch.ops.aten._to_copy.default(
            tensor.data if is_lazy(tensor) else tensor,
            dtype=dtype,
            device=target,
            pin_memory=False,
            non_blocking=non_blocking,
            memory_format=memory_format,
        )
        if moved.grad_fn:
            moved.grad_fn.register_hook(
                lambda given, _: tuple(g if g is None else g.to(source) for g in given)
            )
        return moved

    @patch(Tensor, "cuda")
    def cuda(
        original: Any, tensor: Any, device: Any = None, non_blocking: bool = False, **kwargs: Any
    ) -> Any:
        return tensor.to("cuda" if device is None else device, non_blocking=non_blocking, **kwargs)

    patch(Tensor, "cpu")(lambda original, tensor, **kwargs: tensor.to(HOST, **kwargs))
    patch(Tensor, "type_as")(lambda original, tensor, other: tensor.to(other))

    @patch(Tensor, "copy_")
    def copy_(original: Any, tensor: Tensor, other: Any, non_blocking: bool = False) -> Any:
        for side in (tensor, other):  # What Python holds is no temporary of C++.
            if isinstance(side, Tensor) and labels(side).get("place") is UNSETTLED:
                labels(side)["place"] = None
        return original(tensor, other, non_blocking)

    @patch(Tensor, "pin_memory")
    def pin_memory(original: Any, tensor: Tensor, device: Any = None) -> Tensor:
        pinned = tensor if tensor.is_pinned() else tensor.clone()
        labels(pinned)["pinned"] = True
        return pinned


def _construct(on_host: Callable[..., Tensor], /, *args: Any, device: Any = None) -> Tensor:
    """The old constructors take sizes, for which nothing is copied, or data."""
    built = on_host(*args)
    if args and not (isinstance(args[0], int | torch.Size) or torch.is_storage(args[0])):
        return built.cuda(device)
    return torch.empty_like(built, device="cuda" if device is None else device)


def _legacy_types() -> None:
    def has_type(name: str, value: Any) -> bool:
        return isinstance(value, Tensor) and value.type() == _CUDA_TYPE + name

    for name in (f"{kind}Tensor" for kind in LEGACY_TYPES):
        on_host = getattr(torch, name)
        legacy: Any = stand_in(name, "torch.cuda", partial(_construct, on_host), partial(has_type, name))
        legacy.dtype, legacy.is_cuda = on_host.dtype, True
        setattr(torch.cuda, name, legacy)

    def parse(kind: Any) -> tuple[str, torch.dtype]:
        name = kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"
        on_host = torch.empty(0, device=HOST).type(name.replace(_CUDA_TYPE, "torch."))
        return "cuda" if name.startswith(_CUDA_TYPE) else "cpu", on_host.dtype

    @patch(Tensor, "type")
    def type_(original: Any, tensor: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
        if dtype is None:
            return _CUDA_TYPE + original(tensor).rpartition(".")[2] if tensor.is_cuda else original(tensor)
        if isinstance(dtype, torch.dtype) or not (tensor.is_cuda or "cuda" in str(dtype)):
            return original(tensor, dtype, non_blocking)
        return tensor.to(*parse(dtype), non_blocking=non_blocking)

    @patch(Tensor, "new")
    def new(original: Any, like: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        if not like.is_cuda:
            return original(like, *args, **kwargs)
        return _construct(partial(original, like), *args, device=like.device)

    @patch(torch, "set_default_tensor_type")
    def set_default_type(original: Any, kind: Any) -> None:
        device, dtype = parse(kind)
        torch.set_default_device(device)
        torch.set_default_dtype(dtype)


def _storages() -> None:
    """So that copies and checkpoints keep their place."""

    @patch(torch.UntypedStorage, "clone")
    def clone(original: Any, storage: Any) -> Any:
        return torch.empty(0, dtype=torch.uint8, device=HOST).set_(storage).clone().untyped_storage()

    def location(storage: Any) -> str | None:
        place = vars(storage).get("place")
        return str(place) if isinstance(place, torch.device) else None

    def restore(storage: Any, location: str) -> Any:
        if location.startswith("cuda"):
            return torch.empty(0, dtype=torch.uint8, device=HOST).set_(storage).to(location).untyped_storage()
        return None

    torch.serialization.register_package(1, location, restore)
