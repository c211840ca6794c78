"""Joins what the hosts of a distributed job recorded, each in a folder of its own, into one recording."""

import copy
import dataclasses
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from samebits.diagnosis.apart.stored import Stored
from samebits.diagnosis.matching import State
from samebits.errors import SamebitsError
from samebits.recording.artifacts import Artifact
from samebits.recording.manifest import host_folders
from samebits.recording.reader import Process, Recording, world_size
from samebits.report.wording import ranks_named


class Hosts:
    def __init__(self, folder: Path) -> None:
        hosts = [Stored.open(own) for own in host_folders(folder) or [folder]]
        self._hosts = sorted(hosts, key=lambda host: [min(job) for job in host.recording.jobs])
        self._homes: dict[str, Stored] = {}
        processes: dict[str, Process] = {}
        for number, host in enumerate(self._hosts):
            has_ranks = bool(host.recording.jobs)
            for process in _named_by_rank(host.recording):
                may_repeat = not process.outcomes or (has_ranks and not process.joined)
                if process.role in processes and not may_repeat:
                    folders = f"{self._homes[process.role].recording.folder} and {host.recording.folder}"
                    raise SamebitsError(
                        f"{folders} are not hosts of one job: both have the process {process.role}"
                    )
                if process.role in processes:  # Each host has a launcher, which may have built a model too.
                    process.role = f"host{number}/{process.role}"
                processes[process.role], self._homes[process.role] = process, host
        self.recording = copy.copy(self._hosts[0].recording)
        self.recording.folder, self.recording.processes = folder, dict(sorted(processes.items()))
        if self.recording.artifacts is not None:
            # Hosts that share a directory all see its files.
            artifacts = {
                (
                    artifact.name,
                    artifact.byte_digest,
                    (artifact.role, artifact.time) * artifact.is_attributed,
                ): artifact
                for host in self._hosts
                for artifact in _rename_artifacts(host.recording)
            }
            self.recording.artifacts = list(artifacts.values())
        self.unobserved = [line for host in self._hosts for line in host.manifest.unobserved]

    def home(self, role: str | None = None) -> Stored:
        """The host of that process, or else of the first rank."""
        host = self._homes.get(role or "", self._hosts[0])
        if role in self._homes and (process := self.recording.processes[role]).joined:
            host = copy.copy(host)
            host.manifest = copy.deepcopy(host.manifest)
            # Ranks may have set other flags than their neighbours.
            host.manifest.environment.learn([*process.facts, *process.clues, process.joined])
        return host

    @cached_property
    def flaw(self) -> str | None:
        """Why it does not hold its whole run, after the name of the folder."""
        for host in self._hosts:
            if flaw := host.flaw:
                return f"{host.recording.folder} {flaw}"
        for job in self.recording.jobs:
            size = world_size(job)
            if missing := [rank for rank in range(size) if rank not in job]:
                return f"{self.recording.folder} lacks {ranks_named(missing)} of {size:,}"
        if not (self.recording.outcomes or self.recording.artifacts):
            return (
                f"{self.recording.folder} holds no outcome: no weights, model output, file or printed number"
            )
        return None

    @property
    def state(self) -> State:
        return "unfinished" if self.flaw else "cut" if self.recording.cuts else "exited"


def _create_role_renamer(recording: Recording) -> Callable[[str], str]:
    """A rank's role must not depend on what launched it, or on how many ranks its host has."""
    names = {
        process.role: f"main/rank{rank}" + (f".{number}" if number else "")
        for number, job in enumerate(recording.jobs)
        for rank, process in job.items()
    }

    def rename_role(role: str) -> str:
        parts = role.split("/")
        for length in range(len(parts), 0, -1):
            if name := names.get("/".join(parts[:length])):
                return "/".join(
                    [name, *(part for part in parts[length:] if not re.fullmatch(r"rank\d+", part))]
                )
        return role

    return rename_role


def _named_by_rank(recording: Recording) -> list[Process]:
    rename_role = _create_role_renamer(recording)
    return [
        dataclasses.replace(process, role=rename_role(role)) for role, process in recording.processes.items()
    ]


def _rename_artifacts(recording: Recording) -> list[Artifact]:
    rename_role = _create_role_renamer(recording)
    return [
        replace(artifact, role=rename_role(artifact.role), name=rename_role(artifact.name))
        for artifact in recording.artifacts or ()
    ]
