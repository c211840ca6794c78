"""`torch.cuda` and `torch.accelerator` for one device that is always idle."""

import time
from collections import defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from samebits.frameworks.torch.devices import build_generators
from samebits.frameworks.torch.internals import tree_map_only
from samebits.probe.patches import patch
from samebits.transfers.modes import as_device

_C: Any = torch._C
_MEMORY = 40 << 30
_STREAM_KEY = 0x5EED_C0DA  # With the same seed, a GPU draws other numbers than the CPU.
_PROPERTIES = SimpleNamespace(
    name="Simulated GPU", major=8, minor=0, total_memory=_MEMORY, multi_processor_count=108, warp_size=32
)


def _nothing(*args: Any, **kwargs: Any) -> None:
    return None


class Generator(torch.Generator):
    device = torch.device("cuda", 0)

    def manual_seed(self, seed: int) -> Any:
        return super().manual_seed(int(seed) ^ _STREAM_KEY)

    def initial_seed(self) -> int:
        return super().initial_seed() ^ _STREAM_KEY


class Event:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.record()

    def record(self, stream: Any = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end: "Event") -> float:
        return 1000 * (end._time - self._time)

    def query(self) -> bool:
        return True

    wait = synchronize = _nothing


class Stream:
    device = torch.device("cuda", 0)
    stream_id = device_index = cuda_stream = 0
    device_type = 1

    def record_event(self, event: Event | None = None) -> Event:
        return event or Event()

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return False

    def __enter__(self) -> "Stream":
        return self

    __init__ = __exit__ = wait_event = wait_stream = synchronize = _nothing


def _refusal(what: str) -> Callable[..., Any]:
    def refuse(*args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(f"The simulated GPU cannot run {what}. Turn that off, or use a real GPU.")

    return refuse


def install() -> torch.Generator:
    """Returns the device's default generator."""
    generator, stream, current = Generator(), Stream(), [0]
    generator.manual_seed(torch.default_generator.initial_seed())

    def exchange(index: int) -> int:
        before, current[0] = current[0], current[0] if index < 0 else index
        return before

    native = {
        **dict.fromkeys(("_cuda_getDevice", "_accelerator_getDeviceIndex"), lambda: current[0]),
        **dict.fromkeys(("_cuda_setDevice", "_accelerator_setDeviceIndex"), exchange),
        **dict.fromkeys(("_accelerator_exchangeDevice", "_accelerator_maybeExchangeDevice"), exchange),
        **dict.fromkeys(("_accelerator_getAccelerator", "_get_accelerator"), lambda: torch.device("cuda")),
        **dict.fromkeys(("_cuda_synchronize", "_accelerator_synchronizeDevice"), _nothing),
        **dict.fromkeys(("_cuda_emptyCache", "_cuda_clearCublasWorkspaces", "_cuda_ipc_collect"), _nothing),
        **dict.fromkeys(("_cuda_resetPeakMemoryStats", "_cuda_resetAccumulatedMemoryStats"), _nothing),
        **dict.fromkeys(("_cuda_setStream", "_accelerator_setStream", "_cuda_setMemoryFraction"), _nothing),
        **dict.fromkeys(("_cuda_set_sync_debug_mode", "_accelerator_isAllocatorInitialized"), _nothing),
        "_accelerator_resetPeakStats": _nothing,
        "_accelerator_getStream": lambda index: stream,
        "_accelerator_getMemoryInfo": lambda index: (_MEMORY, _MEMORY),
        "_cuda_memoryStats": lambda index: defaultdict(int),
    }
    public = {
        "_initialized": True,
        "default_generators": (generator,),
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "is_current_stream_capturing": lambda: False,
        "get_device_properties": lambda device=None: _PROPERTIES,
        "mem_get_info": lambda device=None: (_MEMORY, _MEMORY),
        "memory_summary": lambda *args, **kwargs: _PROPERTIES.name,
        **dict.fromkeys(("_exchange_device", "_maybe_exchange_device"), exchange),
        **dict.fromkeys(("current_stream", "default_stream"), lambda device=None: stream),
        "Stream": Stream,
        "Event": Event,
    }
    vars(_C).update(native)
    vars(torch.cuda).update(public)
    # These hold what they imported from `torch.cuda`.
    vars(torch.cuda.random).update(device_count=public["device_count"])
    vars(torch.cuda.nvtx).update(
        _nvtx=SimpleNamespace(rangePushA=_nothing, rangePop=_nothing, markA=_nothing)
    )
    patch(torch.backends.cudnn, "is_acceptable")(lambda original, tensor: False)
    patch(torch.cuda.CUDAGraph, "__new__")(_refusal("CUDA graphs"))
    build_generators(lambda real, device: Generator() if as_device(device).type == "cuda" else real(device))
    patch(torch.nn.DataParallel, "scatter")(_scatter)
    if torch.distributed.is_available():
        _use_gloo()
    return generator


def _scatter(original: Any, module: Any, inputs: Any, keywords: Any, devices: list[int]) -> Any:
    """The first device gets the whole batch."""
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(devices[0]), ((inputs,), (keywords or {},)))


def _use_gloo() -> None:
    @patch(torch.distributed, "init_process_group")
    def init(original: Any, backend: Any = None, *args: Any, **kwargs: Any) -> None:
        kwargs.pop("device_id", None)
        original("gloo", *args, **kwargs)
