"""What the simulated GPU and the watch both need in order to see each op, and each copy as an op."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samebits.frameworks.torch import dispatcher, internals
from samebits.frameworks.torch.internals import Operator
from samebits.frameworks.torch.tensors import PLAIN
from samebits.probe.patches import patch

_C: Any = torch._C
INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")


class Op(NamedTuple):
    operator: Operator
    call: Callable[..., Any]
    name: str
    is_view: bool
    is_random: bool
    writes_first: bool
    is_composite: bool
    """It is made of other ops, and arrives whole only in inference mode."""


_ops: dict[int, Op] = {}  # By id, since hashing an operator runs Python code.


def _describe(operator: Operator) -> Op:
    def has_kernel(key: str) -> bool:
        return bool(_C._dispatch_has_kernel(operator.name()) and dispatcher.has_kernel(operator.name(), key))

    name = internals.name_of(operator)
    _ops[id(operator)] = Op(
        operator,
        internals.entry_of(operator),
        name,
        internals.is_view(operator) or name == "set_",
        internals.is_random(operator),
        any(is_written for _, is_written in internals.arguments_of(operator)[:1]),
        has_kernel("CompositeImplicitAutograd") and not has_kernel("CPU"),
    )
    return _ops[id(operator)]


class Mode(internals.TorchDispatchMode):
    """Sees the same ops in every thread, with and without inference mode."""

    def run(self, op: Op, args: Any, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def switch_on(self) -> None:
        """For good, above the modes that were switched on before."""
        internals.push_mode(self)

        @patch(threading.Thread, "start")
        def start(original: Callable[..., None], thread: threading.Thread) -> None:
            patch(thread, "run")(self._within)
            original(thread)

    def _within(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        internals.push_mode(self)
        try:
            return function(*args, **kwargs)
        finally:
            internals.pop_mode(self)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # It is off.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        op = _ops.get(id(func)) or _describe(func)
        if op.is_composite:
            key = _C.DispatchKey.CompositeImplicitAutograd
            return self._within(func._op_dk, key, *args, **(kwargs or {}))
        return self.run(op, args, kwargs or {})


def labels(tensor: Tensor) -> dict[str, Any]:
    """A place for notes on a tensor's memory, which its views share and which lasts as long."""
    try:
        if type(tensor) in PLAIN:
            return internals.notes_on(tensor.untyped_storage())
        with internals.without_function_modes():
            return internals.notes_on(Tensor.untyped_storage(tensor))
    except RuntimeError:  # Sparse tensors have no storage, nor have those within `torch.func`.
        wraps = _C._functorch.is_functorch_wrapped_tensor(tensor)
        return labels(_C._functorch.get_unwrapped(tensor)) if wraps else tensor.__dict__


def as_device(device: Any) -> torch.device:
    return torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
