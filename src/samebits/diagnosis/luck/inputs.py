"""Decides whether the inputs of a command have changed between its runs."""

import json
import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from samebits.diagnosis.luck.inventory import LISTED, NAMED, READ, FileState, Inventory, scan_inputs
from samebits.probe.accesses import read_accesses
from samebits.probe.guard.paths import is_library_cache

_LOG_OR_DOCUMENT = re.compile(r"(.*[._-])?logs?(\.\d+|\.txt)?|.*\.(out|err|md|rst|html|pdf)|.*tfevents.*")
_REPORT_START = re.compile(rb'\s*\{\s*"verdict":')


class _Snapshot(Struct):
    accesses: dict[str, set[str]] = {}
    inventory: Inventory = {}
    changes: list[set[str]] = []
    """For each run, the paths that changed during it and that samebits did not restore."""


class InputChanged(Exception):
    """Its argument is the path of an input that changed during a run."""


class Inputs:
    def __init__(self, project: Path, command: Sequence[str]) -> None:
        self._project, self._command = project, command
        self._snapshot = _Snapshot()

    def load(self, path: Path) -> None:
        # The standard library's JSON preserves paths that are not valid UTF-8.
        self._snapshot = msgspec.convert(json.loads(path.read_bytes()), _Snapshot)

    def save(self, path: Path) -> None:
        draft = path.with_suffix(".draft")
        draft.touch(mode=0o600)  # The digest of a small file may reveal its content.
        draft.write_text(json.dumps(msgspec.to_builtins(self._snapshot)))
        draft.replace(path)

    @property
    def outputs(self) -> set[str]:
        """The paths that changed in every run, which the command is taken to write."""
        changes = self._snapshot.changes
        return set.intersection(*changes) if len(changes) > 1 else set()

    @property
    def unexplained_changes(self) -> list[str]:
        """The paths that changed during some runs only, and that the command may read."""
        return sorted(set().union(*self._snapshot.changes) - self.outputs)

    def take_snapshot(self) -> None:
        self._snapshot.inventory = self._scan(self._snapshot.inventory)

    def find_changes(self) -> list[str]:
        """The paths whose change since the last run prevents resuming."""
        old = self._snapshot.inventory
        new = self._scan(old)
        changes = self._compare(old, new, compares_ctime=True)
        self._snapshot.inventory = new
        return sorted(changes, key=lambda path: (-changes[path], path)) or self.unexplained_changes

    def refresh_outputs(self) -> None:
        """Call after another side has run, which may write the same files."""
        inventory = self._snapshot.inventory
        current = self._scan(inventory)
        inventory |= {path: current[path] for path in self.outputs if path in current}

    def add_run(self, scratch: Path, written_paths: Collection[str], start_ns: int) -> None:
        """Call once the launch is undone. Raises `InputChanged` if a file that it used was changed."""
        snapshot = self._snapshot
        mtimes_at_read = self._merge_accesses(scratch, written_paths)
        new = self._scan(snapshot.inventory)
        # A path that is tracked from this run on existed before it, unless its ctime says otherwise.
        old = {
            path: state
            for path, state in new.items()
            if state.usage
            and path not in snapshot.inventory
            and (state.ctime_ns < start_ns or self._is_restored_or_cached(path, written_paths))
        } | snapshot.inventory
        changes = self._compare(old, new, compares_ctime=False)  # Restoring a file changes its ctime.
        # What changed during the first run, the command itself may write, under another name each time.
        first_changes = snapshot.changes[0] if snapshot.changes else changes.keys()
        for path, usage in sorted(
            changes.items(), key=lambda change: -change[1]
        ):  # Files that were read first.
            if path in old and path in new:
                is_input = bool(usage & READ) and path not in first_changes
            else:
                is_input = bool(usage & (READ | LISTED)) and not first_changes
            is_edited = path in new and 0 < mtimes_at_read.get(path, 0) < start_ns < new[path].mtime_ns
            is_script = path in old and usage & NAMED and path.endswith(".sh")
            if (is_input or is_edited or is_script) and not is_library_cache(path, str(self._project)):
                raise InputChanged(path)
        snapshot.inventory = new
        snapshot.changes.append({*changes})

    def _merge_accesses(self, scratch: Path, written_paths: Collection[str]) -> dict[str, int]:
        """Returns the mtime of each file when Python first opened it for reading."""
        accesses = self._snapshot.accesses
        mtimes: dict[str, int] = {}
        for access in read_accesses(scratch):
            accesses.setdefault(access.kind, set()).add(path := os.fsdecode(access.path))
            if access.kind == "read":
                mtimes.setdefault(path, access.mtime_ns)
        # A script may load what exists where it writes, such as a checkpoint.
        outputs = (path for path in written_paths if Path(path).is_relative_to(self._project))
        accesses.setdefault("stat", set()).update(outputs)
        return mtimes

    def _is_restored_or_cached(self, path: str, written_paths: Collection[str]) -> bool:
        return os.path.realpath(path) in written_paths or is_library_cache(path, str(self._project))

    def _scan(self, previous: Inventory) -> Inventory:
        return scan_inputs(self._project, self._command, self._snapshot.accesses, previous)

    def _compare(self, old: Inventory, new: Inventory, compares_ctime: bool) -> dict[str, int]:
        """The usage of each path whose change may affect the command."""
        changes = {}
        for path in old.keys() | new.keys():
            before, after = old.get(path), new.get(path)
            if before and after and _has_same_content(before, after, compares_ctime):
                continue
            usage = (before.usage if before else 0) | (after.usage if after else 0)
            is_observed = usage & READ or (usage & LISTED and not (before and after))
            if is_observed or self._may_be_input(path, usage, old):
                changes[path] = usage
        return changes

    def _may_be_input(self, path: str, usage: int, old: Inventory) -> bool:
        """Whether native code or a shell may read `path`, of which Python saw no access."""
        directory, name = os.path.split(path)
        if _is_own_output(path):
            return False
        if usage & NAMED:
            return True
        if _LOG_OR_DOCUMENT.fullmatch(name):
            return False
        # A new entry counts where it joins existing ones, other than at the top of the project.
        return path in old or (directory in old and directory != str(self._project))


def _has_same_content(old: FileState, new: FileState, compares_ctime: bool) -> bool:
    if old.digest is not None and new.digest is not None:
        return old.digest == new.digest
    same_ctime = old.ctime_ns == new.ctime_ns or not compares_ctime
    return (old.size, old.mtime_ns) == (new.size, new.mtime_ns) and same_ctime


def _is_own_output(path: str) -> bool:
    """Whether `path` is a JSON report of samebits, or the target of this process's stdout or stderr."""
    with suppress(OSError), open(path, "rb") as file:
        is_stream = any(os.path.sameopenfile(file.fileno(), descriptor) for descriptor in (1, 2))
        return is_stream or bool(_REPORT_START.match(file.read(64)))
    return False
