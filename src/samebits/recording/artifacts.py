"""The digests of what a command printed and wrote. The launcher takes them when the command has ended."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from samebits.recording.events import Site
from samebits.recording.frames import LogReader, frame

ARTIFACTS_FILE = "artifacts"
VALUE_SEPARATOR = "\x1f"

FieldLabel = Literal["run-specific", "timer", "measurement", "name", "none", "other"]
"""What a field's name and values suggest that it is. `artifacts/labels.py` defines each."""


class Field(Struct, array_like=True, kw_only=True):
    """A column, key or tensor of a file, or one value position in the text lines that share a template."""

    key: str
    """Pairs it with the other run's field."""
    name: str
    label: FieldLabel
    digest: int
    count: int
    """The number of values, or of lines."""
    dtype: str = "text"
    shape: tuple[int, ...] = ()
    values: bytes | None = None
    """Its first values. Those of dtype "text" each end in `VALUE_SEPARATOR`."""
    is_complete: bool = False
    """Whether `values` holds all of them."""
    unordered_digest: int | None = None
    line_key: str | None = None
    """For text lines, the key of the field that stands for the template and counts its lines."""
    template: str = ""
    """The text of those lines, with NUL in place of each value. A stored recording omits it."""
    site: Site | None = None
    is_library: bool = False
    step: int = 0
    time: float = 0.0

    @property
    def is_line(self) -> bool:
        return self.key == self.line_key

    def get_texts(self) -> list[str]:
        """Returns the stored values of a field of dtype "text"."""
        is_text = self.dtype == "text" and self.values
        return (self.values or b"").decode(errors="replace").split(VALUE_SEPARATOR)[:-1] if is_text else []


class Artifact(Struct, array_like=True, kw_only=True):
    """A file, or what one process printed."""

    kind: Literal["file", "printed"]
    name: str
    """A file's path with its time stamps and generated names masked, or the role of the process."""
    role: str
    fields: list[Field]
    site: Site | None = None
    time: float = 0.0
    is_log: bool = False
    """Whether it consists of messages, whose order among each other is no result."""
    is_concurrent: bool = False
    """Whether scheduling decides the order of its lines."""
    is_attributed: bool = True
    """False for a file that changed during the run, but that no observed process was seen to open."""
    byte_digest: int | None = None
    error: str | None = None
    """Why a file was not read by content, and so has no fields."""


def save_artifacts(artifacts: list[Artifact], directory: Path) -> None:
    (directory / ARTIFACTS_FILE).write_bytes(b"".join(map(frame, artifacts)))


def load_artifacts(directory: Path) -> list[Artifact] | None:
    """Returns None for a recording of format 1, and for one whose command has not ended."""
    path = directory / ARTIFACTS_FILE
    return list(LogReader[Artifact](path, Artifact).read_new()) if path.is_file() else None
