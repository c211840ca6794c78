"""The manifest: how a command was run. It is also the header of a recording."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from samebits._version import __version__
from samebits.errors import SamebitsError
from samebits.recording.artifacts import ARTIFACTS_FILE
from samebits.recording.digest import ALGORITHM
from samebits.recording.environment import Environment

FORMAT = 2
FILE_NAME = "manifest.json"
_MAX_BYTES = 10 << 20
_MEETING = re.compile(
    r" --((master|rdzv|local|main_process)[-_](addr|ip|port|endpoint|id)|(node|machine)[-_]rank)[= ]\S+"
)
"""The options by which the hosts of a job find each other. They change no result."""
Model = TypeVar("Model")


class _Versioned(Struct):
    format: int


class Manifest(Struct, kw_only=True):
    format: int = FORMAT
    samebits: str = __version__
    digest: str = ALGORITHM
    started: str
    command: list[str]
    mode: str
    seed: int
    settings: dict[str, str]
    pins: list[str]
    environment: Environment
    exit_code: int | None = None
    event_files: dict[str, int] = {}
    """The size of each when the command ended, which shows a copy that is cut short or lacks one."""
    unobserved: list[str] = []
    """The command lines of the Python processes that ran without the probe."""

    def save(self, path: Path) -> None:
        save_json(self, path)

    def sections(self) -> dict[str, dict[str, str]]:
        run = {"command": _MEETING.sub("", " ".join(self.command)), "mode": self.mode, "seed": str(self.seed)}
        run |= {"pins": ", ".join(self.pins)} if self.pins else {}
        return {"run": run, "settings": self.settings, **self.environment.sections()}


class Fact(Struct, frozen=True):
    """One fact of two environments."""

    section: str
    name: str
    a: str | None
    b: str | None

    def __str__(self) -> str:
        return (
            f"{self.name}: {'none' if self.a is None else self.a} -> {'none' if self.b is None else self.b}"
        )


def side_by_side(a: Mapping[str, Mapping[str, str]], b: Mapping[str, Mapping[str, str]]) -> list[Fact]:
    return [
        Fact(section, name, a[section].get(name), b[section].get(name))
        for section in a
        if section in b
        for name in {**a[section], **b[section]}
    ]


def save_json(content: Struct, path: Path) -> None:
    """Whole, or not at all."""
    draft = path.with_suffix(".draft")
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(content), indent=2) + b"\n")
    os.replace(draft, path)


def measure_data_files(directory: Path) -> dict[str, int]:
    """Returns the size of each file in `directory` that holds one host's events or artifacts."""
    return {
        path.name: path.stat().st_size
        for name in ("*.events", ARTIFACTS_FILE)
        for path in directory.glob(name)
    }


def host_folders(recording: Path) -> list[Path]:
    """Each host of a job has its own: the recording's folder, or one directly inside it."""
    manifests = [*recording.glob(FILE_NAME), *sorted(recording.glob(f"*/{FILE_NAME}"))]
    return [manifest.parent for manifest in manifests]


def manifest_in(path: Path) -> Path:
    """That of a recording's first host. A file stands for itself."""
    return (host_folders(path) or [path])[0] / FILE_NAME if path.is_dir() else path


def load_manifest(path: Path) -> Manifest:
    return load_versioned(manifest_in(path), Manifest, "manifest")


def load_versioned(path: Path, model: type[Model], noun: str) -> Model:
    try:
        if path.exists() and not path.is_file():  # A pipe or a device may never end.
            raise SamebitsError(f"{path} is not a {noun}: it is not a plain file")
        if path.stat().st_size > _MAX_BYTES:
            raise SamebitsError(f"{path} is not a {noun}: it is larger than {_MAX_BYTES >> 20} MB")
        fields = json.loads(path.read_bytes())  # It knows the encodings that a shell's `>` writes.
        found = msgspec.convert(fields, _Versioned).format
        if found > FORMAT:
            raise SamebitsError(
                f"{path} has format {found}, and this version reads up to {FORMAT}. Upgrade samebits."
            )
        return msgspec.convert(fields, model, str_keys=True)
    except OSError as error:
        raise SamebitsError(f"cannot read the {noun} {path}: {error.strerror}") from None
    except (msgspec.ValidationError, ValueError, RecursionError) as error:
        raise SamebitsError(f"{path} is not a {noun}: {error}") from None
