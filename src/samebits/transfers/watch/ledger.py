"""Adds up costs by the user's expression, and writes them out at each beat."""

import atexit
import sys
import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

import torch

from samebits.frameworks.torch import internals
from samebits.probe.roles import is_loader_worker
from samebits.probe.sites import package_of
from samebits.recording.events import Act, Beat, BeatKind, Cost, CostKind, Site, Spot, Stack
from samebits.syntax import end_of_instruction

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

# These copy or wait only because the user's line hands them a tensor for that purpose.
_OBEDIENT_PACKAGES = {
    *("samebits", "numpy", "scipy", "sklearn", "pandas", "matplotlib", "tqdm", "rich"),
    *("tensorboardX", "wandb", "mlflow", *sys.stdlib_module_names),
}
_OBEDIENT_MODULES = (
    *("torch._tensor", "torch._ops", "torch._jit_internal", "torch.functional", "torch.nn.functional"),
    *("torch.nn.modules.module", "torch.cuda", "torch.accelerator", "torch.utils._"),
    "torch.utils.tensorboard",
)
_DIGESTS = 1 << 64
_spots: dict[tuple[int, int], tuple[Spot, CodeType]] = {}  # By id, since hashing code takes long.


def _spot(frame: FrameType, file: str) -> Spot:
    code = frame.f_code
    if (key := (id(code), frame.f_lasti)) not in _spots:
        _spots[key] = Spot(Site(file, frame.f_lineno), end_of_instruction(code, frame.f_lasti)), code
    return _spots[key][0]


class _Thread(threading.local):
    muted = False


class Ledger:
    def __init__(self, probe: "Probe") -> None:
        self.probe = probe
        self.beats = self.backward_passes = self.host_elements = 0
        self.used_device = False
        self.horizon = 0
        """What was made before this beat has outlived a whole step."""
        self._thread = _Thread()
        self._clocks: dict[Hashable, tuple[int, int]] = {}
        self._costs: dict[Hashable, Cost] = {}
        probe.after_fork.append(self._costs.clear)
        atexit.register(self.beat, "end", None)

    def user_frames(self) -> Iterator[tuple[FrameType, str]]:
        frame: FrameType | None = sys._getframe(1)
        user_file = self.probe.sites.user_file
        while frame is not None:
            if file := user_file(frame.f_code.co_filename):
                yield frame, file
            frame = frame.f_back

    def stack(self) -> Stack:
        return tuple(_spot(frame, file) for frame, file in self.user_frames())

    def _library(self) -> str | None:
        """The outermost one between the user's line and here that acts of its own accord."""
        frame: FrameType | None = sys._getframe(1)
        library = None
        while frame is not None and not self.probe.sites.user_file(frame.f_code.co_filename):
            module = str(frame.f_globals.get("__name__"))
            if package_of(frame) not in _OBEDIENT_PACKAGES and not module.startswith(_OBEDIENT_MODULES):
                library = ".".join(module.split(".")[: 2 if package_of(frame) == "torch" else 1])
            frame = frame.f_back
        # A GPU's backward pass runs in a thread that has no Python frames of its own.
        return library or ("torch.autograd" if frame is None and internals.running_backward_node() else None)

    def act(self, kind: CostKind, op: str, **how: Any) -> Act:
        return Act(kind, op, self.stack(), self._library(), **how)

    def add(self, cost: Cost) -> None:
        if self._thread.muted:
            return
        total = self._costs.setdefault((cost.act, cost.shape, cost.birth), cost)
        total.count += 1
        if total is not cost:
            total.bytes += cost.bytes
            total.seconds += cost.seconds
            total.digest = (total.digest + cost.digest) % _DIGESTS

    @contextmanager
    def counting_as_one(self, kind: CostKind, op: str, tensor: torch.Tensor | None = None) -> Iterator[None]:
        """Whatever ops run within."""
        muted, self._thread.muted = self._thread.muted, True
        began = time.perf_counter()
        try:
            yield
        finally:
            self._thread.muted = muted
        if not muted:
            seconds = time.perf_counter() - began
            with self.probe.observing():
                self.add(cost_of(self.act(kind, op), tensor, seconds))

    def beat(self, kind: BeatKind, subject: object) -> None:
        if is_loader_worker(self.probe.role):
            return
        with self.probe.observing():
            key = kind, id(subject), self.stack()
            clock, last = self._clocks.get(key, (len(self._clocks), 0))
            self.beats += 1
            self.backward_passes += kind == "backward"
            self._clocks[key], self.horizon = (clock, self.beats), max(self.horizon, last)
            costs = [*map(self._costs.pop, list(self._costs))]
            load = time.process_time(), torch.get_num_threads(), self.host_elements, self.used_device
            self.host_elements, self.used_device = 0, False
            self.probe.write(Beat(kind, clock, costs, self.probe.now(), *load))


def cost_of(act: Act, tensor: torch.Tensor | None, seconds: float) -> Cost:
    if tensor is None or tensor.is_nested:
        return Cost(act, (), seconds=seconds)
    return Cost(act, tuple(tensor.shape), bytes=tensor.numel() * tensor.element_size(), seconds=seconds)
