"""`samebits.assert_repeats`: calls a function again, and searches for the cause as `check` does."""

import dis
import inspect
import os
import pickle
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import zip_longest
from typing import Any

from samebits.diagnosis import observations
from samebits.diagnosis.causes import cause_at, wording_at
from samebits.diagnosis.hints import source_line
from samebits.diagnosis.matching import Comparison, Difference
from samebits.diagnosis.search import smallest_sufficient
from samebits.probe.sites import Sites
from samebits.recording.digest import digest_bytes
from samebits.recording.events import Knob, Site, Source
from samebits.report.result import Cause, Result, inconclusive
from samebits.report.wording import count
from samebits.testing.calls import Call
from samebits.testing.tape import Tape
from samebits.testing.values import gaps_between

_CALLS_AGAINST_LUCK = 4
_sites_in = lru_cache(maxsize=1)(Sites)  # It looks at the file of every loaded module once.
_NOTHING_HELPS = "The calls differed with their seeds, the system's entropy and the clock held equal."
_START_AFRESH = "build that inside the function, or pass it as an argument, which is copied for each call"
_LOOK_FROM_OUTSIDE = "look for state that outlives a call, or run it under `samebits check`, which sees more"
_NOTHING = (
    "Nothing was observed: the function returned no value, trained no weights and changed no tensor that it "
    "was given. Return what it computes."
)


class Repeats:
    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], seed: int | None
    ) -> None:
        self._function, self._args, self._kwargs, self._seed = function, args, kwargs, seed
        self._sites = _sites_in(os.getcwd())
        self._calls = 0
        self._reference = self._call(Tape(self._sites))

    def check(self, runs: int) -> Result:
        if difference := self._difference(frozenset(), runs - 1):
            result = self._differing(difference)
        elif not self._reference.outcomes:
            result = inconclusive(_NOTHING)
        elif doubt := observations.why_no_proof(Comparison(matched=self._reference.outcomes)):
            result = inconclusive(doubt)
        else:
            result = Result(
                verdict="same", summary=f"Same: {count(self._calls, 'call')} matched bit for bit."
            )
        result.complete, result.launches = True, self._calls
        result.steps = sum(outcome.is_change for outcome in self._reference.outcomes)
        return result

    def _call(self, tape: Tape) -> Call:
        self._calls += 1
        return Call(tape, self._seed).make(self._function, self._args, self._kwargs)

    def _difference(self, held: frozenset[Knob], calls: int = 1) -> Difference | None:
        """A draw with few possible results can agree by luck, so free entropy takes more calls."""
        free = self._reference.tape.readings.keys() - held
        if any(knob.source in (Source.NEW_GENERATOR, Source.URANDOM) for knob in free):
            calls = max(calls, _CALLS_AGAINST_LUCK)
        return next(filter(None, (_between(self._reference, self._again(held)) for _ in range(calls))), None)

    def _again(self, held: Collection[Knob]) -> Call:
        return self._call(Tape(self._sites, self._reference.tape, held))

    def _differing(self, difference: Difference) -> Result:
        first = observations.first_difference(difference, None)
        a, b = difference.a, difference.b
        where = observations.onset(difference, first) if a and b else f"in the {first.outcome}"
        gaps = gaps_between(a.parts, b.parts, ("the first call", "a later call")) if a and b else []
        summary = f"Calls differ {where}."
        return Result(
            verdict="differs", summary=summary, first_difference=first, gaps=gaps, causes=self._causes()
        )

    def _causes(self) -> list[Cause]:
        knobs = list(self._reference.tape.readings)
        matches = cache(lambda held: not self._difference(held))
        guilty = knobs and smallest_sufficient(knobs, lambda held: matches(frozenset(held)), guesses=0)
        return [_proven(knob) for knob in guilty] if guilty else [self._unheld(knobs)]

    def _unheld(self, knobs: list[Knob]) -> Cause:
        if shared := self._reference.shared:
            seen = f"Argument {shared[0]} cannot be copied, so the calls share it."
            fix = "build it inside the function"
            return cause_at(None, "leftover-state", False, fix, [seen, _NOTHING_HELPS], source_line)
        before = dict(_outer_state(self._function))
        later = self._again(knobs)
        changed = [name for name, digest in _outer_state(self._function) if digest != before.get(name)]
        if changed:
            site, seen = self._first_use(changed), f"Each call changes {', '.join(changed)} for the next."
        elif not _between(later, self._again(knobs)):
            site, seen = (
                None,
                "Later calls match each other. The first leaves something behind, as in a cache.",
            )
        else:
            return cause_at(None, "unknown", False, _LOOK_FROM_OUTSIDE, [_NOTHING_HELPS], source_line)
        return cause_at(site, "leftover-state", False, _START_AFRESH, [seen, _NOTHING_HELPS], source_line)

    def _first_use(self, names: list[str]) -> Site | None:
        code = inspect.unwrap(self._function).__code__
        line, lines = code.co_firstlineno, dict(dis.findlinestarts(code))
        for instruction in dis.get_instructions(code):
            line = lines.get(instruction.offset) or line
            if instruction.argval in names:
                break
        file = self._sites.user_file(code.co_filename)
        return Site(file, line) if file else None


def _between(one: Call, other: Call) -> Difference | None:
    for a, b in zip_longest(one.outcomes, other.outcomes):
        if not (a and b and a.kind == b.kind):
            return (
                Difference("main", None, b) if not a or (b and b.is_change) else Difference("main", a, None)
            )
        if a.digest != b.digest:
            return Difference("main", a, b)
    return None


def _proven(knob: Knob) -> Cause:
    kind, noun, seen, fix, _ = wording_at(knob.source, knob.site)
    if kind == "unseeded-rng":
        seen, fix = f"The function draws from {noun} before it seeds it.", "seed it where the function starts"
    return cause_at(
        knob.site, kind, True, fix, [seen, f"With {noun} held equal, the calls matched."], source_line
    )


def _outer_state(function: Callable[..., Any]) -> Iterator[tuple[str, int]]:
    """A digest of each variable outside the function that it names, and of a method's object."""
    function = inspect.unwrap(function)
    if inspect.isfunction(function) or inspect.ismethod(function):
        found = inspect.getclosurevars(function)
        own = {"self": function.__self__} if inspect.ismethod(function) else {}
        for name, value in {**found.globals, **found.nonlocals, **own}.items():
            with suppress(Exception):  # Not everything can be pickled.
                yield name, digest_bytes(pickle.dumps(value))
