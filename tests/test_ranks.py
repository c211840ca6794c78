"""Following a difference back through exchanges, and noticing replicas that part, on jobs made by hand."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_format import OLD

from samebits.diagnosis.apart.hosts import Hosts
from samebits.diagnosis.ranks import trace_back
from samebits.diagnosis.replicas import drifted
from samebits.errors import SamebitsError
from samebits.recording.events import UNDECLARED, Exchange, Exchanged, Joined, Outcome, Started
from samebits.recording.reader import Process, Recording
from samebits.recording.writer import EventWriter


def collective(op, differing, ranks=range(4), senders=None, receivers=None):
    return op, differing, list(ranks), senders or ranks, receivers or ranks


def message(source, target, differs):
    return collective("send", [source] * differs, [source, target], [source], [target])


def jobs(exchanges, size):
    sides = [{r: Process(f"rank{r}", joined=Joined(r, size, "gloo", 0)) for r in range(size)} for _ in "ab"]
    for side, job in enumerate(sides):
        for rank, process in job.items():
            own = [exchange for exchange in exchanges if rank in exchange[2]]
            made = [Exchange(op, str(ranks), None, rank in by, rank in to) for op, _, ranks, by, to in own]
            process.add(Exchanged(0, made, b"".join(bytes([side and rank in e[1], 0]) for e in own)))
    return sides


ALL = [0, 1, 2, 3]
TIMING, NAME = collective("allreduce", ALL), collective("broadcast", [0], senders=[0])


@pytest.mark.parametrize(
    ("exchanges", "ranks"),
    [
        ([NAME, TIMING, collective("allreduce", [2]), TIMING, NAME], [2]),
        ([TIMING, collective("allgather", [1, 3]), collective("allreduce", ALL)], [1, 3]),
        ([TIMING, collective("broadcast", [3], senders=[3]), collective("allreduce", ALL)], [3]),
        ([collective("allreduce", []), collective("allreduce", ALL)], ALL),
        ([collective("allreduce", [])], ALL),
        (
            [collective("allreduce", [], [0, 1]), collective("allreduce", [3], [2, 3])]
            + [collective("allreduce", [rank + 2], [rank, rank + 2]) for rank in (0, 1)],
            [3],
        ),
    ],
    ids=["among harmless ones", "norm statistics", "a seed", "each its own", "the sum itself", "two groups"],
)
def test_a_difference_is_followed_back_to_its_ranks(exchanges, ranks):
    assert trace_back(*jobs(exchanges, 4), 0, set(ALL), set()).ranks == ranks


@given(st.integers(2, 9).flatmap(lambda size: st.tuples(st.just(size), st.integers(0, size - 1))))
def test_in_a_pipeline_it_is_the_stage_where_the_activations_first_differ(drawn):
    size, stage = drawn
    forward = [message(rank, rank + 1, rank >= stage) for rank in range(size - 1)]
    backward = [message(rank, rank - 1, True) for rank in range(size - 1, 0, -1)]

    assert trace_back(*jobs(forward + backward, size), 0, set(range(size)), set()).ranks == [stage]


@pytest.mark.parametrize(
    ("label", "steps", "expected"),
    [
        (7, ["aaa", "bbb"], []),
        (7, ["aaa", "cbb", "dee"], [(1, [0])]),
        (7, ["abc", "def"], [(0, [1, 2])]),
        (7, ["abc", "ddd", "efg"], []),
        (UNDECLARED, ["abc", "def"], []),
        (UNDECLARED, ["aaa", "bbc"], [(1, [2])]),
    ],
    ids=["equal", "one leaves", "never equal", "local SGD", "shards", "averaged by hand"],
)
def test_replicas(tmp_path, label, steps, expected):
    recording = Recording(tmp_path)
    for rank in range(3):
        process = recording.processes[str(rank)] = Process(str(rank), joined=Joined(rank, 3, "gloo", 0))
        for step, digests in enumerate(steps):
            replicas = ((label, ord(digests[rank])),)
            process.add(Outcome("step", "", step, step, None, 0, 0, 0, [], [], False, replicas))

    assert [(found.step, found.ranks) for found in drifted(recording, str)] == expected


@pytest.mark.parametrize("ranks", [(0, 1), (0, 0), (None, None)])
def test_hosts_may_each_have_a_launcher_with_outcomes_but_not_the_same_rank(tmp_path, ranks):
    outcome = Outcome("mark", "", 0, 0, None, 0, 0, 0, [], [], False)
    for name, rank in zip("ab", ranks, strict=True):
        (host := tmp_path / name).mkdir()
        shutil.copy(OLD / "a/manifest.json", host)
        EventWriter(host, Started("main", "")).write(outcome)
        if rank is not None:
            EventWriter(host, Started("main/process0", "")).write(Joined(rank, 2, "gloo", 0), outcome)

    if ranks == (0, 1):
        assert [*Hosts(tmp_path).recording.processes] == ["host1/main", "main", "main/rank0", "main/rank1"]
    else:
        with pytest.raises(SamebitsError, match="not hosts of one job"):
            Hosts(tmp_path)
