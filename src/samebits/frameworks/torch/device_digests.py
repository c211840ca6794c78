"""Digests tensors on their GPU, and fetches the results in batches, so that recording waits for no op."""

import struct
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from samebits.frameworks.torch import internals
from samebits.frameworks.torch.launching import launcher
from samebits.frameworks.torch.tensors import PLAIN
from samebits.recording.digest import SAMPLED, digest_bytes, sample, sample_step

_BATCH_BYTES = 64 << 20
"""Of scratch memory, which is held until its batch is done."""
_BATCHES_IN_FLIGHT = 4
_WORD = 8
Found = tuple[int, bytes]
"""A digest and a sample."""


def _pinned(shape: Sequence[int]) -> Tensor:
    return torch.empty(shape, dtype=torch.int64, device="cpu", pin_memory=True)


def _upload(words: Sequence[Any], device: torch.device) -> Tensor:
    table = torch.tensor(words, dtype=torch.int64, device="cpu")
    return _pinned(table.shape).copy_(table).to(device, non_blocking=True)


class _Batch:
    def __init__(self) -> None:
        self.tensors: list[tuple[int, int, int]] = []
        """Each one's scratch address, size and item size."""
        self.scratch: list[Tensor] = []
        self.bytes = 0
        self.streams: set[Any] = set()
        self.done: Any = None
        self.results: Tensor | None = None
        self.found: list[Found] | None = None


class Ticket:
    """For the digests and samples of some tensors."""

    def __init__(self, digester: "Digester", batch: _Batch, part: slice) -> None:
        self._digester, self._batch, self._part = digester, batch, part

    def is_ready(self) -> bool:
        self._digester.send(self._batch)
        return self._batch.found is not None or bool(self._batch.done.query())

    def result(self) -> list[Found]:
        return self._digester.collect(self._batch)[self._part]


