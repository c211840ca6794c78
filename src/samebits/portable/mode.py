"""Puts the portable ops in place of PyTorch's, and a guard before every op that is not known to be exact.

They are kernels in PyTorch's dispatcher, so they hold in all threads and in C++, and exact ops cost nothing.
"""

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from samebits.errors import UnportableError
from samebits.frameworks.torch import dispatcher
from samebits.frameworks.torch.dispatcher import LAST_KEY
from samebits.frameworks.torch.internals import Operator, is_random, name_of, running_backward_node
from samebits.portable import detours, internals
from samebits.portable import ops as ops  # Fills the registry.
from samebits.portable.exact import has_plain_form, is_exact, is_exact_on_a_cpu
from samebits.portable.primitives.checks import Unsupported
from samebits.portable.registry import (
    COMPLEX_KERNELS,
    COMPOSITES,
    KERNELS,
    SPARSE_KERNELS,
    Kernel,
    Table,
    is_inexact,
)

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe


_BACKENDS = ("CPU", "CUDA") if torch.version.cuda else ("CPU",)
_SPARSE_BACKENDS = [f"{layout}{backend}" for layout in ("Sparse", "SparseCsr") for backend in _BACKENDS]
_FIRST_UNCHECKED = "2.17"
"""The first version of PyTorch that has not been held against the known answers."""


class _Thread(threading.local):
    is_in_allowed_op = False


