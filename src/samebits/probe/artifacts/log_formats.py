"""Logs the format strings of `logging`, which tell where a line holds a thread's id or a relative time."""

from collections.abc import Callable
from functools import partial
from typing import Any

from wrapt import register_post_import_hook

from samebits.probe.artifacts.log import CaptureLog, LogFormat
from samebits.probe.patches import patch


def install(log: CaptureLog) -> None:
    register_post_import_hook(partial(_watch_formatters, log), "logging")


def _watch_formatters(log: CaptureLog, logging: Any) -> None:
    @patch(logging.PercentStyle, "__init__")  # The base class of the other styles.
    def initialize(original: Callable[..., None], style: Any, /, *args: Any, **kwargs: Any) -> None:
        original(style, *args, **kwargs)
        if isinstance(style._fmt, str):
            log.append(LogFormat(style._fmt.encode(errors="replace")))
