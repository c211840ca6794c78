"""Finds the script's outermost calls: of compiled functions, of eager `grad`, and of single ops."""

import functools
import inspect
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import jax
from wrapt import register_post_import_hook

from samebits.frameworks.jax import internals, programs, saves, tensors
from samebits.frameworks.jax.discards import is_discarded
from samebits.frameworks.jax.lineage import Call, Lineage
from samebits.frameworks.jax.ops import Recorder
from samebits.probe.patches import patch

if TYPE_CHECKING:
    from samebits.probe.arrays import Named
    from samebits.probe.outcomes import Outcomes
    from samebits.probe.runtime import Probe

# These show no value that was not there before, and a script may pick at random what it prints.
_SELECTS = re.compile(
    r"_?(dynamic_slice|slice|gather|take|take_along_axis|squeeze|unstack|reshape|broadcast_in_dim|multi_slice"
    r"|a?round|convert_element_type|argmax)"
)


class _Thread(threading.local):
    depth = 0
    outermost: Call | None = None
    is_aside = False
    """Whether it runs something for the probe."""


class Calls:
    def __init__(self, probe: "Probe", outcomes: "Outcomes") -> None:
        self._probe, self._outcomes = probe, outcomes
        self._thread = _Thread()
        self._lineage = Lineage(outcomes)
        self._ops = Recorder(outcomes.window) if outcomes.window else None
        probe.after_fork.append(self._lineage.forget)

    @property
    def _is_watching(self) -> bool:
        return self._outcomes.active and not (self._probe.failed or self._thread.is_aside)

    @property
    def _is_outermost(self) -> bool:
        return not (self._thread.depth or self._outcomes.is_led)

    @contextmanager
    def _aside(self) -> Iterator[None]:
        self._thread.is_aside = True
        try:
            with self._probe.observing():
                yield
        finally:
            self._thread.is_aside = False

    @contextmanager
    def within(self, call: Call | None) -> Iterator[None]:
        thread = self._thread
        if not thread.depth:
            thread.outermost = call
        thread.depth += 1
        try:
            yield
        finally:
            thread.depth -= 1
            if not thread.depth:
                thread.outermost = None

    def execute(self, proceed: Callable[[], Any], name: str, jaxpr: Any, args: Sequence[Any]) -> Any:
        if not self._is_watching:
            return proceed()
        call, note_results, thread = None, None, self._thread
        if thread.outermost and thread.depth == 1:
            thread.outermost.updates = thread.outermost.differentiates
        with self._aside():
            if self._is_outermost:
                call = self._begin_program(name, jaxpr, args)
            if self._ops and self._ops.is_open:
                note_results = self._ops.before(name, jaxpr, args)
        with self.within(None):
            results = proceed()
        if call or note_results:
            with self._aside():
                if note_results:
                    note_results(results)
                if call:
                    call.results = tensors.with_names(programs.names_of(jaxpr)[1], results)
                    self._end(call, programs.describe(jaxpr))
        return results

    def _begin_program(self, name: str, jaxpr: Any, args: Sequence[Any]) -> Call | None:
        program, given = programs.describe(jaxpr), tensors.with_names(programs.names_of(jaxpr)[0], args)
        if program.is_library and not (program.contracts or self._lineage.is_derived(given)):
            return None
        call = self._begin(name, given)
        call.updates, call.trains = program.updates, program.trains
        if program.differentiates:
            self._differentiates(call)
        return call

    def _begin(self, name: str, given: Any) -> Call:
        sites = self._probe.sites
        self._lineage.uses(given)
        return Call(name, sites.here(), given, is_discarded=is_discarded(sites))

    def _differentiates(self, call: Call) -> None:
        if not call.differentiates:
            call.differentiates = True
            self._lineage.differentiates(call.given)

    def _end(self, call: Call, program: programs.Program) -> None:
        if call.differentiates:
            if self._probe.plan.evidence and not (self._outcomes.steps or call.is_discarded or call.trains):
                self._outcomes.called(call.name, lambda: (_data_of(call), [], []))
            self._lineage.learnt(call)
            return
        is_model = not program.is_library or program.contracts
        # Arithmetic on single numbers is how a script works out a rate from a timer.
        is_arithmetic = any(value.ndim for _, value in call.given) and not _SELECTS.fullmatch(call.name)
        self._lineage.computed(call, is_model or is_arithmetic, is_model)

    def eagerly(self, function: Callable[..., Any], differentiates: bool, args: Any, kwargs: Any) -> Any:
        """Calls a function that runs op by op, and counts as one call."""
        call = None
        if self._is_watching:
            with self._aside():
                if self._is_outermost and not internals.is_tracing():
                    call = self._begin(
                        getattr(function, "__name__", "function"), tensors.named((args, kwargs))
                    )
                if differentiates and (learner := call or self._thread.outermost):
                    self._differentiates(learner)
        if not (call or self._thread.depth):
            return function(*args, **kwargs)
        with self.within(call), self.within(None) if differentiates else nullcontext():
            result = function(*args, **kwargs)
        if call:
            with self._aside():
                call.results = tensors.named(result)
                self._end(call, programs.Program())
        return result


def _data_of(call: Call) -> "Named":
    """The arguments that have no counterpart among the results. They show the batch size."""
    returned = {value.shape for _, value in call.results}
    return [(name, value) for name, value in call.given if value.ndim and value.shape not in returned]


_calls: Calls


def _eagerly(function: Callable[..., Any], differentiates: bool, args: Any, kwargs: Any) -> Any:
    return _calls.eagerly(function, differentiates, args, kwargs)


def _as_one_call(function: Callable[..., Any], differentiates: bool = False) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        # Through a global function, so that cloudpickle does not try to take the probe along.
        return _eagerly(function, differentiates, args, kwargs)

    return call


def watch_outcomes(probe: "Probe", outcomes: "Outcomes") -> None:
    global _calls
    _calls = calls = Calls(probe, outcomes)
    internals.on_execution(calls.execute)
    internals.on_compiled_call(calls.execute)

    def without_jit(function: Any) -> Any:
        code = getattr(inspect.unwrap(function), "__code__", None)
        return function if code and programs.is_in_library(code.co_filename) else _as_one_call(function)

    internals.on_disabled_jit(without_jit)

    @patch(jax, "value_and_grad")  # Also behind `grad`.
    def value_and_grad(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return _as_one_call(original(*args, **kwargs), differentiates=True)

    def watch_linen(linen: Any) -> None:
        @patch(linen.Module, "apply")
        def apply(original: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
            bound = functools.partial(original, module)
            bound.__name__ = type(module).__name__  # type: ignore[attr-defined]
            return calls.eagerly(bound, False, args, kwargs)

        @patch(linen.Module, "init")  # It runs the model on an example whose values do not matter.
        def init(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            with calls.within(None):
                return original(*args, **kwargs)

    register_post_import_hook(watch_linen, "flax.linen")
    saves.watch(probe, outcomes)
