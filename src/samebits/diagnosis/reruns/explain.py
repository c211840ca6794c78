"""Given two runs that differ, finds the causes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from samebits.diagnosis import causes, races
from samebits.diagnosis.causes import WORDINGS, Finding
from samebits.diagnosis.experiments import Experiments, Rerun
from samebits.diagnosis.matching import Difference
from samebits.diagnosis.observations import extent
from samebits.diagnosis.origin import Origin, find_origin
from samebits.diagnosis.reruns.library_calls import CallSearch
from samebits.diagnosis.reruns.unheld import name_unheld
from samebits.diagnosis.search import first_that_matters, smallest_sufficient
from samebits.diagnosis.suspects import FILES, HASH_SEED, LIKELY, Suspect, rank, varied
from samebits.recording.events import ClueKind, Knob, Site, Source
from samebits.recording.outcome_kinds import OUTCOME_KINDS

_ROUNDS_BESIDE_A_RACE = 2
_ROUNDS_BEFORE_A_RACE = 4


@dataclass
class Explanation:
    findings: list[Finding] = field(default_factory=list)
    matching: Rerun | None = None
    """The launch that matched with only the causes held."""
    origin: Origin | None = None
    untested: list[Suspect] = field(default_factory=list)
    """Likely suspects behind a difference that could not be held."""


class Explainer:
    def __init__(self, experiments: Experiments, rival: Rerun) -> None:
        """What `rival` held stays held throughout."""
        assert rival.difference
        self._experiments, self._rival, self._difference = experiments, rival, rival.difference
        self._reference = experiments.reference.recording
        self._results = {rival.held: rival}
        free = [knob for knob in experiments.whole_process_knobs if knob not in rival.held]
        ranked = rank(self._reference, rival.recording, self._difference, free)
        self._suspects = [suspect for suspect in ranked if not rival.held.issuperset(suspect.knobs)]
        self._horizon: Difference | None = None

    def explain(self) -> Explanation:
        racing = races.shared_state(self._reference, self._rival.recording) or races.changed_arrival(
            self._reference, self._rival.recording
        )
        if any(suspect.source is Source.DATASET_WORKERS for suspect in self._suspects[:1]):
            racing = None  # Holding that knob serializes the workers that share the generator.
        likely = [suspect for suspect in self._suspects if suspect.score >= LIKELY]
        guesses = 0 if racing else min(2, len(likely))
        culprits = smallest_sufficient(self._suspects, self._suffices, guesses)
        if culprits:
            rounds = _ROUNDS_BESIDE_A_RACE if racing else any(c.score < LIKELY for c in culprits)
            if self._is_no_luck(culprits, rounds):
                return Explanation(self._convict(culprits), self._result(self._knobs(culprits)))
        return self._explain_rest(likely)

    def _knobs(self, suspects: Sequence[Suspect]) -> frozenset[Knob]:
        return self._rival.held.union(*(suspect.knobs for suspect in suspects))

    def _result(self, held: frozenset[Knob], purpose: str = "") -> Rerun:
        if held not in self._results:
            self._results[held] = self._experiments.holding(held, purpose)
        return self._results[held]

    def _matches(self, result: Rerun) -> bool:
        if self._horizon and result.difference:
            return (
                result.difference.when > self._difference.when
                and result.difference.when[0] >= self._horizon.when[0] - 1
            )
        return result.matches and result.comparison.covers(self._difference)

    def _suffices(self, suspects: Sequence[Suspect]) -> bool:
        if len(suspects) > 2 or len(suspects) == len(self._suspects) > 1:
            named = "everything" if len(suspects) == len(self._suspects) else f"{len(suspects)} suspects"
        else:
            named = " and ".join(_label(suspect.knobs[0], len(suspect.knobs) == 1) for suspect in suspects)
        return self._matches(self._result(self._knobs(suspects), f"holding {named} equal"))

    def _convict(self, culprits: list[Suspect]) -> list[Finding]:
        held, findings = self._knobs(culprits), []
        reach = extent(self._reference)
        if horizon := self._horizon:
            is_after_steps = OUTCOME_KINDS[horizon.outcome.kind].is_after_steps
            reach = "through the last step" if is_after_steps else f"through step {horizon.outcome.step - 1}"
        for culprit in culprits:
            knob = first_that_matters(
                culprit.knobs,
                lambda freed: self._matches(
                    self._result(held.difference(freed), f"freeing {_label(freed[-1], True)}")
                ),
            )
            search = CallSearch(self._experiments, held, held - {knob}) if knob == HASH_SEED else None
            others = ", and the other causes," if len(culprits) > 1 else ""
            proof = f"With {WORDINGS[knob.source].noun}{others} held equal, 2 runs matched {reach}."
            for call in [*(search.sufficient_calls if search else ())] or (None,):
                site = call.site if call else self._site_of(knob, held, search)
                finding = causes.from_knob(knob, site, self._reference, self._rival.recording, proof)
                if call:
                    finding.cause.explanation.insert(1, causes.describe_call(call, "under another hash seed"))
                findings.append(finding)
        return findings

    def _site_of(self, knob: Knob, held: frozenset[Knob], search: CallSearch | None) -> Site | None:
        """Returns the line to report for `knob`, which has none if it belongs to the whole process."""
        if knob.source is Source.DATASET_WORKERS:
            shared_draws = self._rival.recording.clues("shared-generator")
            return next((clue.site for _, clue in shared_draws if clue.site), knob.site)
        if knob not in (FILES, HASH_SEED):
            return knob.site
        if knob == FILES:
            recording = self._result(held - {FILES}, "starting from the first run's files").recording
            kinds: tuple[ClueKind, ...] = ("leftover-read", "leftover-seen", "leftover-folder")
            looks = next(filter(None, ([clue for _, clue in recording.clues(kind)] for kind in kinds)), [])
            # A checkpoint is written after the first step; a cache of the data, which seldom matters, before.
            trained = min((o.time for o in self._reference.outcomes if o.is_change), default=0)
            late = [clue for clue in looks if self._experiments.lab.written_at(clue.detail) > trained]
            if looks:
                return (late or looks)[0].site
        if knob == HASH_SEED:
            watched = (
                k for s in self._suspects if s.source in (Source.STRING_SET, Source.HASH) for k in s.knobs
            )
            lines = [clue.site for _, clue in self._reference.clues("set-passed")]
            lines += [k.site for k in watched if varied(k, self._reference, self._rival.recording)]
            lines += [call.site for call in search.untested_calls] if search else []
            if lines:
                return lines[0]
        origin = find_origin(self._reference, self._rival.recording, self._difference)
        return origin.place.site if origin else self._difference.outcome.site

    def _explain_rest(self, likely: list[Suspect]) -> Explanation:
        """The runs differ with every knob held."""
        rest = self._result(self._knobs(self._suspects), "holding everything equal")
        difference = rest.difference or self._difference
        explanation = Explanation(untested=likely)
        if likely and self._difference.when[0] < difference.when[0] - 1:
            self._horizon = difference  # Up to there, experiments still mean something.
            culprits = smallest_sufficient(likely, self._suffices, guesses=1)
            if culprits and self._is_no_luck(culprits, _ROUNDS_BEFORE_A_RACE):
                explanation.findings = self._convict(culprits)
                explanation.untested = [suspect for suspect in likely if suspect not in culprits]

        findings, origin = name_unheld(self._experiments, self._rival, rest)
        if not explanation.findings:
            explanation.origin = origin
        explanation.findings += findings
        return explanation

    def _is_no_luck(self, culprits: list[Suspect], rounds: int) -> bool:
        """A race that happens to come out as in the reference would convict whatever was being held.

        A true cause passes each round: held, the runs match, and freed, they part where they did before.
        """
        for _ in range(rounds):
            if not self._matches(
                self._experiments.holding(self._knobs(culprits), "holding it again, against luck")
            ):
                return False
            freed = self._experiments.holding(self._rival.held, "freeing it again, against luck").difference
            if freed is None or (self._horizon and freed.a is not self._difference.a):
                return False
        return True


def _label(knob: Knob, with_line: bool) -> str:
    wording = WORDINGS[knob.source]
    return f"{wording.kind} at {knob.site}" if with_line and knob.site else wording.noun
