"""Which outcomes count, on recordings made up event by event."""

import pytest

from samebits.diagnosis.matching import compare
from samebits.recording.events import Ended, Outcome, Site, Started
from samebits.recording.reader import Recording
from samebits.recording.writer import EventWriter

KINDS = {
    "s": "step",
    "u": "update",
    "e": "output",
    "t": "output",
    "w": "saved",
    "m": "mark",
    "f": "final",
    "k": "final",
}


def recording(folder, *lanes):
    """A lane reads like "s1 e2": a step with digest 1, then an evaluation with digest 2.

    t is an output in training, w a save, f a changed final state, and k one that was kept as built.
    """
    folder.mkdir()
    for number, lane in enumerate(lanes):
        writer = EventWriter(
            str(folder), Started("main" if len(lanes) == 1 else f"main/pool{number}", "python")
        )
        step = 0
        for time, (letter, digest) in enumerate(lane.split()):
            site = Site("main.py", ord(letter))
            writer.write(
                Outcome(KINDS[letter], "name", step, step, site, 0, time, int(digest), [], [], letter in "tk")
            )
            step += letter in "su"
        writer.write(Ended(None, step, 0))
    return Recording(folder)


@pytest.mark.parametrize(
    ("a", "b", "differs"),
    [
        ("s1 s2", "s1 s2", False),
        ("s1 s2", "s1 s3", True),
        ("s1 s2", "s1", True),
        ("e1 s2", "e9 s2", False),
        ("e1 e1 s2", "s2", False),
        ("e1", "e9", True),
        ("e1 e2", "e1", True),
        ("s1 e1 s2", "s1 e9 s2", True),
        ("s1 t1 s2", "s1 t9 s2", False),
        ("s1 s2 t1", "s1 s2 t9", True),
        ("t1 u2 t3", "t9 u2 t3", False),
        ("s1 w1", "s1 w9", True),
        ("w1 s1", "s1", False),
        ("s1 w1 s2", "s1 s2 w2", False),
        ("m1", "m1 m2", True),
        ("f1 f2", "f2 f1", False),
        ("f1 f2", "f1 f9", True),
        ("f1 f1 f2", "f1 f2 f2", True),
        ("f1 k2", "f1 k9", False),
        ("f1 k2", "f1 f9", True),
    ],
)
def test_outcomes_decide_in_both_directions(tmp_path, a, b, differs):
    one, other = recording(tmp_path / "a", a), recording(tmp_path / "b", b)

    assert bool(compare(one, other, ("exited", "exited")).differences) == differs
    assert bool(compare(other, one, ("exited", "exited")).differences) == differs


def test_a_run_that_crashed_or_is_still_going_has_not_differed_by_being_shorter(tmp_path):
    whole, partial = recording(tmp_path / "a", "s1 s2 e3 f4"), recording(tmp_path / "b", "s1 f9")
    comparison = compare(whole, partial, ("exited", "unfinished"))

    assert not comparison.differences and len(comparison.matched) == 1


@pytest.mark.parametrize(("other", "differs"), [(("s3 s1", "s2"), False), (("s3 s1", "s9"), True)])
def test_a_pool_may_hand_its_tasks_to_any_worker(tmp_path, other, differs):
    a, b = recording(tmp_path / "a", "s1", "s2 s3"), recording(tmp_path / "b", *other)

    assert bool(compare(a, b, ("exited", "exited")).differences) == differs
