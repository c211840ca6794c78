"""Keeps events in their order while a device is still computing their digests."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Protocol


class Later(Protocol):
    """The digest and the sample of each of some tensors."""

    def is_ready(self) -> bool:
        """It does not wait. The first call may be what starts the work."""

    def result(self) -> list[tuple[int, bytes]]: ...


class Backlog:
    def __init__(self) -> None:
        self._entries: deque[tuple[Sequence[Later], Callable[[], None]]] = deque()
        self._lock = threading.RLock()

    def add(self, awaited: Sequence[Later], write: Callable[[], None]) -> None:
        if not (awaited or self._entries):
            write()
            return
        with self._lock:
            self._entries.append((awaited, write))
            for later in awaited[-1:]:
                later.is_ready()
            self.settle(waits=False)

    def settle(self, waits: bool = True) -> None:
        with self._lock:
            while self._entries and (waits or all(later.is_ready() for later in self._entries[0][0])):
                self._entries[0][1]()
                self._entries.popleft()
