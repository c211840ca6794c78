"""Tells `assert_repeats` of the weights that `fit` leaves, and leaves nothing behind."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

from keras.callbacks import CallbackList


def watched(record: Callable[..., None]) -> AbstractContextManager[object]:
    original = CallbackList.on_train_end

    def on_train_end(callbacks: Any, *args: Any, **kwargs: Any) -> None:
        original(callbacks, *args, **kwargs)
        record("final", type(callbacks.model).__name__, callbacks.model)

    return mock.patch.object(CallbackList, "on_train_end", on_train_end)
