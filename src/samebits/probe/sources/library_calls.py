"""Digests the inputs and outputs of the calls that the user's lines make into installed libraries."""

import inspect
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from samebits.frameworks import FRAMEWORK_PACKAGES
from samebits.probe import arrays
from samebits.probe.plan import CallTrace
from samebits.probe.sources.call_replay import RESULT_INDEX, OutputStore, restore_output
from samebits.probe.sources.value_digests import (
    MAX_ITEM_COUNT,
    ValueDigester,
    digest_fields,
    get_package_name,
)
from samebits.recording.events import Knob, LibraryCall, Reading, ReplayError, Site, Source

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

# Other sources cover the standard library, and op recordings cover the frameworks.
_UNTRACED_PACKAGES = {*sys.stdlib_module_names, *FRAMEWORK_PACKAGES, "samebits"}
_MAX_SECONDS_PER_SITE = 1.0


class _Provenance(NamedTuple):
    """Substitutes for the content of an opaque object: the inputs of all traced calls that had it."""

    digest: int
    creation_site: Site | None
    has_hidden_inputs: bool


@dataclass
class _PendingCall:
    site: Site
    function_name: str
    arguments: list[Any] = field(default_factory=list)
    """The receiver, the positional arguments and the keyword arguments."""
    argument_digests: list[int] = field(default_factory=list)
    input_digest: int = 0
    has_hidden_inputs: bool = False
    opaque_objects: list[Any] = field(default_factory=list)
    opaque_site: Site | None = None
    open_generator_count: int = 0
    is_finished: bool = False
    is_iteration: bool = False


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.is_digesting = False
        self.calls_by_frame_id: dict[int, _PendingCall] = {}


