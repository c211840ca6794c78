"""A failure of the recorder never takes a training run down, and never ends as `same`."""

import json
import shutil
from pathlib import Path

import pytest
from conftest import LOOPBACK
from test_format import OLD

from samebits.diagnosis.diff import diff
from samebits.errors import SamebitsError


def verdict_against_itself(folder):
    try:
        return diff(folder, folder, None, None).verdict
    except SamebitsError:
        return "refused"


@pytest.mark.parametrize("call", ["first", pytest.param("last", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "training", ["torch", "ranks", "tensorflow", "keras", pytest.param("jax", marks=pytest.mark.slow)]
)
def test_an_exception_in_any_function_of_the_recorder_ends_only_the_recording(project, training, call):
    shutil.copy(Path(__file__).with_name("injecting.py"), project.folder)
    project.write("data", "notes.txt")
    plain, attempts = json.loads(project.output("python", "injecting.py", training, call, **LOOPBACK))
    attempts = [attempt for attempt in attempts if attempt["fault"]]
    header = json.loads((OLD / "a/manifest.json").read_text()) | {"event_files": {}}
    for folder in project.folder.glob("recordings/*"):
        (folder / "manifest.json").write_text(json.dumps(header))

    assert len(attempts) > 5 and verdict_against_itself(project.folder / "recordings/whole") == "same"
    assert [attempt["weights"] for attempt in attempts if attempt["weights"] != plain] == []
    assert [a["fault"] for a in attempts if verdict_against_itself(Path(a["folder"])) != "inconclusive"] == []


TRAINING = """
    import collections, json, os, random, resource, shutil, sys, tempfile, samebits
    plan = json.loads(os.environ["SAMEBITS_PLAN"])
    def fail():
        class Odd(dict):
            items = None
        samebits.mark("odd", Odd())
    weights = 0
    for step in range(4):
        if step == 2:
            {mishap}
        weights += step
        collections.namedtuple("Row", "x"), random.Random().random(), os.listdir(plan["root"])
        samebits.mark("weights", weights)
    print(weights)
    sys.exit(int(os.environ["CODE"]))
    """


@pytest.mark.parametrize(
    ("mishap", "verdict"),
    [
        ("fail()", "inconclusive"),
        ("sys.stderr.close(); fail()", "inconclusive"),
        ("sys.stderr = None; fail()", "inconclusive"),
        ("os.dup2(os.open('/dev/full', os.O_WRONLY), 2); fail()", "inconclusive"),
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))", "inconclusive"),
        ("shutil.rmtree(plan['recording'])", "refused"),
        ("shutil.rmtree(plan['recording']); os.closerange(3, 99)", "refused"),
        (
            "[open(e.path, 'ab').write(bytes(9)) for e in os.scandir(plan['recording']) if '.events' in e.name]",
            "refused",
        ),
        ("shutil.rmtree(plan['scratch'])", "inconclusive"),
        # From these it recovers.
        ("os.chdir(tempfile.mkdtemp(dir='.')); os.rmdir(os.getcwd())", "same"),
        ("os.closerange(3, 99); own = [open(f'own{n}', 'w') for n in range(9)]", "same"),
    ],
)
def test_a_mishap_changes_neither_the_result_nor_the_exit_code(project, mishap, verdict):
    project.write(TRAINING.format(mishap=mishap))
    for words, code in ((["record", "-o", "recording"], 0), (["run"], 7)):
        done = project.samebits(*words, "python", "main.py", CODE=str(code), PYTHONUNBUFFERED="")
        assert (done.returncode, done.stdout) == (code, "6\n"), done.stderr

    assert verdict_against_itself(project.folder / "recording") == verdict
    assert not any(path.read_bytes() for path in project.folder.glob("own*"))


def test_a_check_whose_recorder_fails_in_one_launch_has_no_verdict(project):
    project.write(TRAINING.format(mishap="plan['leftovers'] and fail(); open('left', 'w').close()"))
    report = project.check(CODE="0")

    assert (report["verdict"], report["exit_code"]) == ("inconclusive", 2)
    assert "The recorder failed" in report["summary"]
