"""Decides which results are weights, which are outputs, and which nobody keeps.

JAX has no variables, so this follows values. A call that differentiates is a *lesson*, and it becomes a step
when the script goes on with what it returned: at once if that is new weights, and if it is gradients, when
the next lesson is given something that was made from them. The lesson of a warm-up never does.

Any other call of a model gives outputs, and so does eager arithmetic on its results. Arithmetic on anything
else, such as a draw that is only printed, is no outcome.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from samebits.probe.identity import ByIdentity
from samebits.probe.pending import PendingOutputs
from samebits.probe.sites import on_behalf
from samebits.recording.events import Site

if TYPE_CHECKING:
    from samebits.probe.arrays import Named
    from samebits.probe.outcomes import Outcomes

_MAX_WAITING_LESSONS = 8
_MAX_PENDING_OPS = 4096


@dataclass(eq=False)
class Call:
    name: str
    site: Site | None
    given: "Named"
    results: "Named" = ()
    is_discarded: bool = False
    differentiates: bool = False
    updates: bool = False
    trains: bool = False
    """It holds a whole loop of updates."""


@dataclass(eq=False)
class _Lesson:
    call: Call
    weights: "Named"
    """Or the gradients, if the call does not update."""
    is_early: bool
    heirs: dict[str, Any] = field(default_factory=dict)
    """What eager arithmetic has since made of the weights that were differentiated."""


class Lineage:
    def __init__(self, outcomes: "Outcomes") -> None:
        self._outcomes = outcomes
        self._derived: ByIdentity[int] = ByIdentity()
        """The arrays that come from a model, each with the number of the latest lesson behind it, or 0."""
        self._pending = PendingOutputs(outcomes, _MAX_PENDING_OPS)
        self._count = 0
        self._may_be_cut = False
        self.forget()
        outcomes.at_end.insert(0, self._finish)

    def forget(self) -> None:
        self._waiting: dict[int, _Lesson] = {}
        self._weights: Named = ()
        self._pending.drop()

    def _lessons_behind(self, values: "Named") -> set[int]:
        return {number for _, value in values if (number := self._derived.get(value))}

    def _derive(self, values: "Named", lesson: int) -> None:
        for _, value in values:
            # A key that a model hands on must not make an outcome of each draw from it.
            if isinstance(value, jax.Array) and value.dtype != np.uint32 and not _is_key(value):
                self._derived[value] = lesson

    def is_derived(self, values: "Named") -> bool:
        return any(value in self._derived for _, value in values)

    def uses(self, given: "Named") -> None:
        """Comes before the call, which may be given these as a donation."""
        for number in sorted(self._lessons_behind(given) & self._waiting.keys()):
            if self._waiting[number].call.updates:
                lesson = self._waiting.pop(number)
                self._step(lesson, lesson.weights)

    def differentiates(self, given: "Named") -> None:
        self._outcomes.optimizer_built()
        for number in sorted(self._lessons_behind(given) & self._waiting.keys()):
            self._step(self._waiting.pop(number), [part for part in given if self.is_derived([part])])

    def _step(self, lesson: _Lesson, weights: "Named") -> None:
        call = lesson.call
        self._pending.drop()
        self._weights, self._may_be_cut = weights, True
        on_behalf(call.site, "", lambda: self._outcomes.step("step", call.name, weights))
        self._may_be_cut = False
        self._set_aside(call.name, _without(call.results, lesson.weights), call.site)

    def learnt(self, call: Call) -> None:
        waiting = self._waiting
        for number, lesson in list(waiting.items()):
            if lesson.call.name == call.name or len(waiting) >= _MAX_WAITING_LESSONS:
                self._unused(waiting.pop(number))
        if not call.is_discarded:
            self._count += 1
            weights = _state_in(call)
            waiting[self._count] = _Lesson(call, weights, is_early=not self._outcomes.steps)
            self._derive(call.results, 0)
            self._derive(weights if call.updates else call.results, self._count)
            if call.updates:
                call.given = ()  # The old weights can go.

    def _unused(self, lesson: _Lesson) -> None:
        """No other lesson went on with it. It may be a whole training, or gradients for their own sake."""
        call = lesson.call
        if call.trains:
            self._step(lesson, lesson.weights)
        elif not (lesson.is_early and self._outcomes.steps):
            self._outcomes.record("output", call.name, call.results, call.site)

    def computed(self, call: Call, is_output: bool, is_model: bool) -> None:
        number = max(self._lessons_behind(call.given), default=0)
        # Widening a single number is how a script puts a loss into a table, perhaps beside a timer.
        tabulates = not any(value.ndim for _, value in call.given) and all(
            value.ndim for _, value in call.results
        )
        if is_model or not tabulates:
            self._derive(call.results, number)
        lesson = self._waiting.get(number)
        if lesson and len(call.results) == 1:
            self._note_heir(lesson, call)
        if call.is_discarded or not is_output:
            return
        if lesson and not is_model:  # Most likely the update itself, which the next step will show.
            self._set_aside(call.name, call.results, call.site)
            return
        self._outcomes.record("output", call.name, call.results, call.site)
        if is_model:
            self._may_be_cut = True
            self._outcomes.call_ended(training=False)
            self._may_be_cut = False

    def _note_heir(self, lesson: _Lesson, call: Call) -> None:
        [(_, result)], taken = call.results, {id(value) for _, value in call.given}
        is_mixed = any(self._lessons_behind([part]) & self._waiting.keys() for part in call.given[1:])
        for name, weight in lesson.call.given if is_mixed else ():
            if id(weight) in taken and _layout(weight) == _layout(result):
                lesson.heirs[name] = result

    def _set_aside(self, name: str, values: "Named", site: Site | None) -> None:
        self._pending.add(name, values, site, sum(value.nbytes for _, value in values))

    def _finish(self) -> None:
        """No call takes the last weights back. They are recorded uncounted, as a count could cut the run."""
        outcomes = self._outcomes
        for lesson in () if self._may_be_cut else self._waiting.values():
            call = lesson.call
            follows_steps = outcomes.steps and not lesson.is_early
            if call.trains or (follows_steps and (call.updates or lesson.heirs)):
                self._weights = list(lesson.heirs.items()) or lesson.weights
                outcomes.record("step", call.name, self._weights, call.site)
                self._set_aside(call.name, _without(call.results, self._weights), call.site)
            else:
                self._unused(lesson)
        self._pending.record()
        outcomes.final("the weights", self._weights, None)


def _is_key(value: Any) -> bool:
    return bool(jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key))


def _layout(value: Any) -> tuple[Any, Any]:
    return value.shape, value.dtype


def _state_in(call: Call) -> "Named":
    """The results that can take the place of an argument, or all, if the call made the weights itself."""
    layouts = {_layout(value) for _, value in call.given}
    state = [part for part in call.results if _layout(part[1]) in layouts]
    has_weights = any(jax.numpy.issubdtype(value.dtype, jax.numpy.inexact) for _, value in state)
    return state if has_weights and not call.trains else call.results


def _without(values: "Named", others: "Named") -> "Named":
    left_out = {id(value) for _, value in others}
    return [part for part in values if id(part[1]) not in left_out]
