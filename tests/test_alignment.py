"""Properties of pairing outcomes and aligning ops, on runs that are made up."""

import random
import struct
from typing import NamedTuple

from hypothesis import given
from hypothesis import strategies as st

from samebits.diagnosis.alignment import Alignment, Lane
from samebits.diagnosis.contrast.differing import same
from samebits.diagnosis.contrast.pairing import Pairing
from samebits.diagnosis.origin import find_origin
from samebits.recording.digest import digest_bytes
from samebits.recording.events import Ended, Op, Ops, Outcome, Part, Place, Site, Started
from samebits.recording.frames import encode
from samebits.recording.reader import Recording
from samebits.recording.writer import EventWriter

EXITED = "exited", "exited"


class Layer(NamedTuple):
    op: str
    module: str | None
    line: int


LAYERS = st.builds(
    Layer, st.sampled_from(["mm", "add"]), st.sampled_from([None, "a", "a.b"]), st.integers(1, 3)
)
# Steps need not be alike, and one line may run an op several times.
PROGRAMS = st.lists(st.lists(LAYERS, min_size=1, max_size=6), min_size=1, max_size=5)


def recorded(folders, events, steps=0, cut=None):
    folder = folders.mktemp("run")
    EventWriter(str(folder), Started("main", "python")).write(*events, Ended(cut, steps, 0))
    return Recording(folder)


def training(program, fault=None, logs_at=None):
    """Each op feeds the next. From `fault`, a step and an index, all values are others.

    At the start of step `logs_at`, an op of another line computes something that feeds nothing.
    """
    number = 0
    for step, layers in enumerate(program):
        ops = []
        for index, layer in [(-1, Layer("add", None, 9))] * (step == logs_at) + [*enumerate(layers)]:
            is_changed = fault is not None and (step, index) >= fault
            value = random.Random(f"{step} {index} {is_changed}").randbytes(2) + b"\x80\x3f"
            site = Site("main.py", layer.line)
            yield Place(number, 0, layer.op, site, layer.module, False, False, "float32", (1,))
            distance = 1 + (step == logs_at and index == 0)
            ops.append(
                Op(number, digest_bytes(value), value, [distance] * (index >= 0 and distance <= number))
            )
            number += 1
        yield Ops(0, step, len(ops), encode(ops))
        part = Part("weight", "float32", (1,), ops[-1].digest, value, None, number - 1)
        yield Outcome("step", "SGD.step", step, step, None, 0, 0.0, part.digest, [1.0], [part], False)


@given(PROGRAMS)
def test_equal_runs_pair_each_op_with_itself_and_never_differ(tmp_path_factory, program):
    a, b = (recorded(tmp_path_factory, training(program)) for _ in "ab")
    alignment = Alignment(Lane(a.processes["main"]), Lane(b.processes["main"]))
    result = same(Pairing(a, b, EXITED), "runs")

    assert [(one.number, other.number) for one, other in alignment.pairs()] == [
        (number, number) for number in range(sum(map(len, program)))
    ]
    assert not any(alignment.differs(side, op) for side in (0, 1) for op in alignment.ops[side].values())
    assert not Pairing(a, b, EXITED).first and (result.verdict, result.complete) == ("same", True)


@given(PROGRAMS, st.data())
def test_a_planted_difference_is_found_at_its_step_and_op_from_either_side(tmp_path_factory, program, data):
    steps = st.integers(0, len(program) - 1)
    step, logs_at = data.draw(steps), data.draw(st.none() | steps)
    index = data.draw(st.integers(0, len(program[step]) - 1))
    clean = recorded(tmp_path_factory, training(program))
    faulty = recorded(tmp_path_factory, training(program, (step, index), logs_at))

    for a, b in ((clean, faulty), (faulty, clean)):
        first = Pairing(a, b, EXITED).first
        place = find_origin(a, b, first).place
        assert (
            first.outcome.step == step and (place.op, place.module, place.site.line) == program[step][index]
        )


@given(PROGRAMS, st.data(), st.sampled_from([None, "steps"]))
def test_a_prefix_is_never_the_same_and_complete(tmp_path_factory, program, data, cut):
    steps = data.draw(st.integers(0, len(program) - 1))
    whole = recorded(tmp_path_factory, training(program), len(program)), "exited"
    prefix = recorded(tmp_path_factory, training(program[:steps]), steps, cut), "cut" if cut else "exited"

    for (a, b), states in (zip(whole, prefix, strict=True), zip(prefix, whole, strict=True)):
        pairing = Pairing(a, b, states)
        if cut:
            assert not pairing.first and not same(pairing, "runs").complete
        else:
            assert pairing.first.outcome.step == steps


def evaluation(rows, batch_size):
    for start in range(0, len(rows), batch_size):
        batch = rows[start : start + batch_size]
        whole = struct.pack(f"<{len(batch)}f", *batch)
        part = Part("", "float32", (len(batch), 1), digest_bytes(whole), whole[:4], whole)
        yield Outcome(
            "output", "Net", 0, 0, Site("main.py", 1), 0, 0.0, part.digest, batch[:1], [part], False
        )


@given(st.integers(2, 12), st.data(), st.sampled_from(["none", "changed", "dropped"]))
def test_outputs_are_compared_row_by_row_whatever_the_batch_sizes(tmp_path_factory, count, data, fault):
    rows = [float(row) for row in range(count)]
    others, row = rows.copy(), data.draw(st.integers(0, count - 1))
    others[row : row + 1] = {"none": [rows[row]], "changed": [-1.0], "dropped": []}[fault]
    sizes = st.integers(1, count)
    a, b = (recorded(tmp_path_factory, evaluation(side, data.draw(sizes))) for side in (rows, others))

    assert bool(Pairing(a, b, EXITED).first) == bool(Pairing(b, a, EXITED).first) == (fault != "none")
