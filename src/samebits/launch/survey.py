"""Asks a fresh Python for its environment, so that samebits itself imports no framework."""

import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from samebits.errors import SamebitsError
from samebits.frameworks import FRAMEWORKS
from samebits.launch import command as commands
from samebits.probe.plan import Plan
from samebits.recording.environment import BROKEN, Environment, describe_host
from samebits.recording.events import Loaded
from samebits.recording.reader import stream

_IMPORT_ALL = """
import importlib.util, sys
sys.path[:] = filter(None, sys.path)  # A folder named like a framework is not that framework.
for name in sys.argv[1:]:
    if importlib.util.find_spec(name):
        try:
            __import__(name)
        except Exception as error:
            print(f"\\ncannot import {name}: {type(error).__name__}")
"""


def survey(settings: dict[str, str]) -> Environment:
    with tempfile.TemporaryDirectory(prefix="samebits-") as folder:
        plan = Plan(root=os.getcwd(), recording=folder, scratch=folder, settings=settings)
        command = ["python" if "python" in settings else sys.executable, "-c", _IMPORT_ALL, *FRAMEWORKS]
        with commands.start(command, plan, {}, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            environment = describe_host(Path.cwd(), commands.environment_for(plan))
            printed, complaints = (
                stream.decode(errors="replace").strip() for stream in process.communicate()
            )
        commands.raise_if_refused(Path(folder))
        if process.returncode:
            complaint = complaints.rpartition("\n")[2]
            raise SamebitsError(
                f"importing the framework fails: {complaint or f'exit code {process.returncode}'}"
            )
        environment.learn(stream(Path(folder)))
    broken = re.findall(r"^cannot import (\w+): (\w+)", printed, re.MULTILINE)
    if not environment.libraries and "python" not in settings:
        environment.learn([Loaded("", platform.python_version(), sys.path)])
    environment.libraries |= {name: f"{BROKEN} ({error})" for name, error in broken}
    return environment