class Digester:
    """One for each GPU."""

    def __init__(self, device: torch.device) -> None:
        from samebits.frameworks.torch import xxh3

        self._device, self._kernels = device, xxh3
        self._lock = threading.RLock()
        self._open, self._sent = _Batch(), list[_Batch]()
        self._side = torch.cuda.Stream(device)
        self._constants = _upload(struct.unpack(f"<{len(xxh3.CONSTANTS) // _WORD}q", xxh3.CONSTANTS), device)
        # In a steady loop the allocator hands out the same addresses again.
        self._layout = lru_cache(4096)(self._lay_out)

    def _lay_out(
        self, tensors: tuple[tuple[int, int, int], ...], stream: Any
    ) -> tuple[Callable[[Tensor], None], list[int], int]:
        """What fills the scratch memory, each tensor's place in that, and how many words it has."""
        rows, chunks, words = [], 0, 0
        for address, size, item in tensors:
            blocks = max(-(-size // self._kernels.BLOCK_BYTES), 1)
            rows.append((chunks, words, address, size, item, item * sample_step(size // item)))
            chunks += -(-blocks // self._kernels.BLOCKS_IN_CHUNK)
            words += self._kernels.EVIDENCE_WORDS + 8 * blocks
        table = _upload(rows, self._device)
        fill = launcher(self._kernels.sum_blocks, (chunks,), table, len(rows), self._constants)
        return fill, [row[1] for row in rows], words

    def submit(self, tensors: Sequence[Tensor]) -> Ticket:
        """Reads them in the order of the current stream, so that they may be overwritten right after."""
        with self._lock, torch.cuda.device(self._device):
            dense = [t if t.is_contiguous() and not t.data_ptr() % _WORD else _dense_copy(t) for t in tensors]
            described, stream = (
                tuple([(t.data_ptr(), t.nbytes, t.itemsize) for t in dense]),
                torch.cuda.current_stream(),
            )
            fill, places, words = self._layout(described, stream)
            scratch = torch.empty(words, dtype=torch.int64, device=self._device)
            fill(scratch)

            batch, start = self._open, scratch.data_ptr()
            ticket = Ticket(self, batch, slice(len(batch.tensors), len(batch.tensors) + len(dense)))
            batch.tensors += [
                (start + _WORD * at, *own[1:]) for at, own in zip(places, described, strict=True)
            ]
            batch.scratch.append(scratch)
            batch.streams.add(stream)
            batch.bytes += _WORD * words
            if batch.bytes > _BATCH_BYTES:
                self.send(batch)
            return ticket

    def send(self, batch: _Batch) -> None:
        """The serial part runs beside the script's own work."""
        with self._lock:
            if batch is not self._open:
                return
            self._open, shape = _Batch(), (len(batch.tensors), self._kernels.EVIDENCE_WORDS + 1)
            for stream in batch.streams:
                self._side.wait_stream(stream)
            with internals.unobserved(), torch.cuda.device(self._device), torch.cuda.stream(self._side):
                table = _upload([tensor[:2] for tensor in batch.tensors], self._device)
                results = torch.empty(shape, dtype=torch.int64, device=self._device)
                self._kernels.scramble[shape[:1]](table, results, self._constants, num_warps=1)
                batch.results = _pinned(shape).copy_(results, non_blocking=True)
                batch.done = self._side.record_event()
            self._sent.append(batch)
            if len(self._sent) > _BATCHES_IN_FLIGHT:
                self.collect(self._sent[0])

    def collect(self, batch: _Batch) -> list[Found]:
        with self._lock:
            self.send(batch)
            if batch.found is None:
                batch.done.synchronize()
                assert batch.results is not None
                with internals.unobserved():
                    rows = batch.results.numpy().view("uint8")
                batch.found = [
                    self._read(row.tobytes(), *own[1:]) for row, own in zip(rows, batch.tensors, strict=True)
                ]
                batch.scratch, batch.results = [], None
                self._sent.remove(batch)
            return batch.found

    def _read(self, row: bytes, size: int, item: int) -> Found:
        if size <= self._kernels.SHORT_BYTES:
            return digest_bytes(row[:size]), sample(memoryview(row[:size]), item)
        count = len(range(0, size // item, sample_step(size // item))[:SAMPLED]) if item <= _WORD else 0
        return int.from_bytes(row[-_WORD:], "little"), row[self._kernels.SAMPLE_AT :][: count * item]

    def agrees_with_host(self) -> bool:
        data = bytes(n * n % 251 for n in range(20_004))
        whole = torch.frombuffer(bytearray(data), dtype=torch.int16).to(self._device)
        counts = 7, 121, 512, 10_002
        expected = [(digest_bytes(data[: 2 * n]), sample(memoryview(data[: 2 * n]), 2)) for n in counts]
        return self.submit([whole[:n] for n in counts]).result() == expected


def _dense_copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


class Digesters:
    def __init__(self, notify: Callable[[str], None]) -> None:
        self._notify = notify
        self._of_device: dict[torch.device, Digester | None] = {}

    def submit(self, tensors: Sequence[Any]) -> Ticket | None:
        """None unless all are ordinary tensors on one GPU. They must then be copied to the host."""
        if not (tensors and all(map(_is_ordinary, tensors))) or torch.cuda.is_current_stream_capturing():
            return None
        device = tensors[0].device
        if any(tensor.device != device for tensor in tensors):
            return None
        with internals.unobserved():
            if device not in self._of_device:
                self._of_device[device] = self._tested(device)
            digester = self._of_device[device]
            return digester.submit(tensors) if digester else None

    def _tested(self, device: torch.device) -> Digester | None:
        try:
            digester = Digester(device)
            if digester.agrees_with_host():
                return digester
            reason = "its digests differ from the host's"
        except Exception as error:  # No Triton, no C compiler for its launcher, or a card that is too old.
            reason = f"{type(error).__name__}: {error}".partition("\n")[0]
        self._notify(f"recording copies tensors from {device} to the host, which is slower ({reason})")
        return None


def _is_ordinary(tensor: Any) -> bool:
    return (
        type(tensor) in PLAIN
        and tensor.is_cuda
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg())
        and (not tensor.numel() or tensor.untyped_storage().nbytes() > 0)
    )
