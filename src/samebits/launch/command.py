"""Starts a command under a plan, and ends every process that came from it."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from samebits.errors import SamebitsError
from samebits.notebook.names import is_notebook
from samebits.probe.plan import REFUSED, Plan
from samebits.settings import variables_for

OWNER_VARIABLE = "SAMEBITS_OWNER"
_DYING_SECONDS = 0.01
NOT_REACHED = (
    "the command started no Python that samebits could get into. samebits gets in through PYTHONPATH, which "
    "`python -I`, `-E` and `-S` ignore, and which `env -i`, `sudo` and containers do not pass on."
)


def environment_for(plan: Plan) -> dict[str, str]:
    environment = {**os.environ, **variables_for(plan.settings, os.environ)}
    if "python" in plan.settings:
        folder = os.path.dirname(_interpreter(plan.settings["python"]))
        environment["PATH"] = os.pathsep.join([folder, environment.get("PATH", os.defpath)])
    return environment | plan.variables(environment)


def start(
    command: Sequence[str], plan: Plan, extra: dict[str, str], **options: Any
) -> "subprocess.Popen[bytes]":
    program, *arguments = command
    if is_notebook(program):
        python = "python" if "python" in plan.settings else sys.executable
        program, arguments = python, ["-m", "samebits.notebook", *command]
    if "python" in plan.settings and re.fullmatch(r"python[\d.]*(\.exe)?", os.path.basename(program)):
        program = _interpreter(plan.settings["python"])
    try:
        return subprocess.Popen([program, *arguments], env=environment_for(plan) | extra, **options)
    except OSError as error:
        hint = f" Did you mean `python {program}`?" if program.endswith(".py") else ""
        raise SamebitsError(f"cannot run {program}: {error.strerror}.{hint}") from None


def _interpreter(name: str) -> str:
    found = shutil.which(os.path.expanduser(name))
    if found is None:
        raise SamebitsError(f"python={name}: there is no such program")
    return os.path.abspath(found)  # Not resolved: a virtual environment's python is a link out of it.


def processes_of(owner: str) -> list[psutil.Process]:
    """Found by their environment, since a daemon or a rank may have left the session and lost its parent."""
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(OWNER_VARIABLE) == owner:
                found.update([process, *process.children(recursive=True)])
    return list(found)


def stop_all(owner: str) -> None:
    while processes := processes_of(owner):
        # All are frozen first, so that none lives to see another die and writes files on its way out.
        for action in (psutil.Process.suspend, psutil.Process.kill):
            for process in processes:
                with suppress(psutil.Error):
                    action(process)
        time.sleep(_DYING_SECONDS)


def stop_session(leader: "subprocess.Popen[bytes]") -> None:
    """For orphans that were started with a scrubbed environment."""
    if hasattr(os, "killpg"):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader.pid, signal.SIGKILL)
    leader.kill()
    leader.wait()


def raise_if_refused(scratch: Path) -> None:
    """Explains a Python that imported a framework and could not load the probe."""
    note = scratch / REFUSED
    if note.exists():
        refusal = json.loads(note.read_text())
        raise SamebitsError(
            f"the command uses {refusal['python']}, where samebits cannot run: {refusal['reason']}.\n"
            f"Install it there: {shlex.join([refusal['python'], '-m', 'pip', 'install', _own_origin()])}"
        )


def _own_origin() -> str:
    """What to give pip for this very samebits."""
    with suppress(metadata.PackageNotFoundError):
        if recorded := metadata.distribution("samebits").read_text("direct_url.json"):
            origin = json.loads(recorded)
            url = re.sub(r"://[^/]*:[^/]*@", "://", origin["url"])
            return f"git+{url}@{origin['vcs_info']['commit_id']}" if "vcs_info" in origin else url
    return "samebits"
