"""What a verb found. Encoded as it stands, without the pictures, this is the JSON report."""

from typing import Literal

from msgspec import Struct, field

from samebits.recording.environment import Environment
from samebits.recording.events import Grade
from samebits.recording.manifest import FORMAT, Fact

Verdict = Literal["same", "differs", "inconclusive"]
Side = Literal["A", "B"]


class FirstDifference(Struct):
    step: int
    op: str
    module: str | None
    file: str | None
    line: int | None
    outcome: str
    process: str
    tensors: list[str] = []
    """The first that differ, of an output, a save or a mark that has several."""
    rank: int | None = None
    """The first of `ranks`."""
    ranks: list[int] = []
    """Those of a distributed job on which it began. The others only received it."""
    passage: str | None = None


class Cause(Struct):
    kind: str
    file: str | None
    line: int | None
    proven: bool
    fix: str
    code: str
    explanation: list[str]


class Drifted(Struct):
    """Replicas of the weights that part within one run."""

    step: int
    ranks: list[int]
    side: Side | None
    file: str | None
    line: int | None
    code: str
    explanation: list[str]
    fix: str


class Harmless(Struct):
    kind: str
    file: str
    line: int


class Numerics(Struct, kw_only=True):
    """The op that does the most harm, where both sides got the same inputs."""

    grade: Grade = field(name="class")
    op: str
    module: str | None
    backward: bool
    file: str | None
    line: int | None
    relative_error: float
    """Of the further side against float64 or, without that check, between the sides."""
    errors: tuple[float | None, float | None] = (None, None)
    """Each side's against float64."""
    further: Side | None = None
    code: str = ""
    explanation: list[str] = []
    script: str | None = None
    """The path of a script that shows a defect."""


class Gap(Struct, kw_only=True):
    """How far apart two tensors are. Side A is the reference."""

    name: str
    size: int = 0
    differing: int = 0
    """How many elements have other bits."""
    outside: int = 0
    """How many of them are beyond the tolerance."""
    relative_error: float | None = None
    """The norm of the difference over the norm of A."""
    largest: float | None = None
    ulps: float | None = None
    """The median over the elements that differ."""
    predictions: tuple[int, int] | None = None
    """In how many rows the largest element is another, and the number of rows."""
    psnr: float | None = None
    mismatch: str | None = None
    """A difference that is not one of values: in dtype, in shape, or that only one side has the tensor."""


class Layer(Struct):
    name: str
    op: str
    file: str | None
    line: int | None
    gap: float
    """The relative error between the sides, after this layer."""
    errors: tuple[float | None, float | None]
    """The largest that one of its ops adds, against float64."""
    role: Literal["introduces", "amplifies", "carries", "equal"]


class Suspicion(Struct):
    """A difference between two environments, and what speaks for it as the cause."""

    fact: Fact
    kind: str
    support: Literal["likely", "possible", "unlikely"]
    reason: str


class Effect(Struct):
    """What one setting does in a sweep."""

    setting: str
    changes: bool | None
    """None if the launch failed."""
    relative_error: float | None = None
    step_time: float | None = None
    """Over that without the setting."""
    where: str = ""


class Picture(Struct):
    """As PNG files."""

    name: str
    a: bytes
    b: bytes
    difference: bytes
    magnified: float
    """The factor by which the difference was brightened."""


class Result(Struct, kw_only=True):
    verdict: Verdict
    complete: bool = False
    launches: int = 0
    first_difference: FirstDifference | None = None
    causes: list[Cause] = []
    repeat_command: list[str] | None = None
    numerics: Numerics | None = None

    summary: str
    steps: int = 0
    repeat_cost: float | None = None
    """The step time under `repeat_command` over that without it."""
    replicas: list[Drifted] = []
    harmless: list[Harmless] = []
    printed: list[tuple[str, str]] = []
    """Printed lines and values of files that differ. Under the verdict `same`, those are noise."""

    sides: tuple[str, str] | None = None
    gaps: list[Gap] = []
    """The largest first."""
    layers: list[Layer] = []
    by_step: list[tuple[int, float]] = []
    """The relative error of the weights, from samples."""
    environments: list[Fact] = []
    suspicions: list[Suspicion] = []
    pin: list[str] | None = None
    """What to make equal on both sides. Empty if nothing needs it, None if that was not asked."""
    closer_look: list[str] | None = None
    """A command to run on both sides."""
    effects: list[Effect] = []
    pictures: list[Picture] = []

    notes: list[str] = []
    output: str = ""
    """The end of what a command printed before it failed."""
    error: bool = False

    @property
    def exit_code(self) -> int:
        return 2 if self.error else {"same": 0, "differs": 1, "inconclusive": 3}[self.verdict]


class Mismatch(Struct):
    rule: str
    message: str
    fix: str


class EnvironmentReport(Struct, kw_only=True):
    """What `samebits env` found. `samebits diff` reads two of these."""

    format: int = FORMAT
    findings: list[Mismatch]
    environment: Environment

    @property
    def exit_code(self) -> int:
        return int(bool(self.findings))


def inconclusive(why: str) -> Result:
    return Result(verdict="inconclusive", summary=f"Inconclusive. {why}")
