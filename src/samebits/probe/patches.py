"""The two ways in which the probe gets between a program and its libraries."""

import ctypes
import functools
import gc
import inspect
import pkgutil
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class Replacement:
    """Stands in for a module's built-in function: it pickles by name, and does not bind in a class."""

    def __init__(self, address: str, original: Any, replacement: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self._address = address
        self._call = functools.partial(replacement, original)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self._address,)


def patch(owner: Any, name: str) -> Callable[[Function], Function]:
    """Replaces `owner.name` with the decorated function, whose first argument is then the original."""

    def install(replacement: Function) -> Function:
        original = getattr(owner, name)
        if inspect.ismodule(owner) and not inspect.isfunction(original):
            setattr(owner, name, Replacement(f"{owner.__name__}:{name}", original, replacement))
            return replacement

        @functools.wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            return replacement(original, *args, **kwargs)

        # `getfullargspec`, which Keras builds its configs with, needs it.
        if inspect.isfunction(original) and inspect.isfunction(inspect.unwrap(original)):
            vars(patched)["__signature__"] = inspect.signature(original)
        setattr(owner, name, patched)
        # Pickle finds a function by the module that defined it, which may not be `owner`.
        home = sys.modules.get(getattr(original, "__module__", None) or "")
        if home and vars(home).get(name) is original:
            setattr(home, name, patched)
        return replacement

    return install


def replace_member(owner: type, name: str, value: object) -> None:
    """`setattr` for a class that is written in C, and immutable."""
    (members,) = gc.get_referents(vars(owner))
    members[name] = value
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))


_listeners: defaultdict[str, list[Callable[..., None]]] = defaultdict(list)


def on_audit(event: str, listener: Callable[..., None]) -> None:
    """Calls `listener` with the arguments of each audit event of that name. One hook serves them all."""
    if not _listeners:
        sys.addaudithook(_dispatch)
    _listeners[event].append(listener)


def _dispatch(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _listeners:
        for listener in _listeners[event]:
            listener(*arguments)


# The main script runs inside a listener, and its debugger or profiler must still work.
_dispatch.__cantrace__ = True  # type: ignore[attr-defined]
