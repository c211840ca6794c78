"""What `spread` and `drift` found. Each adds its keys to those of every result."""

import math

from msgspec import Struct

from samebits.recording.environment import Environment
from samebits.recording.manifest import FORMAT
from samebits.report.result import Result, Side

Interval = tuple[float, float]
MOST_SEEDS = 1000


class Run(Struct, kw_only=True):
    seed: int
    value: float | None = None
    problem: str | None = None
    """Why there is no value."""
    failed: bool = False
    """Whether it gave no metric at all, not even NaN."""
    seconds: float = 0.0
    folder: str = ""
    """Where its output and its files are kept."""


class Sample(Struct, kw_only=True):
    """The runs of one side."""

    label: str
    metric: str
    mean: float | None = None
    deviation: float | None = None
    interval: Interval | None = None
    """Of the mean, at 95%."""
    runs: list[Run]
    environment: Environment | None = None

    @property
    def values(self) -> dict[int, float]:
        return {run.seed: run.value for run in self.runs if run.value is not None}


class Contrast(Struct, kw_only=True):
    """Side B, or the published number, minus side A."""

    difference: float
    interval: Interval
    level: float
    margin: float
    """The smallest gap that matters."""
    seeds: int
    seeds_needed: int | None = None
    """To settle an open verdict, if `MOST_SEEDS` are enough."""


class Spread(Result, kw_only=True):
    """This is also what travels between machines."""

    format: int = FORMAT
    contrast: Contrast | None = None
    against: float | None = None
    against_runs: int | None = None
    samples: list[Sample]

    def shown(self, value: float) -> str:
        """To two digits of the smallest thing that is measured here."""
        scales = [sample.deviation for sample in self.samples if sample.deviation]
        scales += [max(map(abs, self.contrast.interval))] if self.contrast else []
        decimals = 1 - math.floor(math.log10(min(filter(None, scales), default=1e-9)))
        return f"{value:.{max(decimals, 0)}f}" if -6 < decimals < 9 else f"{value:.7g}"


class Course(Struct, kw_only=True):
    """How far a run whose weights were moved by one ulp is from the plain one. All distances are relative."""

    ulp: float
    """The distance that they start from."""
    peak: float = 0.0
    amplifies_from: int | None = None
    travelled: float
    """How far the plain run's last weights are from its first."""
    marks: dict[str, tuple[float, float]] = {}
    """The last value in each run."""
    typical: list[float]
    """By step, the median distance over the median weight."""
    overall: list[float]
    """By step, the norm of the distance over that of the weights."""


class Drift(Result, kw_only=True):
    steadier: Side | None = None
    courses: list[Course]
