"""Shows by experiment which printed and written fields are noise.

A launch that differs from the reference is repeated with the same random values and with the reference's
clock. A field that then equals the reference's follows the clock and nothing else.
"""

from typing import TYPE_CHECKING

from samebits.artifacts.collector import count_measurements
from samebits.diagnosis.artifacts import noise_sources
from samebits.diagnosis.artifacts.differences import STRUCTURAL_ASPECTS, FieldDifference
from samebits.diagnosis.suspects import FILES, GLOBAL_GENERATORS, uses
from samebits.recording.events import Knob, Source

if TYPE_CHECKING:
    from samebits.diagnosis.experiments import Experiments, Rerun

MEASUREMENTS = Knob(Source.MEASUREMENTS)
"""The timers and memory counters that are no factor at a line of their own, such as a library's."""
_RANDOM_SOURCES = (
    *GLOBAL_GENERATORS,
    Source.NUMBA_RANDOM,
    Source.OPENCV_RANDOM,
    Source.NEW_GENERATOR,
    Source.URANDOM,
)
_SAVED_GENERATORS = (Source.PYTHON_RANDOM, Source.NUMPY_RANDOM, Source.TORCH_RANDOM)
"""Reading the state of one of these counts as a use, although it draws nothing."""
_CONFIRMING_LAUNCHES = 2
_FEW_VALUES = 2


