"""The format of recordings: what is written is read, and what is cut or damaged gives no false verdict.

`format-1/` holds two recordings that version 0.1.0 made with `--whole --ops 0:1`, of two steps whose losses
differ by a factor. Their paths and package lists were cleared. Never record them anew.
"""

import copy
import io
import json
import math
import os
import random
import shutil
import struct
import typing
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from samebits.diagnosis.diff import diff
from samebits.errors import SamebitsError
from samebits.recording.digest import floats
from samebits.recording.events import Event, Facts, Started
from samebits.recording.frames import LogReader, frame
from samebits.recording.manifest import load_manifest
from samebits.recording.reader import stream
from samebits.recording.writer import EventWriter
from samebits.report import page, terminal, views
from samebits.report.encoding import as_json

OLD = Path(__file__).with_name("format-1")
EVENTS = "49de89cb7af55ee5.events"


@pytest.fixture
def spare(tmp_path):
    return shutil.copytree(OLD / "a", tmp_path / "spare")


def test_recordings_and_manifests_of_format_1_keep_opening(project):
    same, different = (diff(OLD / "a", OLD / name, None, None) for name in "ab")
    first = different.first_difference

    assert (same.verdict, same.complete, same.steps) == ("same", True, 2)
    assert (different.verdict, first.step, first.op, first.line) == ("differs", 0, "mul", 8)
    assert different.gaps[0].name == "final weights" and different.gaps[0].differing == 6
    assert load_manifest(OLD / "a").environment.libraries["torch"] == "2.13.0+cpu"
    project.write("print('ran')")
    assert project.run("--from", str(OLD / "a/manifest.json")) == "ran\n"


def anything(kind):
    """Any value of a type as msgspec describes it."""
    info = msgspec.inspect
    match kind:
        case info.StructType():
            return st.builds(kind.cls, **{field.name: anything(field.type) for field in kind.fields})
        case info.UnionType():
            return st.one_of(*map(anything, kind.types))
        case info.ListType() | info.VarTupleType():
            items = st.lists(anything(kind.item_type), max_size=2)
            return items if isinstance(kind, info.ListType) else items.map(tuple)
        case info.TupleType():
            return st.tuples(*map(anything, kind.item_types))
        case info.DictType():
            return st.dictionaries(anything(kind.key_type), anything(kind.value_type), max_size=2)
        case info.LiteralType():
            return st.sampled_from(kind.values)
        case info.IntType():
            return st.integers(kind.ge or 1 + (kind.gt or -1), kind.le or (kind.lt or 2**64) - 1)
        case info.EnumType():
            return st.sampled_from(kind.cls)
    return {
        info.FloatType: st.floats(allow_nan=False),
        info.StrType: st.text(max_size=5),
        info.BytesType: st.binary(max_size=5),
        info.BoolType: st.booleans(),
        info.NoneType: st.none(),
    }[type(kind)]


ANY_EVENT = st.one_of(*(anything(msgspec.inspect.type_info(kind)) for kind in typing.get_args(Event)))


@given(st.lists(ANY_EVENT, max_size=6), st.data())
def test_events_are_read_as_written_up_to_any_tear_and_then_followed(tmp_path_factory, events, data):
    folder, started = tmp_path_factory.mktemp("log"), Started("main", "python")
    EventWriter(str(folder), started).write(*events)
    (path,) = folder.iterdir()
    whole = path.read_bytes()
    tear = data.draw(st.integers(0, len(whole)))
    path.write_bytes(whole[:tear])
    reader = LogReader(path, Event)
    before = list(reader.read_new())
    ends = [len(b"".join(map(frame, [started, *events][:count]))) for count in range(len(events) + 2)]

    assert len(before) == sum(end <= tear for end in ends[1:]) and reader.torn == (tear not in ends)
    path.write_bytes(whole)
    assert before + list(reader.read_new()) == [started, *events]


def test_events_that_are_cut_at_any_byte_or_missing_are_inconclusive(spare):
    for size in reversed(range((spare / EVENTS).stat().st_size)):
        os.truncate(spare / EVENTS, size)
        result = diff(spare if size % 2 else OLD / "a", spare, None, None)
        assert result.verdict == "inconclusive" and "is truncated" in result.summary, size
    (spare / EVENTS).unlink()

    assert diff(OLD / "a", spare, None, None).verdict == "inconclusive"


def test_a_manifest_that_is_cut_at_any_byte_or_missing_is_refused(spare):
    manifest = spare / "manifest.json"
    for size in reversed(range(len(manifest.read_bytes().rstrip()))):
        os.truncate(manifest, size)
        with pytest.raises(SamebitsError, match="is not a manifest"):
            diff(spare, spare, None, None)
    manifest.unlink()

    with pytest.raises(SamebitsError, match="manifest"):
        diff(OLD / "a", spare, None, None)


def test_a_sample_that_ends_within_a_value_and_an_unknown_framework_are_passed_over():
    environment = load_manifest(OLD / "a").environment
    environment.learn([Facts({}, {"threads": "1"}, "torch"), Facts({}, {"threads": "9"}, "unheard of")])

    assert environment.flags == {"threads": "1"}
    assert floats(struct.pack("<f", 2) + b"\xff", "float32") == [2]


def holding(content):
    return lambda path: path.write_bytes(content)


