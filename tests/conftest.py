"""Tests run the real command line on scripts that they write into a temporary project."""

import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# A shell starts its background jobs with Ctrl-C ignored, and the tests' commands would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# What a developer's shell may have fixed, and the tests need to vary.
_UNSET = ("PYTHONHASHSEED", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "RANK", "PYTHONDONTWRITEBYTECODE")
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}


class Project:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path(__file__).with_name("toy.py"), folder)
        self.environment = {name: value for name, value in os.environ.items() if name not in _UNSET}
        self.environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    def write(self, source, name="main.py"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")
        return path

    def start(self, *words, **variables):
        return subprocess.Popen(
            words,
            cwd=self.folder,
            env=self.environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )

    def call(self, *words, **variables):
        with self.start(*words, **variables) as process:
            try:
                stdout, stderr = process.communicate(timeout=600)
            finally:
                process.kill()
        return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)

    def samebits(self, *words, **variables):
        return self.call(sys.executable, "-m", "samebits", *words, **variables)

    def output(self, *words, **variables):
        """What a command that must succeed prints."""
        done = (
            self.samebits(*words[1:], **variables)
            if words[0] == "samebits"
            else self.call(*words, **variables)
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def run(self, *options, **variables):
        return self.output("samebits", "run", *options, "python", "main.py", **variables)

    def record(self, name, *options, command=("python", "main.py"), **variables):
        return self.output("samebits", "record", "-o", name, *options, "--", *command, **variables)

    def check(self, *options, command=("python", "main.py"), **variables):
        return self.report("check", *options, "--", *command, **variables)

    def compare(self, options, *more, command=("python", "main.py"), **variables):
        return self.report("compare", *options.split(), *more, "--", *command, **variables)

    def report(self, verb, *words, **variables):
        done = self.samebits(verb, "--json", "-", *words, **variables)
        assert done.stdout, done.stderr
        print(done.stderr, done.stdout)  # Shown if the test fails.
        return json.loads(done.stdout) | {"exit_code": done.returncode}

    def marked(self):
        """The kind, file and line of each `# cause: KIND` in the project's sources."""
        return {
            (line.partition("# cause: ")[2].strip(), path.relative_to(self.folder).as_posix(), number)
            for path in self.folder.rglob("*.py")
            for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1)
            if "# cause: " in line
        }

    def line_of(self, text, name="main.py"):
        lines = (self.folder / name).read_text(encoding="utf-8").splitlines()
        return next(number for number, line in enumerate(lines, 1) if text in line)

    def files(self):
        """Everything that a user would call their files."""

        def state(path):
            if path.is_symlink():
                return os.readlink(path)
            status = path.stat()
            return (
                status.st_mode if path.is_dir() else (path.read_bytes(), status.st_mode, status.st_mtime_ns)
            )

        paths = (path.relative_to(self.folder) for path in self.folder.rglob("*"))
        return {
            path: state(self.folder / path)
            for path in paths
            if not {".samebits", "__pycache__"} & {*path.parts}
        }


def causes(report):
    return {(cause["kind"], cause["file"], cause["line"]) for cause in report["causes"]}


def running_in(folder):
    def inside(process):
        try:
            return process.cwd() == str(folder) and process.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False

    return [process for process in psutil.process_iter() if inside(process)]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")