class NoiseExperiments:
    def __init__(self, experiments: "Experiments") -> None:
        self._experiments, self._policy = experiments, experiments.policy
        used = uses(experiments.reference.recording)
        clocks = [knob for knob in used if knob.source is Source.CLOCK]
        drawn = {
            knob
            for process in experiments.reference.recording.processes.values()
            for knob in process.readings
        }
        draws = [
            knob
            for knob, use in used.items()
            if knob.source in _RANDOM_SOURCES and use.via != "import"
            if knob in drawn or knob.source not in _SAVED_GENERATORS
        ]
        self._timers = frozenset(knob for knob in clocks if noise_sources.is_timer(knob.site))
        self._clocks = frozenset(knob for knob in clocks if not noise_sources.reaches_seed(knob.site))
        self._deciding_clocks = frozenset(k for k in self._clocks if noise_sources.reaches_decision(k.site))
        self._namings = frozenset(knob for knob in draws if noise_sources.is_naming(knob.site))
        self._previews = frozenset(knob for knob in draws if noise_sources.is_preview(knob.site))
        self._other_draws = frozenset(
            knob
            for knob in draws
            if knob.source is not Source.URANDOM and used[knob].via != "seeded"
            if knob not in self._namings | self._previews
        )
        self._random_factors = self._other_draws | (frozenset(clocks) - self._clocks)
        self._measurement_counts = count_measurements(experiments.reference.scratch)
        self._counter_reads = frozenset(
            Knob(Source.MEASUREMENTS, site) for site, _ in self._measurement_counts
        )
        self._launches: list[Rerun] = []

    def classify_fields(self, rerun: "Rerun") -> bool:
        """Tests the fields in which `rerun` differs, if all could be noise. Returns whether any was."""
        differences = rerun.comparison.get_fields("result")
        unlabelled = [d for d in differences if not _is_labelled(d)]
        if rerun.comparison.differs_in_process or not all(map(self._may_follow_timers, unlabelled)):
            return False
        noise_count = len(self._policy.noise_keys)
        if unlabelled and not self._test_unlabelled(rerun, unlabelled):
            return len(self._policy.noise_keys) > noise_count
        if labelled := [d for d in differences if d.key not in self._policy.noise_keys]:
            self._test_labelled(rerun, labelled)
        return len(self._policy.noise_keys) > noise_count

    def _get_labelled_sources(self) -> frozenset[Knob]:
        """Returns the factors that may explain a field whose name or form suggests noise."""
        files = [FILES] if self._experiments.lab.has_leftovers else []
        return frozenset({*self._clocks, *self._namings, MEASUREMENTS, *files})

    def _test_labelled(self, rerun: "Rerun", differences: list[FieldDifference]) -> None:
        """A clock that reaches a branch may explain a timing, but never which files or lines exist."""
        sources = self._get_labelled_sources()
        timings = [d for d in differences if d.label == "measurement" and d.aspect == "value"]
        if len(timings) < len(differences):
            self._record_noise(differences, self._launch(rerun, sources - self._deciding_clocks))
            if not self._deciding_clocks:
                return
        if timings := [d for d in timings if d.key not in self._policy.noise_keys]:
            self._record_noise(timings, self._launch(rerun, sources))

    def _may_follow_timers(self, difference: FieldDifference) -> bool:
        if difference.key in self._policy.result_keys:
            return False
        return bool(self._timers or self._measurement_counts) or self._is_reached_by(
            self._previews, difference
        )

    def _is_reached_by(self, knobs: frozenset[Knob], difference: FieldDifference) -> bool:
        return any(noise_sources.reaches_line(knob.site, difference.site) for knob in knobs)

    def _test_unlabelled(self, rerun: "Rerun", differences: list[FieldDifference]) -> bool:
        """Returns whether all of `differences` are noise."""
        sources = self._timers | self._previews
        # A library that reads the clock more often in one run is steered by it, as under a time budget.
        if count_measurements(rerun.trial.scratch) == self._measurement_counts:
            sources |= {MEASUREMENTS}
        needs_confirming = any(map(self._can_match_by_chance, differences))
        matching = rerun.comparison.get_fields("result")
        for _ in range(1 + _CONFIRMING_LAUNCHES * needs_confirming):
            matching = self._launch(rerun, sources).comparison.select_matching(matching)
            if not {d.key for d in differences} <= {d.key for d in matching}:
                self._policy.result_keys |= {d.key for d in differences} - {d.key for d in matching}
                return False
        self._policy.noise_keys |= {difference.key for difference in matching}
        return True

    def _can_match_by_chance(self, difference: FieldDifference) -> bool:
        """Whether a native generator or a race could give the reference's few values in one more launch."""
        if (difference.field and difference.field.count > _FEW_VALUES) or self._is_reached_by(
            self._previews, difference
        ):
            return False
        return difference.label == "other" or not self._is_reached_by(
            self._timers | self._counter_reads, difference
        )

    def _record_noise(self, differences: list[FieldDifference], experiment: "Rerun") -> None:
        self._policy.noise_keys |= {
            difference.key for difference in experiment.comparison.select_matching(differences)
        }

    def _launch(self, rerun: "Rerun", sources: frozenset[Knob]) -> "Rerun":
        purpose = "with the reference's clock and names, to tell noise from results"
        self._launches.append(self._experiments.launch_holding(rerun.held | sources, purpose))
        return self._launches[-1]

    def find_launch_holding(self, sources: frozenset[Knob]) -> "Rerun | None":
        """Returns the latest of the experiments' launches that fixed at least `sources`."""
        launch = next((launch for launch in reversed(self._launches) if launch.held >= sources), None)
        return launch and self._experiments.rejudge(launch)

    def find_random_timers(self, rerun: "Rerun") -> bool:
        """Tests whether a field that is named like a timer follows a random source, as in a simulation.

        Returns whether one does. It is then a result.
        """
        timers = [d for d in rerun.comparison.get_fields("timer") if not (d.field and d.field.is_library)]
        if not (timers and self._random_factors):
            return False
        sources = self._get_labelled_sources()
        with_clock = self.find_launch_holding(sources) or self._launch(rerun, sources)
        self._record_noise(timers, with_clock)
        timers = [difference for difference in timers if difference.key not in self._policy.noise_keys]
        for _ in range(_CONFIRMING_LAUNCHES):  # A native timer can give the same rounded value by chance.
            if timers:
                purpose = "with the random sources fixed too, to tell a simulated time from a measured one"
                launch = self._experiments.launch_holding(with_clock.held | self._random_factors, purpose)
                timers = launch.comparison.select_matching(timers)
        self._policy.result_keys |= {difference.key for difference in timers}
        return bool(timers)

    def find_late_draw(self, rerun: "Rerun") -> str | None:
        """Names an unseeded draw that can reach only files and output, whose values may match by chance."""
        reference = self._experiments.reference.recording
        last_time = max(
            (outcome.time for outcome in reference.outcomes if outcome.kind != "final"), default=0
        )
        fields = (field for artifact in reference.artifacts or () for field in artifact.fields)
        output_time = max((field.time for field in fields if not field.is_line), default=0)
        late_draws = (
            knob
            for knob, use in uses(reference).items()
            if knob in self._other_draws and last_time < use.time < output_time
        )
        draw = next(late_draws, None) if rerun.comparison.has_matching_fields else None
        return f"the unseeded draw at {draw.site}" if draw else None


def _is_labelled(difference: FieldDifference) -> bool:
    return difference.label in ("measurement", "name") or difference.aspect in STRUCTURAL_ASPECTS
