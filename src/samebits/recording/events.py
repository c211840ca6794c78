"""Everything that a process can write to its event file.

Events are stored as arrays, so a new field goes last and has a default.
"""

from enum import Enum
from typing import Annotated, Literal

from msgspec import Meta, Struct


class Site(Struct, frozen=True, order=True, array_like=True):
    """A line of the user's code. The path is relative to where the command ran, if it lies below."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Source(str, Enum):
    """Where variation can come from."""

    PYTHON_RANDOM = "random"
    NUMPY_RANDOM = "numpy.random"
    TORCH_RANDOM = "torch"
    TENSORFLOW_RANDOM = "tf.random"
    TENSORFLOW_GENERATOR = "tf.random.Generator"
    XLA_RANDOM = "XLA"
    NEW_GENERATOR = "generator"
    URANDOM = "urandom"
    IDENTITY = "identity"
    CLOCK = "clock"
    STRING_SET = "string-set"
    OBJECT_SET = "object-set"
    HASH = "hash"
    HASH_SEED = "hash-seed"
    LISTING = "listing"
    MEMORY = "memory"
    FILES = "files"
    ARRIVAL = "arrival"
    MEASUREMENTS = "measurements"
    LIBRARY_CALL = "library-call"
    NUMBA_RANDOM = "numba"
    OPENCV_RANDOM = "cv2"
    DATASET_WORKERS = "dataset-workers"


class Knob(Struct, frozen=True, array_like=True):
    """One source of variation at one line, or in the whole process."""

    source: Source
    site: Site | None = None


class Part(Struct, array_like=True):
    """One tensor or value of an outcome."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    digest: int
    sample: bytes
    whole: bytes | None = None
    producer: int | None = None
    """The number of the op that last wrote it, if ops were being recorded."""


class _Event(Struct, array_like=True, gc=False):
    pass


class Started(_Event, tag=0):
    role: str
    python: str
    pid: int = 0


class Loaded(_Event, tag=1):
    """A framework was imported."""

    framework: str
    python_version: str
    search_path: list[str]


UNDECLARED = 0
"""The label of weights that may or may not be replicas."""
OutcomeKind = Literal["step", "update", "output", "saved", "mark", "final", "file", "printed"]


class Outcome(_Event, tag=2):
    """Something that the user keeps. `step` counts the weight changes that came before it."""

    kind: OutcomeKind
    name: str
    step: int
    position: int
    """Where it lies for `--ops`: the step or, in a script that does not train, the model call."""
    site: Site | None
    thread: int
    time: float
    digest: int
    sample: list[float]
    parts: list[Part]
    provisional: bool
    """An output in training mode, or the final state of weights that did not change."""
    replicas: tuple[tuple[int, int], ...] = ()
    """For each set of weights that other ranks hold too: its label on those ranks, and its digest."""

    @property
    def is_change(self) -> bool:
        return self.kind in ("step", "update")


class Ended(_Event, tag=3):
    cut: Literal["steps", "calls"] | None
    """The counter at whose boundary the process was stopped; None if it ended by itself."""
    steps: int
    calls: int


class Place(_Event, tag=4):
    """What the ops that refer to it have in common. Number 0 starts the thread's places afresh."""

    number: int
    thread: int
    op: str
    site: Site | None
    module: str | None
    backward: bool
    random: bool
    dtype: str
    shape: tuple[int, ...]


Grade = Literal["rounding", "reduced-precision", "defect"]


class Values(Struct, array_like=True):
    """A tensor's elements: all of them, or those that `digest.excerpt` picks."""

    dtype: str
    shape: tuple[int, ...]
    data: bytes


class Defect(Struct, array_like=True):
    """What a script needs to show a wrong kernel."""

    operator: str
    file: str | None
    """The arguments, in the recording's folder. None if they were too large."""
    module: str | None
    """What registered the kernel, if the framework did not."""


class Audit(Struct, array_like=True):
    """How an op's result compares with the same op in float64 on the same inputs."""

    grade: Grade
    dtype: str
    """The narrowest that it read or wrote."""
    error: float
    """The norm of the error over that of the float64 result."""
    excess: float
    """The error over the size of the result plus its sensitivity. Cancellation does not inflate this one."""
    bound: float
    """The largest `excess` that rounding in `dtype` accounts for."""
    gain: float
    """By how much the op magnifies a small relative change of its inputs."""
    defect: Defect | None = None


class Detail(Struct, array_like=True):
    """What `--whole` adds to an op."""

    outputs: list[Values]
    scalars: int
    """A digest of the arguments that are not tensors."""
    foreign: list[int | None]
    """For each tensor argument its digest, or None if a recorded op wrote it."""
    audit: Audit | None
    views: int = 0
    """A digest of the tensor arguments' offsets and strides, since taking a view is no recorded op."""


class Op(Struct, array_like=True, omit_defaults=True, gc=False):
    place: int
    digest: int
    sample: bytes
    feeds: list[int]
    """How many ops ago each input was written."""
    inputs: int | None = None
    """A digest of all arguments, where the window asks for it."""
    detail: Detail | None = None


class Ops(_Event, tag=5):
    """Consecutive ops of one thread. They stay encoded until they are needed, which most never are."""

    thread: int
    position: int
    count: int
    encoded: bytes


class Used(_Event, tag=6):
    """The first use of a knob in this process."""

    knob: Knob
    time: float
    via: str | None
    """The library that used it on behalf of the line; None if the line did so itself.

    Or "import" during a library's import, "seeded" if the value was evidently discarded, and "writer" for
    the writing end of an arrival.
    """


