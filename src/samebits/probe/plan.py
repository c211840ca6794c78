"""What the launcher asks of the probe. It travels in an environment variable."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from samebits._version import __version__
from samebits.errors import SamebitsError
from samebits.frameworks import FRAMEWORKS
from samebits.recording.events import Knob, Site

PLAN_VARIABLE = "SAMEBITS_PLAN"
BOOT_FOLDER = str(Path(__file__).with_name("boot"))

# Files in the scratch folder by which the launcher and the processes signal to each other.
STOP = "stop"
STOP_INFERENCE = "stop-inference"
CUT = "cut"
REFUSED = "refused"
WINDOW_OPEN = "window-open"


class Assignment(Struct):
    """The value of every knob in a diagnostic launch."""

    held_key: str
    """A held knob gives what it gave in the reference launch."""
    free_key: str
    held: frozenset[Knob] | None
    """None in the reference launch itself."""
    reference: str | None
    """The reference launch's recording."""
    hash_seed: str | None
    """The PYTHONHASHSEED that the launcher set, unless the user had set one."""
    instrument: bool
    shifted: frozenset[Knob]
    """Clocks that show another day when they are free. They feed nothing but seeds."""


class Window(Struct):
    """The steps whose ops are recorded."""

    start: int
    stop: int | None
    inputs: bool = False
    """Whether each op's arguments are digested too."""
    whole: bool = False
    """Whether each op's values are kept, and checked against float64."""


class Limit(Struct, frozen=True):
    steps: int | None = None
    calls: int | None = None


class ArtifactCapture(Struct, kw_only=True):
    """How processes log the text that they print and the paths that they write."""

    stream_ids: list[tuple[int, int]] = []
    """The device and inode of the command's stdout and stderr."""
    stream_paths: list[str] = []
    """The paths of those two streams, if they are the launcher's own files."""
    logs_measurements: bool = False
    """Whether readings of timers and memory counters are logged, for a later launch to replay."""
    measurement_reference: str | None = None
    """The scratch directory of the launch whose readings are replayed."""


class CallTrace(Struct):
    """Requests digests of the user's calls into libraries."""

    fixed_sites: frozenset[Site] = frozenset()
    """The lines whose calls have their outputs saved or, with `replay_directory`, replayed."""
    replay_directory: str | None = None
    """The scratch directory of the launch that saved the outputs."""


class Plan(Struct, kw_only=True):
    version: str = __version__
    frameworks: tuple[str, ...] = tuple(FRAMEWORKS)
    root: str
    recording: str | None = None
    scratch: str | None = None

    seed: int | None = None
    settings: dict[str, str] = {}
    pins: frozenset[Site] = frozenset()

    outcomes: bool = False
    evidence: bool = False
    """Whether to note what explains a difference from another set-up: choices, files, the first outputs."""
    whole: int = 0
    """How many bytes of each kind of outcome are kept whole, weights and saved tensors among them."""
    undone: frozenset[tuple[str, Site | None]] = frozenset()
    """The choices, by name and line, that an experiment takes back."""
    nudge: bool = False
    """Whether the weights are moved by one ulp at the first step."""
    ops: Window | None = None
    limit: Limit | None = None
    """None if the launch is never cut short."""
    max_batches: int | None = None
    """The number of batches after which each pass over a data loader ends."""
    artifacts: ArtifactCapture | None = None
    role_limits: dict[str, Limit] = {}

    simulate: Literal["never", "without-gpu", "always"] = "never"
    """When PyTorch gets a simulated GPU."""
    transfers: Literal["off", "beats", "costs"] = "off"
    """With "beats" no op is watched, so that steps keep their natural pace."""
    products_are_calls: bool = False
    """For `transfers`, in a script whose loop calls no module."""

    knobs: Assignment | None = None
    journal: str | None = None
    """Where to keep the originals of the files that the launch changes."""
    leftovers: str | None = None
    """The journal of the launch whose files this one starts from."""
    call_trace: CallTrace | None = None

    def variables(self, inherited: Mapping[str, str]) -> dict[str, str]:
        """What makes a Python that starts with `inherited` follow this plan."""
        paths = [p for p in inherited.get("PYTHONPATH", "").split(os.pathsep) if p and p != BOOT_FOLDER]
        # The standard encoder, because it escapes the bytes of a path that are not text.
        encoded = json.dumps(msgspec.to_builtins(self))
        return {PLAN_VARIABLE: encoded, "PYTHONPATH": os.pathsep.join([BOOT_FOLDER, *paths])}


def decode_plan(encoded: str) -> Plan:
    fields = json.loads(encoded)
    if fields["version"] != __version__:
        raise SamebitsError(f"it has samebits {__version__}, and the command was {fields['version']}")
    return msgspec.convert(fields, Plan)
