"""Logs the random strings behind uuids, tokens and temporary names, to mask them in the output."""

import os
import random
import tempfile
from collections.abc import Callable
from itertools import count
from typing import Any

from samebits.probe.artifacts.log import CaptureLog, GeneratedName
from samebits.probe.patches import patch

_MAX_NAMES = 1000
_MAX_NAME_BYTES = 32


def install(log: CaptureLog) -> None:
    name_count = count()

    def log_name(text: str) -> None:
        if next(name_count) < _MAX_NAMES:
            log.append(GeneratedName(text))

    def urandom(original: Callable[[int], bytes], size: int) -> bytes:
        data = original(size)
        if 2 <= len(data) <= _MAX_NAME_BYTES:
            log_name(data.hex())
        return data

    patch(os, "urandom")(urandom)
    patch(random, "_urandom")(urandom)  # Behind `secrets`.

    @patch(vars(tempfile)["_RandomNameSequence"], "__next__")
    def get_next_name(original: Callable[..., str], names: Any) -> str:
        log_name(name := original(names))
        return name