class Reading(_Event, tag=7):
    """A value that a knob gave, kept so that another launch can be given the same."""

    knob: Knob
    value: bytes


ReplayError = Literal["other-inputs", "not-restorable"]
"""Why a call kept its own outputs: no saved call had its inputs, or an output cannot be overwritten."""


class LibraryCall(Struct, array_like=True):
    """One call of the user's into a library. It is stored as the value of a `Reading`."""

    function_name: str
    time: float
    input_digest: int
    """Covers the function's name, the receiver and the arguments."""
    output_digest: int
    """Covers the result and the arguments that the call mutated."""
    unordered_digest: int | None
    """A digest of the result that ignores the order of its rows or items."""
    mutates_arguments: bool
    is_iteration: bool
    """Whether the result is one item of an iteration over an object of the type `function_name`."""
    has_hidden_inputs: bool
    """Whether an argument holds user code, or state that neither a digest nor earlier calls describe."""
    opaque_site: Site | None
    """The line that created an argument whose content cannot be read."""
    replay_error: ReplayError | None = None


ClueKind = Literal[
    "seeded",
    "hash-seed-set",
    "shared-generator",
    "shared-weights",
    "never-written",
    "leftover-read",
    "leftover-seen",
    "leftover-folder",
    "set-passed",
    "benchmark",
    "epoch",
    "second-epoch",
    "thread",
    "process",
    "unordered",
    "pinned",
    "computes",
    "map-draws",
    "map-order",
    "map-python",
    "racing-kernel",
    "simulated",
    "optimizer",
    "replica-sign",
]


class Clue(_Event, tag=8):
    """An observation that helps to pick suspects or to word a report."""

    kind: ClueKind
    site: Site | None
    detail: str
    time: float


class Notice(_Event, tag=9):
    """Something that the user was told."""

    text: str


class Failed(_Event, tag=10):
    """The recorder gave up, and the program went on without it."""

    error: str


class Choice(_Event, tag=11):
    """Something that the script or a library decided, and that changes numbers."""

    name: str
    subject: str
    """Choices are comparable if they have the same name and subject."""
    value: str
    site: Site | None


class Called(_Event, tag=12):
    """What a model was given, in its first call from a line."""

    name: str
    site: Site | None
    time: float
    inputs: list[Part]
    weights: dict[str, int]
    training: list[str]
    """The innermost modules that were in training mode."""


class Read(_Event, tag=13):
    """A file that the process ran or read."""

    name: str
    digest: str
    site: Site | None
    """None for code."""


class Facts(_Event, tag=14):
    """What determines a framework's numbers: once as it was imported, and once as the script left it."""

    libraries: dict[str, str]
    flags: dict[str, str]
    framework: str = "torch"


class Spot(Struct, frozen=True, array_like=True):
    """An expression in the user's code."""

    site: Site
    end: tuple[int, int] | None
    """The line and column at which it ends. Python 3.10 does not tell."""


Stack = tuple[Spot, ...]
"""The user's frames, the innermost first."""
CostKind = Literal["upload", "download", "wait", "loader", "graph"]
Birth = Literal["factory", "random", "python", "stored", "loader", "download"]
"""How a host tensor came to be. Of those that an op combines, the later one in this list holds."""


class Act(Struct, frozen=True, array_like=True):
    """Something that an expression does, and that keeps the device from working."""

    kind: CostKind
    op: str
    stack: Stack
    library: str | None
    """The library that did it of its own accord."""
    made_at: Stack = ()
    """Where an upload's host tensor was made."""
    blocking: bool = True
    pinned: bool = False
    again: bool = False
    """Whether this very batch has just been uploaded."""


class Cost(Struct, array_like=True):
    """What an act came to between two beats, on tensors of one shape."""

    act: Act
    shape: tuple[int, ...]
    birth: Birth | None = None
    born: int = 0
    """How many beats came before the host tensor was made."""
    address: int = 0
    digest: int = 0
    count: int = 0
    bytes: int = 0
    seconds: float = 0.0


BeatKind = Literal["optimizer", "backward", "call", "end"]


class Beat(_Event, tag=15):
    """An optimizer step, a backward pass or a model call, with what happened since the beat before."""

    kind: BeatKind
    clock: int
    """The same for the beats of one optimizer or model at one place in the code."""
    costs: list[Cost]
    time: float
    cpu_seconds: float
    threads: int
    host_elements: int
    """The size of the largest tensor that was computed on the host, outside a loader."""
    used_device: bool


MAX_RANKS = 1 << 20


class Joined(_Event, tag=16):
    """The process became a rank of a distributed job."""

    rank: Annotated[int, Meta(ge=0, lt=MAX_RANKS)]
    world_size: Annotated[int, Meta(gt=1, le=MAX_RANKS)]
    backend: str
    time: float


class Exchange(Struct, array_like=True, gc=False):
    """A collective, or one end of a message."""

    op: str
    channel: str
    """Its ranks make the exchanges of one channel in the same order."""
    site: Site | None
    sends: bool
    receives: bool


SENT_BYTES = 2
"""Of the digest of what was sent. It only tells ranks apart, and no verdict rests on it."""


class Exchanged(_Event, tag=17):
    """A rank's exchanges since its last outcome."""

    position: int
    exchanges: list[Exchange] | None
    """None in the file if they are those of the batch before, as they are in a steady loop."""
    digests: bytes


Event = (
    (Started | Loaded | Facts | Ended | Notice | Failed)
    | (Outcome | Place | Ops)
    | (Used | Reading | Clue)
    | (Choice | Called | Read | Beat)
    | (Joined | Exchanged)
)
