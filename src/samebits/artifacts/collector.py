"""Collects the artifacts of a command's runs."""

import os
import time
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from samebits.artifacts import files
from samebits.artifacts.columns import ValueBudget
from samebits.artifacts.exclusions import Exclusions
from samebits.artifacts.lines import LineDigester
from samebits.artifacts.log_formats import create_attribute_pattern
from samebits.artifacts.masking import RunContext
from samebits.artifacts.printed import PrintedOutput
from samebits.artifacts.snapshot import DirectorySnapshot
from samebits.artifacts.written import WrittenFile, find_written_files
from samebits.diagnosis.files.shards import group_shards
from samebits.errors import SamebitsError
from samebits.probe.artifacts.log import (
    GeneratedName,
    LogFormat,
    Measurement,
    PrintedText,
    WrittenPath,
    read_capture_log,
)
from samebits.probe.roles import is_pool_worker
from samebits.recording.artifacts import Artifact, Field
from samebits.recording.environment import printable
from samebits.recording.events import Site, Started
from samebits.recording.reader import Recording

MAX_PARSED_FILES = 5000
MAX_PARSED_FILES_PER_DIRECTORY = 500
_MODIFICATION_TIME_LAG = 0.01
"""A file's time comes from a coarse clock, which is behind `time.time` by up to this many seconds."""
_LAUNCH_VALUE_BYTES = 16 << 20
_LAUNCH_FIELD_BYTES = 1 << 20


def count_measurements(scratch: Path) -> Counter[tuple[Site, int]]:
    """Returns how many readings of timers and memory counters each calling line took in a launch."""
    records = (record for path in scratch.glob("*.events") for record in read_capture_log(path))
    return Counter(
        (record.site, record.instruction_offset) for record in records if isinstance(record, Measurement)
    )


@dataclass
class RunStart:
    """The state before a run."""

    time: float
    snapshot: DirectorySnapshot


class ArtifactCollector:
    def __init__(self, project: Path, exclusions: Exclusions, full_value_bytes: int = 0) -> None:
        """`full_value_bytes` raises the budget for the values that files' fields keep."""
        self.exclusions = exclusions
        self.echoed_words: frozenset[str] = frozenset()
        """Setting values in which two sides differ. A script may print them or name files by them."""
        self._project = project.resolve()
        self._file_budget = (
            max(full_value_bytes, _LAUNCH_VALUE_BYTES),
            max(full_value_bytes, _LAUNCH_FIELD_BYTES),
        )
        self._parsed_files: dict[tuple[str, int], list[Field]] = {}
        """By file name and byte digest, so that a later run's equal file is not parsed again."""

    def begin_run(self) -> RunStart:
        return RunStart(time.time(), DirectorySnapshot(self._project))

    def collect(
        self,
        start: RunStart,
        command: Sequence[str],
        recording: Recording,
        scratch: Path,
        process_ids: Iterable[int],
        stream_paths: Sequence[Path] = (),
    ) -> list[Artifact]:
        """Call it when the command has ended, and before its files are restored."""
        log_paths = sorted(scratch.glob("*.events"))
        names, written_paths, roles = [], [], {}
        log_formats = set()
        for path in log_paths:
            for record in read_capture_log(path):
                match record:
                    case Started():
                        roles[path] = record.role
                    case GeneratedName():
                        names.append(record.text)
                    case LogFormat():
                        log_formats.add(record.text.decode())
                    case WrittenPath():
                        written_paths.append((roles[path], record))
        process_ids = [*process_ids, *(process.pid for process in recording.processes.values())]
        context = RunContext(start.time, process_ids, names, self.echoed_words, str(self._project))
        context.log_patterns = list(filter(None, map(create_attribute_pattern, sorted(log_formats))))
        main_role = next(iter(recording.processes), "main")
        has_concurrency = any(recording.clues("thread", "process")) or any(
            map(is_pool_worker, roles.values())
        )

        budget = ValueBudget(_LAUNCH_VALUE_BYTES, _LAUNCH_FIELD_BYTES)
        printed = PrintedOutput(
            lambda: LineDigester(context, budget, self.exclusions, is_log=True), self.exclusions.sites
        )
        for path, role in sorted(roles.items(), key=lambda item: item[1]):
            printed.add_process(role, (r for r in read_capture_log(path) if isinstance(r, PrintedText)))
        for stream, path in enumerate(stream_paths):
            # Native libraries log to stderr, and ranks interleave what they print within lines.
            printed.add_native_output(main_role, stream, path, is_library=bool(stream or recording.jobs))
        written_files = find_written_files(self._project, start.snapshot, written_paths, command[1:])
        artifacts = [*self._digest_files(written_files, context), *printed.get_artifacts(has_concurrency)]
        for artifact in artifacts:
            artifact.is_concurrent |= artifact.is_log and has_concurrency
            if artifact.role not in recording.processes:
                artifact.role = main_role
        return artifacts

    def _digest_files(self, written_files: list[WrittenFile], context: RunContext) -> Iterator[Artifact]:
        budget = ValueBudget(*self._file_budget)
        directory_counts: Counter[Path] = Counter()
        parsed_count = 0
        by_name = {self._get_name(file.path): file for file in written_files}
        for name, shard_names in group_shards(by_name).items():
            file, paths = by_name[shard_names[0]], [by_name[shard_name].path for shard_name in shard_names]
            if (
                any(map(self.exclusions.matches_file, (name, *shard_names)))
                or file.site in self.exclusions.sites
            ):
                continue
            artifact = Artifact(
                kind="file",
                name=context.mask_path(name),
                role=file.role or "",
                fields=[],
                site=file.site,
                is_log=file.is_log or files.has_log_name(file.path),
                is_attributed=file.role is not None,
            )
            directory_counts[file.path.parent] += 1
            parses = (
                directory_counts[file.path.parent] <= MAX_PARSED_FILES_PER_DIRECTORY
                and parsed_count < MAX_PARSED_FILES
            )
            parsed_count += parses
            try:
                artifact.time = os.path.getmtime(file.path) + _MODIFICATION_TIME_LAG
                artifact.byte_digest = files.digest_file_bytes(paths, file.append_offset)
                if parses:
                    artifact.fields = self._parse_file(paths, file.append_offset, artifact, context, budget)
                else:
                    artifact.error = "is past the limit on the files that are read by content"
            except OSError as error:
                artifact.error = f"cannot be read: {error.strerror}"
            except SamebitsError as error:
                artifact.error = printable(str(error).removeprefix(str(file.path)).strip(" ."))
            yield artifact

    def _get_name(self, path: Path) -> str:
        is_inside = path.is_relative_to(self._project)
        return printable((path.relative_to(self._project) if is_inside else path).as_posix())

    def _parse_file(
        self, paths: list[Path], start: int, artifact: Artifact, context: RunContext, budget: ValueBudget
    ) -> list[Field]:
        key = paths[0].name, artifact.byte_digest or 0
        if key not in self._parsed_files:
            with warnings.catch_warnings():  # Pillow and NumPy warn about odd files that they go on to read.
                warnings.simplefilter("ignore")
                self._parsed_files[key] = files.digest_file_fields(
                    paths, start, artifact.is_log, context, budget, self.exclusions
                )
        return [replace(field, site=artifact.site, time=artifact.time) for field in self._parsed_files[key]]
