"""Makes one call in this process under settings, and leaves models, flags and generators as they were."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules import module as hooks

from samebits.errors import SamebitsError
from samebits.frameworks.torch import draws, facts, flags, internals, tensors
from samebits.frameworks.torch.ops import Recorder, buffer_of
from samebits.probe.digesting import outcome_of_call
from samebits.probe.oplog import OpLog
from samebits.probe.plan import Window
from samebits.probe.sites import Sites
from samebits.recording.events import Ended, Event, Place
from samebits.recording.reader import Process

SETTINGS = ("device", "draws", *dict.fromkeys(flag.setting for flag in flags.AVAILABLE))

_drawing_on_host: list[bool] = []


class Call:
    """It is the probe and the scope of its own recorder."""

    open = True
    window = Window(0, None, inputs=True, whole=True)

    def __init__(self, settings: Mapping[str, str], folder: Path) -> None:
        self.probe, self.folder, self.sites = self, folder, Sites(".")
        self._settings, self._device = settings, settings.get("device")
        self._caller = self.sites.here()
        self._process = Process(role="main")
        self._running: list[str] = []
        self._paths: dict[int, str] = {}
        self._lent: set[int] = set()
        self._restore = ExitStack()
        if (
            self._device not in (None, "cpu")
            and (torch.device(self._device).index or 0) >= torch.cuda.device_count()
        ):
            raise SamebitsError(
                f"device={self._device}, but this PyTorch ({torch.__version__}) sees no such GPU"
            )

    def write(self, *events: Event) -> None:
        for event in events:
            if (
                isinstance(event, Place) and event.site == self._caller
            ):  # The model has no line of the user's.
                event.site = None
            self._process.add(event)

    def give_up(self, error: Exception) -> None:
        raise SamebitsError(f"the ops of this call cannot be recorded: {error!r}") from error

    def make(self, function: Callable[..., Any], inputs: Sequence[Any], with_ops: bool) -> Process:
        tensors.register()
        recorder = (
            Recorder(self, OpLog(self.write, 0), self._module_path)
            if with_ops and internals.CAN_RECORD_OPS
            else None
        )
        with self._restore as restore:
            restore.enter_context(self._generators_kept())
            restore.enter_context(flags.holding(self._settings))
            restore.enter_context(hooks.register_module_forward_pre_hook(self._enter))
            restore.enter_context(hooks.register_module_forward_hook(self._leave, always_call=True))
            for model in (function, getattr(function, "__self__", None), *inputs):
                if isinstance(model, nn.Module):
                    self._borrow(model)
            copies = internals.tree_map_only(Tensor, self._copy, list(inputs))
            with recorder or ExitStack():
                result = function(*copies)

            def producer(value: Any) -> int | None:
                return (
                    recorder.log.writer_of(buffer_of(value))
                    if recorder and isinstance(value, Tensor)
                    else None
                )

            name = getattr(function, "__name__", type(function).__name__)
            self.write(
                *outcome_of_call(name, result, self._caller, producer),
                facts.describe(),
                Ended(None, 0, 1),
            )
        return self._process

    @contextmanager
    def _generators_kept(self) -> Iterator[None]:
        uses_gpu = torch.cuda.is_initialized() or self._device not in (None, "cpu")
        with (
            torch.random.fork_rng(range(torch.cuda.device_count()) if uses_gpu else ()),
            ExitStack() as restore,
        ):
            restore.callback(random.setstate, random.getstate())
            restore.callback(np.random.set_state, np.random.get_state())
            if self._settings.get("draws") == "cpu":
                draws.install(_is_drawing_on_host, lambda: None)
                _drawing_on_host.append(True)
                restore.callback(_drawing_on_host.pop)
            yield

    def _module_path(self) -> str | None:
        return self._running[-1] if self._running else None

    def _copy(self, tensor: Tensor) -> Tensor:
        return (
            tensor.detach().to(self._device or tensor.device, copy=True).requires_grad_(tensor.requires_grad)
        )

    def _enter(self, module: nn.Module, args: Any) -> None:
        if id(module) not in self._paths:
            with internals.without_dispatch_modes(), torch.inference_mode(False):
                self._borrow(module)
        self._running.append(self._paths[id(module)])

    def _leave(self, module: nn.Module, args: Any, result: Any) -> None:
        del self._running[-1:]

    def _borrow(self, model: nn.Module) -> None:
        """Gives it copies of its tensors to work on. Its parameters stay, since optimizers hold them."""
        for path, module in model.named_modules():
            if id(module) in self._paths:
                continue
            self._paths[id(module)] = path or type(module).__name__
            self._restore.callback(setattr, module, "training", module.training)
            for name, buffer in module.named_buffers(recurse=False, remove_duplicate=False):
                self._restore.callback(setattr, module, name, buffer)
                setattr(module, name, self._copy(buffer))
            for parameter in module.parameters(recurse=False):
                if id(parameter) not in self._lent and not nn.parameter.is_lazy(parameter):
                    self._lent.add(id(parameter))
                    self._restore.callback(_put_back, parameter, parameter.data, parameter.grad)
                    _put_back(parameter, self._copy(parameter.data), None)
            if isinstance(module, nn.RNNBase):
                module.flatten_parameters()


def _put_back(parameter: nn.Parameter, data: Tensor, gradient: Tensor | None) -> None:
    parameter.grad, parameter.data = None, data
    parameter.grad = gradient


def _is_drawing_on_host() -> bool:
    return bool(_drawing_on_host)
