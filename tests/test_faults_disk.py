"""Disks that are full or read-only. Each is a small tmpfs that only the test's own processes see."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import Project
from test_format import OLD

from samebits.diagnosis.diff import diff
from samebits.probe.journal import Journal


class Disk(Project):
    """A project on a disk of 1 MB, in the mount namespace of `holder`."""

    def __init__(self, mount, holder):
        self.mount = mount
        super().__init__(Path(f"/proc/{holder}/root{mount}"))
        self._enter = "nsenter", f"--target={holder}", "--user", "--mount", "--preserve-credentials"
        self.environment |= {"HOME": str(mount.parent), "PYTHONDONTWRITEBYTECODE": "1"}

    def start(self, *words, **variables):
        return super().start(*self._enter, "env", f"--chdir={self.mount}", *words, **variables)

    def fill(self, but):
        (self.folder / "filler").write_bytes(bytes(shutil.disk_usage(self.folder).free - but))


@pytest.fixture
def disk(tmp_path):
    (mount := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=1m none "$0" && echo mounted && cat'
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("needs Linux's namespaces")
    words = "unshare", "--map-root-user", "--mount", "sh", "-c", script, mount
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this user may not mount a tmpfs")
        yield Disk(mount, holder.pid)


MARKS = "import samebits\nfor step in range(500): samebits.mark('weights', step)\nprint('done')"


@pytest.mark.parametrize("room", [0, 12 << 10])
def test_record_and_run_go_on_when_the_recording_or_the_manifest_finds_no_room(disk, room):
    disk.write(MARKS)
    disk.fill(but=room)

    assert disk.record("recording") == disk.run() == "done\n"
    assert disk.samebits("diff", "recording", "recording").returncode in (2, 3)


def test_a_scratch_folder_that_fills_up_does_not_end_the_run(disk):
    disk.write("import os; os.system('cat /dev/zero > filler'); open('main.py').read()\n" + MARKS)
    outside = disk.mount.with_name("recording")
    for verb in (["run"], ["record", "-o", str(outside)]):
        assert disk.output("samebits", *verb, "python", "main.py", TMPDIR=str(disk.mount)) == "done\n"
        (disk.folder / "filler").unlink()

    assert diff(outside, outside, None, None).verdict == "inconclusive"  # What it printed could not be kept.


def test_a_file_whose_original_finds_no_room_is_not_touched(disk):
    disk.write("a week of training" * 40_000, "weights")
    disk.write("the user's", "notes")
    disk.write(
        """
        import contextlib, samebits
        open("notes", "w").write("the launch's")
        with contextlib.suppress(OSError):
            open("weights", "w")
        samebits.mark("value", 1)
        """
    )
    before = disk.files()
    report = disk.check()

    assert report["exit_code"] == 2 and "No space left" in report["summary"]
    assert disk.files() == before


def test_files_come_back_once_a_disk_that_the_launch_filled_has_room(disk):
    disk.write("a week of training" * 1000, "weights")
    disk.write("import os; os.remove('weights'); open('checkpoint', 'wb').write(bytes(2 << 20))")
    before = disk.files()
    disk.fill(but=200 << 10)
    report = disk.check()
    (disk.folder / "filler").unlink()
    disk.output("samebits", "run", "python", "-c", "pass")

    assert report["exit_code"] == 2 and "The originals are safe" in report["summary"]
    assert disk.files() == before


def test_an_entry_that_is_half_written_leaves_the_journal_readable(disk):
    journal, kept = Journal.create(disk.folder / "journal"), []
    disk.fill(but=4096)
    with pytest.raises(OSError, match="No space"):
        for number in range(1000):
            journal.keep(path := str(disk.mount / f"file-{number}"))
            kept.append(path)
    (disk.folder / "filler").unlink()
    journal.keep(path)

    assert list(Journal(journal.folder).entries()) == [*kept, path]


def test_a_read_only_project_is_checked_and_run_and_takes_no_output(disk):
    disk.write("import random, samebits; samebits.mark('value', random.random()); print('ran')")
    (disk.folder / "empty").mkdir()
    disk.output("mount", "-o", "remount,ro,bind", str(disk.mount))
    refused = [
        disk.samebits(*words, "python", "main.py")
        for words in (["record", "-o", "new"], ["record", "-o", "empty"], ["check", "--html", "page.html"])
    ]

    assert disk.check()["repeat_command"] and disk.run() == "ran\n"
    assert any(disk.mount.parent.glob(".cache/samebits/*/runs/*.json"))
    assert disk.run(HOME=str(disk.mount)) == "ran\n"
    for done in refused:
        assert (done.returncode, done.stdout) == (2, "") and "cannot write" in done.stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("option", ["--json", "--html"])
def test_a_report_that_finds_no_room_is_an_error_and_still_shown(project, option):
    done = project.samebits("diff", option, "/dev/full", str(OLD / "a"), str(OLD / "a"))

    assert done.returncode == 2 and "/dev/full: No space left" in done.stderr
    assert done.stdout.startswith("Same")