def of_size(size):
    return lambda path: (path.touch(), os.truncate(path, size))


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        (EVENTS, holding(b"\xff\xff\xff\xff"), "damaged at byte 0: .* limit of 256 MB"),
        (EVENTS, holding(struct.pack("<I", 2) + b"\xc1\xc1"), r"\.events is damaged at byte 0"),
        (
            EVENTS,
            holding(struct.pack("<I", 10**7 + 4) + b"\x93\x09\xa0" + b"\x91" * 10**7 + b"\0"),
            "damaged",
        ),
        (EVENTS, of_size(17 << 30), "limit of 16 GB"),
        (EVENTS, os.mkfifo, "not a plain file"),
        (EVENTS, os.mkdir, "not a plain file"),
        (EVENTS, lambda path: path.symlink_to(OLD / "a" / EVENTS), "not a plain file"),
        ("manifest.json", of_size(11 << 20), "larger than 10 MB"),
        ("manifest.json", holding(b"[" * 10**5), "is not a manifest"),
        ("manifest.json", os.mkfifo, "not a plain file"),
    ],
)
def test_what_is_oversized_or_no_recording_is_refused_by_name(spare, name, make, message):
    (spare / name).unlink()
    make(spare / name)

    with pytest.raises(SamebitsError, match=message):
        diff(OLD / "a", spare, None, None)


ABSURD = {
    bool: [False, True],
    int: [0, 1, 2, -1, -(2**63), 2**31, 2**63 - 1, 2**64 - 1],
    float: [0.0, -1.0, 5e-324, 1.7e308, math.inf, -math.inf, math.nan],
    bytes: [b"", b"\xff", b"\xff" * 3, b"\x7f" * 8, b"\xff" * 16, bytes(4096)],
    str: [
        *("", "\0", "[/b]", "x" * 5000, "x" * 5000 + ".py", "../../outside.py", "/dev/zero", "main/pool0"),
        *("float16", "bfloat16", "float64", "complex64", "bool", "uint8", "float8_e5m2", "object"),
        *("step", "update", "output", "saved", "mark", "final", "defect", "reduced-precision", "9" * 5000),
    ],
    type(None): [0, 2**63, "steps", ["../outside.py", -1], ["aten.mul.Tensor", "../manifest.json", "os"]],
}


def slots(value):
    """Each place in nested lists and dicts, as a container and a key."""
    if isinstance(value, list | dict):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


def absurd(value, draw):
    if isinstance(value, list):
        return draw.choice([[], value[1:], value[::-1], value * 2, value[:1] * 70, None])
    if isinstance(value, dict):
        return draw.choice([{}, {draw.choice(ABSURD[str]): item for item in value.values()}])
    return copy.deepcopy(draw.choice(ABSURD[type(value)]))


def distort(folder, draw):
    """Puts absurd values into a recording, mostly of the right type, so that they get past the decoder."""
    manifest = json.loads((folder / "manifest.json").read_text())
    events = list(LogReader(folder / EVENTS, list).read_new())
    batches = [event for event in events if event[0] == 5]
    ops = [msgspec.msgpack.decode(batch[4]) for batch in batches]
    for _ in range(draw.randint(1, 3)):
        container, key = draw.choice(list(slots(draw.choice([events, events, ops, manifest]))))
        container[key] = absurd(container[key], draw)
    for batch, content in zip(batches, ops, strict=True):
        batch[4:] = [msgspec.msgpack.encode(content)]
    manifest["event_files"] = {EVENTS: (folder / EVENTS).write_bytes(b"".join(map(frame, events)))}
    (folder / "manifest.json").write_text(json.dumps(manifest, default=bytes.hex))


def flip_bytes(folder, draw):
    path = folder / draw.choice([EVENTS, EVENTS, "manifest.json"])
    content = bytearray(path.read_bytes())
    for _ in range(draw.randint(1, 3)):
        content[draw.randrange(len(content))] = draw.randrange(256)
    path.write_bytes(content)


def fuzz(seed, folder):
    """The verdict on two recordings that differ, after damage to one or both. None if they are refused."""
    draw = random.Random(seed)
    sides = [shutil.copytree(OLD / name, folder / name, dirs_exist_ok=True) for name in draw.sample("ab", 2)]
    damage = draw.choice([distort, distort, distort, flip_bytes])
    for side in sides[: draw.randint(1, 2)]:
        damage(side, random.Random(seed))  # Alike, so that absurd values meet their like.
    try:
        result = diff(*sides, draw.choice([None, 1e-3]), None)
    except SamebitsError as error:
        assert str(folder) in str(error) or "damaged" in str(error)
        return None
    json.loads(as_json(result), parse_constant=pytest.fail)
    if seed % 4 == 0:
        terminal.show(views.blocks(result), Console(file=io.StringIO()))
        page.render(views.blocks(result))
    return result.verdict


@pytest.mark.parametrize("seeds", [range(500), pytest.param(range(500, 20_000), marks=pytest.mark.slow)])
def test_a_damaged_recording_gives_a_verdict_or_a_clear_error(tmp_path, monkeypatch, seeds):
    monkeypatch.chdir(tmp_path)

    assert {fuzz(seed, tmp_path) for seed in seeds} == {"differs", "inconclusive", None}


def test_a_recording_that_is_followed_is_read_once(tmp_path):
    writer, followed = EventWriter(tmp_path, Started("main", "")), {}
    writer.write()
    assert list(stream(tmp_path, followed)) == [Started("main", "")]

    writer.write(Facts({}, {}))
    assert list(stream(tmp_path, followed)) == [Facts({}, {})]
