"""Holds PyTorch's global flags at what the settings say, whoever else sets them, and notes who does."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import torch

from samebits.frameworks.torch import dispatcher, fallback, internals
from samebits.frameworks.torch.flags import AVAILABLE, SETTERS, Flag, holding, read
from samebits.probe.patches import patch
from samebits.probe.roles import is_loader_worker

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

_C: Any = torch._C


def needs_workspace_variable() -> bool:
    """Before PyTorch 2.10, cuBLAS is deterministic only with it."""
    return torch.__version__ < "2.10" and "CUBLAS_WORKSPACE_CONFIG" not in os.environ


class Flags:
    def __init__(self, probe: "Probe") -> None:
        self._probe = probe
        self._settings: Mapping[str, str] = {}
        self._held = ExitStack()
        self._guarded: set[Flag] = set()
        self._has_fallback = False
        for flag in AVAILABLE:
            if probe.plan.evidence or (probe.knobs and flag.setting == "cudnn_benchmark"):
                self._guard(flag)

    def hold(self, settings: Mapping[str, str]) -> None:
        self._settings = settings
        self._held.close()
        self._held.enter_context(holding(settings))
        for flag in AVAILABLE:
            if flag.setting in settings:
                self._guard(flag)
        if settings.get("deterministic") == "on":
            self._prepare_determinism()

    def _prepare_determinism(self) -> None:
        set_deterministic = SETTERS["_set_deterministic_algorithms"]
        if needs_workspace_variable():
            os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
        if not dispatcher.CAN_INTERCEPT:  # Before PyTorch 2.4 nothing can stand in for a missing kernel.
            set_deterministic(True, warn_only=True)
        elif not self._has_fallback:
            self._has_fallback = True
            fallback.install(self._probe, set_deterministic, SETTERS["set_num_threads"])

    def _guard(self, flag: Flag) -> None:
        if flag in self._guarded:
            return
        self._guarded.add(flag)
        initial = read(flag) if flag.getter else "highest"

        def is_taken_back(args: tuple[Any, ...]) -> bool:
            if not args or args[-1] == initial or is_loader_worker(self._probe.role):
                return False
            subject = ".".join([flag.setter.removeprefix("_").removeprefix("set_"), *map(str, args[:-1])])
            return not self._probe.chooses(flag.setting, str(args[-1]), subject)

        def set_flag(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            held = self._settings.get(flag.setting)
            if held is None:
                if is_taken_back(args):
                    return None
                if flag.setting == "cudnn_benchmark" and args[0] and torch.cuda.device_count():
                    self._probe.clue("benchmark", self._probe.sites.here())
                return original(*args, **kwargs)
            if args and args[-1] != flag.value(held) and not internals.is_compiling():
                self._probe.overrides(f"{flag.setting}={held}")
            return None

        # The setter is reached through `torch._C`, through `torch`, and through properties that hold it.
        original = SETTERS[flag.setter]
        patch(_C, flag.setter)(set_flag)
        guarded = getattr(_C, flag.setter)
        if vars(torch).get(flag.setter) is original:
            setattr(torch, flag.setter, guarded)
        for backend in (torch.backends.cudnn, torch.backends.mkldnn):
            for member in vars(type(backend)).values():
                if isinstance(member, torch.backends.ContextProp) and member.setter is original:
                    member.setter = guarded