class _Mode:
    def __init__(self, probe: "Probe", allowed: Collection[str], undo: ExitStack) -> None:
        self._probe, self._undo = probe, undo
        self._allowed = {_family(name) for name in allowed}
        self._thread = _Thread()
        self._covered: set[str] = set()
        self._backends: dict[int, str] = {}

    def cover(self) -> None:
        """Also for the ops that libraries have added since."""
        added = set(dispatcher.all_operator_names()) - self._covered
        self._covered |= added
        for full_name in added:
            self._cover(full_name, full_name.partition(".")[0].removeprefix("aten::"))

    def _cover(self, full_name: str, name: str) -> None:
        if name in COMPOSITES and not full_name.endswith("out"):
            for backend in _BACKENDS:
                self._replace(full_name, f"Autograd{backend}", partial(_composite, COMPOSITES[name]))
            # Inference mode skips autograd's key.
            self._replace(full_name, LAST_KEY, partial(self._kernel, COMPOSITES[name]))
        elif is_exact(name) or _is_made_of_other_ops(full_name, name):
            pass
        elif is_exact_on_a_cpu(name):
            if "CUDA" in _BACKENDS:
                self._replace(full_name, LAST_KEY, self._as_on_a_cpu)
        elif not dispatcher.is_factory(full_name):
            self._replace(full_name, LAST_KEY, partial(self._kernel, None))
        elif not (name in KERNELS or dispatcher.has_kernel(full_name, "CPU")):
            # The other factories end in an overload with `out`.
            for backend in _BACKENDS:
                self._replace(full_name, backend, self._factory_guard)

    def _replace(self, full_name: str, key: str, build: Callable[[Operator], Kernel]) -> None:
        built: Kernel | None = None

        def enter(*args: Any, **kwargs: Any) -> Any:
            nonlocal built
            if built is None:  # Looking up all operators at the start would take too long.
                built = build(dispatcher.operator_named(full_name))
            return built(*args, **kwargs)

        dispatcher.replace(full_name, key, enter)
        self._undo.callback(dispatcher.replace, full_name, key, None)

    def _backend(self, keys: Any) -> str:
        bits = keys.raw_repr()
        if bits not in self._backends:
            self._backends[bits] = internals.backend_of(keys)
        return self._backends[bits]

    def _kernel(self, composite: Kernel | None, operator: Operator) -> Kernel:
        name, signature = name_of(operator), internals.signature_of(operator)

        def bound(*tables: Table) -> list[Kernel]:
            return [bind(signature) for table in tables if (bind := _look_up(table, name))]

        dense = bound(KERNELS, COMPLEX_KERNELS) or ([composite] if composite else [])
        kernels = dict.fromkeys(_BACKENDS, dense) | dict.fromkeys(_SPARSE_BACKENDS, bound(SPARSE_KERNELS))

        def run(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            backend, case = self._backend(keys), ""
            for portable in kernels.get(backend, ()):
                try:
                    result = portable(*args, **kwargs)
                except Unsupported as unsupported:
                    case = case or str(unsupported)
                else:
                    if result is NotImplemented:
                        return dispatcher.redispatch(operator, keys, *args, **kwargs)
                    return result
            native = partial(dispatcher.redispatch, operator, keys, *args, **kwargs)
            if backend == "Meta":
                return native()
            case = case if backend in _BACKENDS else f"on {backend}"
            return self._guarded(operator, native, (args, kwargs), case)

        return run

    def _as_on_a_cpu(self, operator: Operator) -> Kernel:
        guard, is_plain = self._kernel(None, operator), has_plain_form(name_of(operator))

        def run(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            if self._backend(keys) == "CPU":
                return dispatcher.redispatch(operator, keys, *args, **kwargs)
            if is_plain:
                return internals.own_composite(operator)(*args, **kwargs)
            return guard(keys, *args, **kwargs)

        return run

    def _factory_guard(self, operator: Operator) -> Kernel:
        def run(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            native = partial(internals.own_composite(operator), *args, **kwargs)
            return self._guarded(operator, native, args, "")

        return run

    def _guarded(self, operator: Operator, native: Callable[[], Any], arguments: object, case: str) -> Any:
        """An op that sees no float and draws nothing is exact."""
        name = name_of(operator)
        if self._thread.is_in_allowed_op:
            return native()
        if not (_holds_floats(arguments) or is_random(operator)):
            result = native()
            if not _holds_floats(result):
                return result
        where = self._probe.sites.here() or "an unknown line"
        if _family(name) not in self._allowed:
            during = " in the backward pass" if running_backward_node() else ""
            raise UnportableError(
                f"{name}{during} at {where} has no portable kernel{case and ' '}{case}, so its bits may "
                f"differ on another machine. To run it on PyTorch's own kernel, add --allow {name}"
            )
        self._probe.notify(
            f"{name} at {where} is allowed to run on PyTorch's own kernel: this run is not portable",
            topic=f"allowed {_family(name)}",
        )
        self._thread.is_in_allowed_op = True
        try:
            return native()
        finally:
            self._thread.is_in_allowed_op = False


def _composite(portable: Kernel, operator: Operator) -> Kernel:
    own = internals.own_above_autograd(operator)

    def run(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            result = portable(*args, **kwargs)
        except Unsupported:  # PyTorch's own definition will meet a guard.
            result = NotImplemented
        return own(*args, **kwargs) if result is NotImplemented else result

    return run


def _look_up(table: Table, name: str) -> Callable[[internals.Signature], Kernel] | None:
    return table.get(name) or table.get(name.removesuffix("_"))


def _family(name: str) -> str:
    """What an op shares with its in-place form and its backward."""
    return name.rpartition("::")[2].strip("_").removesuffix("_backward").removesuffix("_forward")


def _holds_floats(nest: object) -> bool:
    return any(isinstance(leaf, torch.Tensor) and is_inexact(leaf) for leaf in internals.tree_leaves(nest))


def _is_made_of_other_ops(full_name: str, name: str) -> bool:
    if dispatcher.has_kernel(full_name, "CPU"):
        return False
    return dispatcher.has_kernel(full_name, "CompositeImplicitAutograd") or f"{name}_" in KERNELS


@contextmanager
def portable_ops(probe: "Probe", allowed: Collection[str]) -> Iterator[None]:
    if torch.__version__ >= _FIRST_UNCHECKED:
        probe.notify(
            f"portable mode has not been checked with PyTorch {torch.__version__}. Machines that have this "
            "version agree, but its formulas for gradients may round otherwise than those of other versions."
        )
    with ExitStack() as undo:
        mode = _Mode(probe, allowed, undo)
        mode.cover()
        detours.close(probe, undo, mode.cover)
        yield
