"""Opens one host's recording, which may come from anyone, and may not have arrived whole."""

from dataclasses import dataclass
from pathlib import Path

from samebits.diagnosis import hints
from samebits.errors import SamebitsError
from samebits.notebook.names import file_and_cell
from samebits.notebook.reading import digest_of_cell
from samebits.probe.roles import is_pool_worker
from samebits.recording.artifacts import ARTIFACTS_FILE, load_artifacts
from samebits.recording.digest import ALGORITHM, digest_file
from samebits.recording.events import Site
from samebits.recording.manifest import Manifest, load_manifest, measure_data_files
from samebits.recording.reader import Recording

_MAX_BYTES = 16 << 30


@dataclass
class Stored:
    manifest: Manifest
    recording: Recording

    @classmethod
    def open(cls, folder: Path) -> "Stored":
        manifest = load_manifest(folder)
        if manifest.digest != ALGORITHM:
            raise SamebitsError(
                f"{folder} has {manifest.digest} digests, and not {ALGORITHM}. Upgrade samebits."
            )
        for path in (*folder.glob("*.events"), *folder.glob(ARTIFACTS_FILE)):
            if path.is_symlink() or not path.is_file():
                raise SamebitsError(f"{path} is not a plain file")
        if sum(measure_data_files(folder).values()) > _MAX_BYTES:
            raise SamebitsError(
                f"{folder} is larger than the limit of {_MAX_BYTES >> 30} GB. Record fewer steps with --ops."
            )
        recording = Recording(folder)
        recording.artifacts = load_artifacts(folder)
        return cls(manifest, recording)

    @property
    def flaw(self) -> str | None:
        """Why it does not hold its whole run."""
        manifest, processes = self.manifest, self.recording.processes
        present = measure_data_files(self.recording.folder)
        if self.recording.torn or any(
            present.get(name, -1) < size for name, size in manifest.event_files.items()
        ):
            return "is truncated"
        if manifest.exit_code is None:
            return "is of a command that had not ended"
        if manifest.exit_code:
            return f"is of a command that failed with exit code {manifest.exit_code}"
        if failure := self.recording.failure:
            return f"ends where the recorder failed, with {failure}"
        if self.recording.artifacts is None and manifest.format > 1:
            return "lacks what the command printed and wrote"
        working = (p for role, p in processes.items() if p.outcomes and not is_pool_worker(role))
        if not self.recording.cuts and not all(process.ended for process in working):
            return "has a process that did not end in order"
        return None

    def source_line(self, site: Site) -> str:
        """Only from the very file that was run, and only below the current folder."""
        digest = self.manifest.environment.files.get(site.file)
        file, cell = file_and_cell(site.file)
        if not (digest and (cell or file.endswith(".py")) and "\0" not in file):
            return ""
        path = Path(file).resolve()
        if not (path.is_relative_to(Path.cwd().resolve()) and path.is_file()):
            return ""
        found = digest_of_cell(file, cell) if cell else digest_file(path)
        return hints.source_line(site) if found == digest else ""
