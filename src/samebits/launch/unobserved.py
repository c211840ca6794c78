"""Notices the Python processes of a command that run without the probe."""

import os
import re
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import psutil

from samebits.probe.plan import BOOT_FOLDER, PLAN_VARIABLE
from samebits.recording.environment import conceal_arguments
from samebits.recording.reader import Recording

_PYTHON = re.compile(r"(?i)python[\d.]*t?w?(\.exe)?")
_ISOLATING_OPTION = re.compile(r"-[bBdiOPqsuv]*[EIS]\w*")
# Workers and probes of compilers and of multiprocessing, and samebits itself. None runs the user's code.
_HELPER_COMMAND = re.compile(
    r"_inductor|cdll\.LoadLibrary|resource_tracker|-m samebits |[/\\]samebits(\.exe)? "
)


class UnobservedProcesses:
    """Samples the process tree, so it can miss a process that lives for less than a polling interval."""

    def __init__(self) -> None:
        self._candidates: dict[int, str] = {}
        self._parent_ids: dict[int, int] = {}

    @property
    def process_ids(self) -> list[int]:
        """Those of all processes that were seen, whether Python or not."""
        return list(self._parent_ids)

    def poll(self, root_process_id: int) -> None:
        self._parent_ids.setdefault(root_process_id, os.getpid())
        with suppress(psutil.Error):
            root = psutil.Process(root_process_id)
            for process in [root, *root.children(recursive=True)]:
                with suppress(psutil.Error, OSError):
                    self._inspect(process)

    def _inspect(self, process: psutil.Process) -> None:
        self._parent_ids.setdefault(process.pid, process.ppid())
        words = process.cmdline()
        is_python = words and _PYTHON.fullmatch(os.path.basename(words[0]))
        if not is_python or _HELPER_COMMAND.search(" ".join(words) + " "):
            return
        variables = process.environ()
        options = takewhile(lambda word: word.startswith("-") and word not in ("-c", "-m"), words[1:])
        loads_probe = (
            PLAN_VARIABLE in variables
            and BOOT_FOLDER in variables.get("PYTHONPATH", "").split(os.pathsep)
            and not any(map(_ISOLATING_OPTION.fullmatch, options))
        )
        # The environment of a process that is starting or exiting reads as empty.
        if not loads_probe and process.cmdline() == words:
            self._candidates[process.pid] = " ".join(conceal_arguments(words, hidden=lambda word: "..."))

    def get_command_lines(self, recording: Recording, scratch: Path) -> list[str]:
        """A Python without samebits that only starts an observed one, as conda's does, is not listed."""
        observed_ids = {process.pid for process in recording.processes.values()}
        command_lines = {line for pid, line in self._candidates.items() if pid not in observed_ids}
        ancestor_ids, pending = set(), list(observed_ids)
        while pending:
            if (process_id := pending.pop()) not in ancestor_ids:
                ancestor_ids.add(process_id)
                pending += filter(None, [self._parent_ids.get(process_id)])
        for marker in scratch.glob("*.without-probe"):  # `sitecustomize.py` writes these.
            if int(marker.stem) not in ancestor_ids:
                command_lines.add(marker.read_text(errors="replace"))
        return sorted(command_lines)
