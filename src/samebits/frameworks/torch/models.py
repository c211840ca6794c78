"""Knows every module, and records the state that each ends in."""

import gc
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any

from torch import nn
from torch.nn.modules import module as hooks

from samebits.frameworks.torch import internals
from samebits.probe.patches import patch
from samebits.probe.roles import is_pool_worker

if TYPE_CHECKING:
    from samebits.probe.arrays import Named
    from samebits.probe.outcomes import Outcomes
    from samebits.probe.runtime import Probe


@dataclass(slots=True)
class _Known:
    module: "weakref.ref[nn.Module]"
    number: int
    thread: int
    at_first: int | None = None
    """The digest of its own state when the program first got to work with it."""
    paths: dict[int, str] | None = None


class Models:
    """A module's last state is an outcome if the program changed it. One that was only built may be a
    throwaway, and if it is used as it is, its effect shows in other outcomes."""

    def __init__(self, probe: "Probe", outcomes: "Outcomes") -> None:
        self._probe = probe
        self._outcomes = outcomes
        self._numbers = count()
        self._forget()
        probe.after_fork.append(self._forget)  # The parent answers for them, and its GPU is out of reach.
        outcomes.at_end.append(self._record_all)

        @internals.untraced
        def registering(module: nn.Module, name: str, value: Any) -> None:
            if not internals.is_compiling():
                with probe.observing():
                    self.add(module)

        hooks.register_module_parameter_registration_hook(registering)
        hooks.register_module_buffer_registration_hook(registering)
        hooks.register_module_module_registration_hook(registering)

        @patch(nn.Module, "__setstate__")  # Copies and unpickled models register nothing.
        def set_state(original: Callable[..., None], module: nn.Module, state: Any) -> None:
            original(module, state)
            registering(module, "", None)

        @internals.untraced
        def finalize(module: nn.Module) -> None:
            """A model that is local to `main()` is gone before the program exits."""
            known = self._known.pop(id(module), None)
            if known and known.at_first is not None and outcomes.active:
                with probe.observing():
                    self._record(module, known, type(module).__name__)

        nn.Module.__del__ = finalize  # type: ignore[attr-defined]

    def _forget(self) -> None:
        self._known: dict[int, _Known] = {}
        self._new: list[_Known] = []
        self._parameter_names: dict[int, tuple[Callable[[], Any], str]] = {}
        self._lock = threading.RLock()

    def add(self, module: nn.Module) -> _Known:
        known = self._known.get(id(module))
        if known is None or known.module() is not module:
            known = self._known[id(module)] = _Known(
                weakref.ref(module), next(self._numbers), self._outcomes.thread
            )
            if self._outcomes.active:
                self._new.append(known)
        return known

    def put_to_work(self, model: nn.Module | None = None) -> None:
        """Notes the state of `model`, and of the modules that this thread has built since the last call."""
        if model is not None and self.add(model).paths is None:
            for module in model.modules():
                self._note_state(self.add(module))
            self.add(model).paths = {id(module): path for path, module in model.named_modules()}
        if self._new:
            with self._lock:
                new, self._new = self._new, []
                for known in new:
                    if known.thread == self._outcomes.thread:
                        self._note_state(known)
                    elif known.at_first is None and known.module():  # Perhaps still under construction.
                        self._new.append(known)

    def has_state(self, model: nn.Module) -> bool:
        known = self._known.get(id(model))
        return bool(known and known.paths) or any(internals.own_state(module) for module in model.modules())

    def path(self, module: nn.Module, model: nn.Module) -> str:
        known = self._known.get(id(model))
        return (known and known.paths and known.paths.get(id(module))) or type(module).__name__

    def roots(self) -> list[nn.Module]:
        """The modules that are not part of another, oldest first."""
        alive = [module for module, _ in self._alive()]
        inner = {id(child) for module in alive for child in module.children()}
        return [module for module in alive if id(module) not in inner]

    def identify(self, value: Any) -> str | None:
        """Names a module or parameter by the order in which it was made."""
        if isinstance(value, nn.Module) and id(value) in self._known:
            return f"module {self._known[id(value)].number}"
        if isinstance(value, nn.Parameter):
            if id(value) not in self._parameter_names or self._parameter_names[id(value)][0]() is not value:
                self._parameter_names = {
                    id(tensor): (weakref.ref(tensor), f"parameter {known.number} {name}")
                    for module, known in self._alive()
                    for name, tensor in module.named_parameters(recurse=False)
                }
            return self._parameter_names.get(id(value), (None, None))[1]
        return None

    def _alive(self) -> Iterator[tuple[nn.Module, _Known]]:
        return (
            (module, known) for known in list(self._known.values()) if (module := known.module()) is not None
        )

    def buffers(self, module: nn.Module) -> "Named":
        return [
            (name, self._probe.memory.without_filling(buffer))
            for name, buffer in internals.own_buffers(module)
        ]

    def _state(self, module: nn.Module) -> "Named":
        return [*module.named_parameters(recurse=False), *self.buffers(module)]

    def _note_state(self, known: _Known) -> None:
        if known.at_first is None and (module := known.module()) is not None:
            known.at_first = self._outcomes.digest(self._state(module))

    def _record(self, module: nn.Module, known: _Known, name: str) -> None:
        if not is_pool_worker(self._probe.role):  # It may be terminated at any moment.
            self._outcomes.final(name, self._state(module), known.at_first)

    def _record_all(self) -> None:
        if any(known.at_first is None for known in self._known.values()):
            gc.collect()  # Whether a discarded module is still here must not depend on the collector.
        names = {id(m): path or type(m).__name__ for root in self.roots() for path, m in root.named_modules()}
        for module, known in self._alive():
            self._record(module, known, names.get(id(module), type(module).__name__))
