"""Sees what a compiled function returns. It stands in for the models that vanish into its graph."""

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any

from samebits.frameworks.torch import internals


class _Running(threading.local):
    function: object = None
    is_active = False


_running = _Running()


def is_running() -> bool:
    """Whether this thread is inside a compiled function or module."""
    return _running.is_active


def watch(is_outermost: Callable[[], bool], returned: Callable[[str, Any], None]) -> None:
    running, calling_modules = _running, set[object]()

    def wrap(compiled: Callable[..., Any]) -> Callable[..., Any]:
        # Compiled code is cached by its source, so a second wrapper of that may never be traced.
        source = inspect.unwrap(compiled)
        key, name = (
            getattr(source, "__code__", type(source)),
            getattr(source, "__name__", "a compiled function"),
        )

        @functools.wraps(compiled)
        def call(*args: Any, **kwargs: Any) -> Any:
            if internals.is_compiling() or running.is_active:
                return compiled(*args, **kwargs)
            is_model = is_outermost()
            running.function, running.is_active = key if is_model else None, True
            try:
                result = compiled(*args, **kwargs)
            finally:
                running.function, running.is_active = None, False
            if is_model and key in calling_modules:
                returned(name, result)
            return result

        return internals.untraced(call, callees_too=False)

    internals.on_module_traced(lambda: calling_modules.add(running.function))
    internals.wrap_compiled_functions(wrap)
