"""What a run's numbers may depend on, in a form that is safe to send to others."""

import hashlib
import os
import re
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path

from msgspec import Struct

from samebits.frameworks import FRAMEWORKS
from samebits.recording.digest import conceal
from samebits.recording.events import Clue, Event, Facts, Joined, Loaded, Read
from samebits.recording.hardware import describe_hardware
from samebits.settings import ALLOWED_VARIABLES

BROKEN = "cannot be imported"
_NUMERICAL_PACKAGES = re.compile(
    r"(py)?torch.*|tensorflow.*|tf[-_].*|keras.*|jax.*|flax|optax|nvidia-.*|cuda-.*|triton|mkl.*|numpy|scipy|numba"
    r"|pandas|scikit-.*|pillow.*|opencv.*|albumentations|kornia|librosa|soundfile|av|transformers|tokenizers|timm"
    r"|diffusers|datasets|accelerate|lightning|peft|xformers|flash[-_]attn|deepspeed|bitsandbytes|gymnasium"
)


def is_numerical_package(name: str) -> bool:
    """Whether its version is known to change numbers or data."""
    return bool(_NUMERICAL_PACKAGES.fullmatch(name))


class GitState(Struct):
    commit: str
    changes: str | None
    """A digest of the uncommitted changes to tracked files."""


class Environment(Struct, kw_only=True):
    hardware: dict[str, str]
    libraries: dict[str, str] = {}
    """Python, the frameworks, and what they were built with and have loaded."""
    flags: dict[str, str] = {}
    variables: dict[str, str]
    packages: dict[str, str] = {}
    files: dict[str, str] = {}
    """Digests of the code that was run and the files that were read."""
    git: GitState | None

    @property
    def used_gpu(self) -> bool:
        return self.flags.get("GPU in use") == "yes"

    def learn(self, events: Iterable[Event]) -> None:
        """Adds what only the command's own Python can tell."""
        flags: dict[str, dict[str, str]] = {}
        working = []
        job: dict[str, str] = {}
        for event in events:
            match event:
                case Facts() if event.framework in FRAMEWORKS:  # A later version may know more of them.
                    self.libraries |= event.libraries
                    flags[event.framework] = event.flags
                case Clue(kind="computes"):
                    working.append(event.detail)
                case Joined():
                    job = {"world size": str(event.world_size), "collectives": event.backend}
                case Read():
                    self.files.setdefault(event.name, event.digest)
                case Loaded() if not self.packages:
                    self.libraries = {"Python": event.python_version} | self.libraries
                    self.packages = installed_packages(event.search_path)
        self.flags = _merged(flags, working) | job

    def sections(self) -> dict[str, dict[str, str]]:
        git = self.git
        return {
            "hardware": self.hardware,
            "libraries": self.libraries,
            "flags": self.flags,
            "variables": self.variables,
            "packages": self.packages,
            "files": self.files,
            "git": {"commit": git.commit[:12], "uncommitted changes": git.changes or "none"} if git else {},
        }


def _merged(flags: dict[str, dict[str, str]], working: list[str]) -> dict[str, str]:
    """A framework that is only imported has no say. Among the others, a flag that differs names its own."""
    idle = [name for name in flags if working and name not in working and FRAMEWORKS[name].computes]
    merged: dict[str, str] = {}
    for framework in sorted(flags.keys() - idle, key=list(FRAMEWORKS).index):
        for name, value in flags[framework].items():
            merged[name if merged.get(name, value) == value else f"{name} in {framework}"] = value
    return merged


def installed_packages(search_path: list[str]) -> dict[str, str]:
    # Of two installed versions, the one earlier on the path is imported.
    found = reversed(list(metadata.distributions(path=search_path)))
    versions = {(m["Name"] or "").lower(): m["Version"] or "" for m in (d.metadata for d in found) if m}
    return {name: version for name, version in sorted(versions.items()) if name}


def allowed_variables(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: variables[name] for name in sorted(ALLOWED_VARIABLES.keys() & variables.keys())}


def describe_host(folder: Path, variables: Mapping[str, str]) -> Environment:
    return Environment(
        hardware=describe_hardware(),
        variables=allowed_variables(variables),
        git=_git_state(folder),
    )


def conceal_arguments(command: Sequence[str], hidden: Callable[[str], str] = conceal) -> list[str]:
    """The command with a digest in place of each word that could be a secret."""
    words = [printable(Path(command[0]).name)]
    for word in command[1:]:
        option, equals, value = word.partition("=")
        runs_module = words[1:] == ["-m"]
        if runs_module or (word.endswith((".py", ".sh", ".ipynb")) and os.path.isfile(word)):
            words.append(printable(word))
        elif re.fullmatch(r"-[A-Za-z]|--[a-z][a-z_.-]*[0-9]{0,2}", option):
            words.append(option + equals + (hidden(value) if equals else ""))
        else:
            words.append(hidden(word))
    return words


def printable(path: str) -> str:
    """A file name may hold bytes that are not text."""
    return path.encode(errors="backslashreplace").decode()


def _git_state(folder: Path) -> GitState | None:
    def git(*arguments: str) -> bytes:
        command = ["git", "--no-optional-locks", *arguments]
        return subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=30).stdout

    try:
        commit = git("rev-parse", "HEAD").decode().strip()
        changes = git("diff", "--no-ext-diff", "--no-textconv", "HEAD")
    except (OSError, subprocess.SubprocessError):
        return None
    return GitState(commit, hashlib.sha256(changes).hexdigest()[:12] if changes else None)
