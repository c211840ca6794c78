"""Names what a model was given otherwise on two sides: its mode, its weights or its inputs."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from samebits.diagnosis.alignment import without_wrappers
from samebits.diagnosis.contrast.examination import SIDES, Examination
from samebits.diagnosis.op_values import sample_gap
from samebits.diagnosis.origin import is_traceable
from samebits.probe.oplog import GRADIENTS_CALL
from samebits.recording.digest import floats
from samebits.recording.events import Called, Outcome, Part, Site
from samebits.recording.reader import Process
from samebits.report.wording import count

_HEEDS_MODE = re.compile(r"Drop|Batch|Instance|RReLU|Stochastic|Noise|LSTM|GRU|RNN")
_CHECKPOINT = re.compile(r".*\.(pt|pth|ckpt|bin|safetensors|pkl|tar|npz)")
_ROUNDING = 1e-5
_SHOWN = 3


class Mismatch(NamedTuple):
    site: Site | None
    explanation: list[str]
    fix: str
    is_mode: bool = False


def mismatches(examination: Examination) -> list[Mismatch]:
    difference = examination.difference
    if not (difference.a and difference.b and is_traceable(difference)):
        return []
    a, b = examination.recordings
    processes = a.processes[difference.role], b.processes[difference.role_in_b]
    one, other = _call_behind(processes[0], difference.a), _call_behind(processes[1], difference.b)
    if not (one and other):
        return []
    calls = one, other
    return [*_modes(calls), *_weights(calls, processes, examination), *_inputs(calls, examination)]


def _call_behind(process: Process, outcome: Outcome) -> Called | None:
    earlier = [call for call in process.calls if call.time <= outcome.time and call.name != GRADIENTS_CALL]
    if outcome.kind == "output":
        own = [call for call in earlier if (call.name, call.site) == (outcome.name, outcome.site)]
        return own[-1] if own else None
    return earlier[0] if earlier and not outcome.step else None


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_SHOWN]) + (f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else "")


def _modes(calls: tuple[Called, Called]) -> Iterator[Mismatch]:
    modes = [[without_wrappers(name) for name in call.training] for call in calls]
    side = int(len(modes[1]) > len(modes[0]))
    extra = [name for name in modes[side] if name not in modes[1 - side]]
    if heeding := [name for name in extra if _HEEDS_MODE.search(name.rpartition(" ")[2])]:
        said = (
            f"Side {SIDES[side]} calls {calls[side].name} in training mode, which changes {_listed(heeding)}."
        )
        yield Mismatch(calls[side].site, [said], "call eval() on the model before this line", is_mode=True)


def _weights(
    calls: tuple[Called, Called], processes: tuple[Process, Process], examination: Examination
) -> Iterator[Mismatch]:
    # By value, since two scripts may name a model's parts otherwise.
    digests = set(calls[0].weights.values())
    others = [without_wrappers(name) for name, digest in calls[1].weights.items() if digest not in digests]
    if not others or examination.nature == "arithmetic":
        return
    said = [f"{calls[1].name} has other weights, in {count(len(others), 'tensor')}: {_listed(others)}."]
    read = [
        {f.digest: f for f in process.files if f.site and _CHECKPOINT.fullmatch(f.name)}
        for process in processes
    ]
    own = [
        (side, file) for side in (0, 1) for digest, file in read[side].items() if digest not in read[1 - side]
    ]
    said += [f"Side {SIDES[side]} reads {file.name} at {file.site}." for side, file in own[:_SHOWN]]
    loads = [file.site for _, file in own] or [file.site for file in read[1].values()]
    fix = (
        "load the same checkpoint on both sides, with strict=True"
        if loads
        else "give both sides the same weights"
    )
    yield Mismatch(loads[-1] if loads else calls[1].site, said, fix)


def _inputs(calls: tuple[Called, Called], examination: Examination) -> Iterator[Mismatch]:
    if how := next(filter(None, map(_how_they_differ, calls[0].inputs, calls[1].inputs)), None):
        found = examination.judgement
        sides = found.stretch.ops if found and found.nature != "arithmetic" else ()
        outside = (op.place.site for ops in reversed(sides) for op in ops if not op.place.module)
        said = [f"{calls[1].name} gets other inputs on the two sides: {how}."]
        yield Mismatch(next(outside, calls[1].site), said, "load and preprocess the data alike on both sides")


def _how_they_differ(a: Part, b: Part) -> str | None:
    if a.digest == b.digest:
        return None
    if a.shape[1:] != b.shape[1:]:
        return f"their shapes are {a.shape} and {b.shape}"
    x, y = floats(a.sample, a.dtype), floats(b.sample, b.dtype)
    if a.shape != b.shape:  # Of two batch sizes, only the first value is known to be the same item's.
        x, y = x[:1], y[:1]
    if not (x and y):
        return "they hold other values" if a.shape == b.shape else None
    gap = sample_gap(x, y)
    if gap > _ROUNDING:
        return "{} against {}".format(*(", ".join(f"{value:.4g}" for value in values) for values in (x, y)))
    return "they hold other values" if not gap and a.shape == b.shape and a.dtype == b.dtype else None
