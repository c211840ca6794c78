"""Gives each process a name that is the same in every run, such as `main/rank1/worker0`.

The parent names its children in the order it starts them, as they would race if they named themselves.
"""

import os
import re
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from multiprocessing.process import BaseProcess
from typing import Any

from wrapt import register_post_import_hook

from samebits.probe.patches import patch
from samebits.probe.plan import PLAN_VARIABLE

ROLE_VARIABLE = "SAMEBITS_ROLE"
# A scheduler's task may be a rank, or the launcher of a host's ranks.
_RANK_VARIABLES = {
    "RANK": "rank",
    **dict.fromkeys(("OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", "NODE_RANK"), "task"),
}
_LABELS = {"_worker_loop": "worker", "worker": "pool", "_process_worker": "pool"}


def is_loader_worker(role: str) -> bool:
    return re.search(r"/worker\d+(/|$)", role) is not None


def is_pool_worker(role: str) -> bool:
    """Whether scheduling decides which tasks the process gets."""
    return re.search(r"/pool\d+(/|$)", role) is not None


def _rank_in(variables: Mapping[str, str]) -> str | None:
    return next(
        (label + variables[name] for name, label in _RANK_VARIABLES.items() if name in variables), None
    )


def _parts(role: str) -> list[str]:
    return [part.partition(".")[0] for part in role.split("/")]


def _launched_rank(launcher: str, given: Mapping[str, str]) -> str | None:
    """A rank's role is the same on whichever host it runs, since its seeds follow from that."""
    if "RANK" not in given or all(given.get(name) == os.environ.get(name) for name in ("RANK", "LOCAL_RANK")):
        return None
    job = [part for part in _parts(launcher) if not re.fullmatch(r"(rank|task)\d+", part)]
    return "/".join([*job, f"rank{given['RANK']}"])


@contextmanager
def _variables_set(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:  # Stays in the C environment, for children that start some other way.
                del os.environ[name]
                os.putenv(name, variables[name])
            else:
                os.environ[name] = value


class Roles:
    def __init__(self, claim: Callable[[str], bool], forked: Callable[[], None]) -> None:
        self._forked = forked
        self._hidden: dict[str, str] = {}
        self.get_child_variables: Callable[[], dict[str, str]] = dict
        """Returns further environment variables for a child that is being started."""
        role = os.environ.get(ROLE_VARIABLE, "main")
        self._is_server = any("multiprocessing.forkserver" in word for word in sys.orig_argv)
        if self._is_server:
            role += "-server"  # It starts within its first child's `start`, and saw that child's name.
        if (rank := _rank_in(os.environ)) and rank not in _parts(role):
            role += f"/{rank}"
        # A shell starts several Pythons with the same name.
        self._adopt(next(name for n in count() if claim(name := f"{role}.{n}" if n else role)))
        self._watch_children()
        register_post_import_hook(self._watch_forkserver, "multiprocessing.spawn")

    def hide(self, name: str) -> None:
        """Passes a variable on to children that lack it, without letting the program see it."""
        self._hidden[name] = os.environ.pop(name)
        os.putenv(name, self._hidden[name])

    def add_rank(self, rank: int) -> bool:
        """For its children's names. False if the role already has it."""
        if is_new := f"rank{rank}" not in _parts(self.role):
            self._adopt(f"{self.role}/rank{rank}")
        return is_new

    def restart_counting(self) -> None:
        self._started: Counter[str] = Counter()

    def _adopt(self, role: str) -> None:
        self.role = role
        self._lock = threading.RLock()
        self._starting = threading.local()
        self.restart_counting()
        os.environ[ROLE_VARIABLE] = f"{role}/child"

    def _name_child(self, label: str) -> str:
        with self._lock:
            self._started[label] += 1
            return f"{self.role}/{label}{self._started[label] - 1}"

    def _variables(self, role: str, inherited: Mapping[str, str]) -> dict[str, str]:
        hidden_variables = {k: v for k, v in self._hidden.items() if k not in inherited}
        return {ROLE_VARIABLE: role} | hidden_variables | self.get_child_variables()

    @contextmanager
    def _offering(self, role: str) -> Iterator[None]:
        with self._lock, _variables_set(self._variables(role, os.environ)):
            self._starting.role = role
            try:
                yield
            finally:
                self._starting.role = None

    def _watch_children(self) -> None:
        @patch(BaseProcess, "start")
        def start(original: Callable[..., None], process: BaseProcess) -> None:
            target = getattr(process, "_target", None)
            home = getattr(target, "__module__", None) or ""
            known = home.startswith(("torch.", "multiprocessing.", "concurrent.", "joblib.", "loky."))
            label = _LABELS.get(getattr(target, "__name__", ""), "process") if known else "process"
            with self._offering(self._name_child(label)):
                original(process)

        @patch(subprocess.Popen, "__init__")
        def popen(original: Callable[..., None], process: Any, args: Any, *more: Any, **options: Any) -> None:
            # Counted by program, so that a library's call of git renames no rank.
            is_line = isinstance(args, str | bytes | os.PathLike)
            args = args if is_line else list(args)
            program = "shell" if is_line or not args else os.path.basename(os.fsdecode(args[0]))
            given = options.get("env")
            role = _launched_rank(self.role, given or {}) or self._name_child(
                re.sub(r"[^a-z]", "", program) + "-"
            )
            if given is not None and PLAN_VARIABLE in given:
                options["env"] = {**given, **self._variables(role, given)}
            with self._offering(role):
                original(process, args, *more, **options)

        def before_fork() -> None:
            self._starting.forking = getattr(self._starting, "role", None) or self._name_child("fork")

        def in_child() -> None:
            if not self._is_server:
                self._become(self._starting.forking)

        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=before_fork, after_in_child=in_child)

    def _watch_forkserver(self, spawn: Any) -> None:
        """The server cannot know whom it forks, so the name comes with the first data that a child reads."""

        @patch(spawn, "get_preparation_data")
        def send(original: Callable[[str], dict[str, Any]], name: str) -> dict[str, Any]:
            return original(name) | {ROLE_VARIABLE: getattr(self._starting, "role", None)}

        @patch(spawn, "prepare")
        def receive(original: Callable[[Any], None], data: dict[str, Any]) -> None:
            if self._is_server:
                self._is_server = False
                self._become(data.get(ROLE_VARIABLE) or self._starting.forking)
            original(data)

    def _become(self, role: str) -> None:
        self._adopt(role)
        self._forked()