class CallTracer:
    """Instrumented code runs `f(x)` as `finish_call(bind_call(file, line, f, x)())`.

    `bind_call` returns a `partial`, which adds no frame: libraries such as pandas read their caller's.
    """

    def __init__(self, probe: "Probe", trace: CallTrace) -> None:
        self._probe, self._trace = probe, trace
        self._store = OutputStore(trace.replay_directory or str(probe.plan.scratch))
        self._thread_state = _ThreadState()
        self._seconds: defaultdict[Site, float] = defaultdict(float)
        self._occurrences: Counter[int] = Counter()
        self._provenances: dict[tuple[int, type], _Provenance] = {}
        self._digest_aliases: dict[int, int] = {}
        """Maps the digest of a replayed value to the saved one, as unpickling can reorder a hash table."""

    def bind_call(
        self, file: str, line: int, function: Any, /, *args: Any, **kwargs: Any
    ) -> Callable[[], Any]:
        if self._probe.is_compiling() or not callable(function):
            return lambda: function(*args, **kwargs)
        frame_id, calls = id(sys._getframe(1)), self._thread_state.calls_by_frame_id
        calls.pop(frame_id, None)  # A call that raised an exception has left its entry.
        site = Site(file, line)
        if self._is_traced(site):
            with self._digesting(site):
                if function_name := self._get_library_name(function):
                    call = _PendingCall(
                        site, function_name, input_digest=digest_fields(function_name, *kwargs)
                    )
                    is_function = inspect.isroutine(function) or inspect.isclass(function)
                    receiver = getattr(function, "__self__", None) if is_function else function
                    self._add_argument(call, receiver)
                    args = tuple(self._add_argument(call, value) for value in args)
                    kwargs = {name: self._add_argument(call, value) for name, value in kwargs.items()}
                    calls[frame_id] = call
        return partial(function, *args, **kwargs)

    def finish_call(self, result: Any) -> Any:
        if self._probe.is_compiling():
            return result
        call = self._thread_state.calls_by_frame_id.pop(id(sys._getframe(1)), None)
        return self._record_call(call, result) if call else result

    def trace_iteration(self, iterable: Any, file: str, line: int) -> Any:
        """Traces each item of a library's `iterable`, since a lazy one computes only when it is iterated."""
        if self._probe.is_compiling() or arrays.is_array(iterable) or not self._is_traced(Site(file, line)):
            return iterable
        with self._digesting(site := Site(file, line)):
            if type_name := self._get_library_name(type(iterable)):
                call = _PendingCall(site, type_name)
                self._add_argument(call, iterable)
                if not (call.has_hidden_inputs or call.opaque_objects):
                    return self._iterate_items(iterable, call)
        return iterable

    def _iterate_items(self, iterable: Any, call: _PendingCall) -> Iterator[Any]:
        for index, item in enumerate(iterable):
            input_digest = digest_fields(call.input_digest, index)
            step = _PendingCall(call.site, call.function_name, input_digest=input_digest, is_iteration=True)
            yield self._record_call(step, item) if self._is_traced(call.site) else item

    def _is_traced(self, site: Site) -> bool:
        has_budget = self._seconds[site] < _MAX_SECONDS_PER_SITE or site in self._trace.fixed_sites
        return has_budget and not self._thread_state.is_digesting

    @contextmanager
    def _digesting(self, site: Site) -> Iterator[None]:
        """Charges the elapsed time to `site`. An exception leaves the call untraced."""
        start_time, self._thread_state.is_digesting = time.thread_time(), True
        try:
            yield
        except Exception:
            pass
        finally:
            self._thread_state.is_digesting = False
            self._seconds[site] += time.thread_time() - start_time

    def _is_user_defined(self, definition: Any) -> bool:
        module_name = getattr(definition, "__module__", None)
        path = getattr(sys.modules.get(str(module_name)), "__file__", None)
        return module_name == "__main__" or bool(path and self._probe.sites.user_file(path))

    def _get_library_name(self, function: Any) -> str | None:
        """Returns the qualified name of `function`, or None unless a traced library defines it."""
        definition = function
        if not getattr(function, "__module__", None):  # A method that is written in C.
            owner = getattr(function, "__self__", None)
            if owner is None and inspect.isbuiltin(function):  # A static method, which names no module.
                return function.__qualname__
            definition = owner if inspect.isclass(owner) else type(owner)
        package_name = get_package_name(definition)
        if package_name in _UNTRACED_PACKAGES or self._is_user_defined(definition):
            return None
        if definition.__module__.startswith("numpy.random"):
            return None
        return f"{package_name}.{getattr(function, '__qualname__', type(function).__qualname__)}"

    def _add_argument(self, call: _PendingCall, value: Any) -> Any:
        """Digests `value` into the inputs of `call`, and returns what to pass to the function."""
        if inspect.isgenerator(value):
            call.open_generator_count += 1
            return self._digest_yielded_items(call, value)
        call.arguments.append(value)
        call.argument_digests.append(self._add_input(call, value))
        return value

    def _digest_yielded_items(self, call: _PendingCall, generator: Generator[Any, Any, Any]) -> Iterator[Any]:
        for index, item in enumerate(generator):
            if index < MAX_ITEM_COUNT and not call.is_finished:
                self._add_input(call, item)
            yield item
        call.open_generator_count -= 1

    def _add_input(self, call: _PendingCall, value: Any) -> int:
        digester = ValueDigester(self._is_user_defined)
        digest = digester.digest(value)
        call.input_digest = digest_fields(call.input_digest, self._digest_aliases.get(digest, digest))
        call.has_hidden_inputs |= digester.is_incomplete
        for opaque_object in digester.opaque_objects:
            provenance = self._provenances.get(_get_identity(opaque_object), _Provenance(0, None, True))
            call.input_digest = digest_fields(call.input_digest, provenance.digest)
            call.has_hidden_inputs |= provenance.has_hidden_inputs
            call.opaque_site = call.opaque_site or provenance.creation_site
        call.opaque_objects += digester.opaque_objects
        return digest

    def _record_call(self, call: _PendingCall, result: Any) -> Any:
        """Records the outputs of `call`, and returns `result` or the replayed result."""
        call.is_finished = True
        call.has_hidden_inputs |= call.open_generator_count > 0
        values = [result, *call.arguments]
        with self._digesting(call.site):
            digests = self._digest_outputs(call, values)
            is_result_only = digests.keys() == {RESULT_INDEX}
            record = LibraryCall(
                call.function_name,
                self._probe.now(),
                call.input_digest,
                digest_fields(digests),
                ValueDigester(self._is_user_defined).digest_unordered(result) if is_result_only else None,
                not is_result_only,
                call.is_iteration,
                call.has_hidden_inputs,
                call.opaque_site,
            )
            if call.site in self._trace.fixed_sites:
                record.replay_error = self._fix_outputs(call, values, digests)
            self._probe.write(Reading(Knob(Source.LIBRARY_CALL, call.site), msgspec.msgpack.encode(record)))
        return values[RESULT_INDEX]

    def _digest_outputs(self, call: _PendingCall, values: list[Any]) -> dict[int, int]:
        """Returns the digests of the result and the mutated arguments, by their indices in `values`."""
        digests = {}
        for index, (value, previous_digest) in enumerate(
            zip(values, [None, *call.argument_digests], strict=True)
        ):
            if index == RESULT_INDEX and value is not None and any(value is a for a in call.arguments):
                continue  # A method that returns its receiver.
            digester = ValueDigester(self._is_user_defined)
            if (digest := digester.digest(value)) != previous_digest:
                digests[index] = digest
            for opaque_object in digester.opaque_objects:
                identity = _get_identity(opaque_object)
                previous = self._provenances.get(identity) if index != RESULT_INDEX else None
                creation_site = previous.creation_site if previous else call.site
                self._provenances[identity] = _Provenance(
                    call.input_digest, creation_site, call.has_hidden_inputs
                )
        return digests

    def _fix_outputs(
        self, call: _PendingCall, values: list[Any], digests: dict[int, int]
    ) -> ReplayError | None:
        """Saves the outputs in `values`, or overwrites them with saved ones."""
        call_key = digest_fields(self._probe.tasks.get_scope(), str(call.site), call.input_digest)
        self._occurrences[call_key] += 1
        key = digest_fields(call_key, self._occurrences[call_key])
        if not self._trace.replay_directory:
            self._store.save_outputs(key, values, digests)
            return None
        saved_outputs = self._store.load_outputs(key)
        if saved_outputs is None:
            return "other-inputs"
        is_complete = digests.keys() <= saved_outputs.keys()
        for index, (saved_digest, data) in saved_outputs.items():
            if digests.get(index) == saved_digest:
                continue
            if restore_output(values, index, data):
                self._digest_aliases[ValueDigester(self._is_user_defined).digest(values[index])] = (
                    saved_digest
                )
            else:
                is_complete = False
        return None if is_complete else "not-restorable"


def _get_identity(value: Any) -> tuple[int, type]:
    """Returns a key that keeps `value` collectable, as native objects often allow no weak reference."""
    return id(value), type(value)
