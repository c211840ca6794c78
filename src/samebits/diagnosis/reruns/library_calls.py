"""Finds the calls into libraries that return different values for equal arguments."""

import math
from collections.abc import Sequence

from samebits.diagnosis.divergent_calls import (
    DivergentCall,
    find_divergent_calls,
    find_replay_errors,
    read_calls,
)
from samebits.diagnosis.experiments import Experiments, Rerun
from samebits.diagnosis.reruns.noise import MEASUREMENTS
from samebits.diagnosis.search import smallest_sufficient
from samebits.launch.trial import Trial
from samebits.probe.plan import CallTrace
from samebits.recording.events import Knob, Site

_MAX_ATTEMPTS = 3
"""A race can give equal results by chance, so a launch that should differ is repeated."""
_MAX_ROUNDS = 3
"""One divergent call can hide the next, whose inputs then differ."""


class CallSearch:
    """Compares a baseline launch that holds `baseline_knobs` with launches that hold `varied_knobs`."""

    def __init__(
        self, experiments: Experiments, baseline_knobs: frozenset[Knob], varied_knobs: frozenset[Knob]
    ) -> None:
        self._experiments = experiments
        self._baseline_knobs, self._varied_knobs = baseline_knobs, varied_knobs
        self.sufficient_calls: list[DivergentCall] = []
        """A minimal set of calls whose replay made a launch match the baseline."""
        self.untested_calls: list[DivergentCall] = []
        """Divergent calls whose outputs could not be replayed."""
        self._replays: dict[frozenset[Site], Rerun] = {}
        if experiments.instrumented:
            self._search_calls()

    def confirm_calls(self) -> bool:
        """Returns whether replaying `sufficient_calls` matches again, and not replaying them differs."""
        is_repeated = self._is_match(self._replay_calls(self.sufficient_calls))
        return is_repeated and self._find_differing_run() is not None

    def feeds_other_call(self, call: DivergentCall) -> bool:
        """Returns whether `call` changes the inputs of another of `sufficient_calls`.

        That call cannot be replayed without `call`, so the effect of `call` on the outcome is untested.
        """
        other_calls = [other for other in self.sufficient_calls if other is not call]
        return bool(
            other_calls and find_replay_errors(self._get_replay(other_calls).recording, "other-inputs")
        )

    def _search_calls(self) -> None:
        self._baseline = self._launch(CallTrace(), "digesting the calls into libraries")
        has_calls = not self._baseline.failed and any(read_calls(self._baseline.recording))
        rerun = self._find_differing_run() if has_calls else None
        candidates: dict[Site, DivergentCall] = {}
        for _ in range(_MAX_ROUNDS):
            divergent_calls = self._find_preceding_calls(rerun)
            new_calls = {call.site: call for call in divergent_calls if call.site not in candidates}
            if not new_calls:
                return
            candidates |= new_calls
            self._replays.clear()
            self._baseline = self._launch(
                CallTrace(frozenset(candidates)), "saving what library calls return"
            )
            if self._baseline.failed:
                return
            calls = list(candidates.values())
            rerun = self._get_replay(calls)
            if self._is_match(rerun):
                minimal = smallest_sufficient(
                    calls, lambda subset: self._is_match(self._get_replay(subset)), 1
                )
                self.sufficient_calls, self.untested_calls = minimal or [], []
                return
            failed_sites = find_replay_errors(rerun.recording, "not-restorable")
            self.untested_calls = [
                divergent
                for site, divergent in candidates.items()
                if site in failed_sites and not divergent.call.has_hidden_inputs
            ]

    def _find_preceding_calls(self, rerun: Rerun | None) -> list[DivergentCall]:
        """Returns the divergent calls that returned before the first differing outcome of `rerun`."""
        if rerun is None or rerun.difference is None:
            return []
        step, outcome_time = rerun.difference.when
        calls = find_divergent_calls(self._baseline.recording, rerun.recording)
        return [divergent for divergent in calls if math.isinf(step) or divergent.call.time <= outcome_time]

    def _get_replay(self, calls: Sequence[DivergentCall]) -> Rerun:
        """Returns the cached launch that replayed `calls`, or launches it."""
        sites = frozenset(call.site for call in calls)
        if sites not in self._replays:
            self._replays[sites] = self._replay_calls(calls)
        return self._replays[sites]

    def _find_differing_run(self) -> Rerun | None:
        for _ in range(_MAX_ATTEMPTS):
            rerun = self._compare_launch(CallTrace(), "comparing the calls into libraries")
            if rerun.difference:
                return rerun
        return None

    def _replay_calls(self, calls: Sequence[DivergentCall]) -> Rerun:
        trace = CallTrace(frozenset(call.site for call in calls), str(self._baseline.scratch))
        label = f"the call at {calls[0].site}" if len(calls) == 1 else f"{len(calls)} library calls"
        return self._compare_launch(trace, f"replaying {label}")

    def _is_match(self, rerun: Rerun) -> bool:
        return rerun.matches and not rerun.comparison.lost and rerun.trial.ending == self._baseline.ending

    def _compare_launch(self, trace: CallTrace, purpose: str) -> Rerun:
        trial = self._launch(trace, purpose, self._baseline)
        return self._experiments.judge(self._baseline, trial, self._varied_knobs)

    def _launch(self, trace: CallTrace, purpose: str, baseline: Trial | None = None) -> Trial:
        knobs = self._varied_knobs if baseline else self._baseline_knobs
        # Printed timings must not make a replay differ.
        return self._experiments.launch_tracing_calls(knobs | {MEASUREMENTS}, trace, purpose, baseline)
