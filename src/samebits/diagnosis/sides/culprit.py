"""Says how one difference between two set-ups reaches the result."""

from collections.abc import Sequence

from samebits.diagnosis import observations
from samebits.diagnosis.causes import cause_at
from samebits.diagnosis.contrast import differing, model_calls, sizes
from samebits.diagnosis.contrast.choices import Chosen, choices_of
from samebits.diagnosis.contrast.kinds import ARITHMETIC, KINDS, wording_of
from samebits.diagnosis.contrast.pairing import Pairing
from samebits.diagnosis.contrast.suspicions import Evidence, rank
from samebits.diagnosis.hints import source_line
from samebits.diagnosis.reruns import check
from samebits.diagnosis.search import smallest_sufficient
from samebits.diagnosis.sides.bench import Bench, is_at
from samebits.diagnosis.sides.setup import COMMAND, Setup, Undone
from samebits.recording.environment import Environment
from samebits.recording.manifest import side_by_side
from samebits.report.result import Cause, Suspicion
from samebits.report.wording import size
from samebits.settings import kind_of

_HARM = ("rounding", "reduced-precision", None, "defect")
_ROUNDING_KINDS = ARITHMETIC - {"batch-size"}
"""Those that a differing fact suggests. `batch-size` needs the shapes of the batches."""
_SHRINKS = 10
_SHOWN_FACTS = 5


class Culprit:
    """Of the differences that matter, `key` is the only one between `a` and `b`."""

    def __init__(
        self, bench: Bench, key: str, a: Setup, b: Setup, pairing: Pairing, experiments: list[str]
    ) -> None:
        """`experiments` describes the launches that showed `key` to be responsible."""
        assert pairing.first
        self.key, self.a, self.b = key, a, b
        self.notes: list[str] = []
        self._bench, self._pairing, self._experiments = bench, pairing, experiments
        self._difference, self._change = pairing.first, a.change(b, key)
        self.examination = bench.examine(a, b, pairing, pairing.first)
        for leap in differing.later_leaps(pairing) if self.examination.grade == "rounding" else ():
            if (later := bench.examine(a, b, pairing, leap)).is_more_than_rounding:
                self.examination, self._difference = later, leap
                break

    @property
    def harm(self) -> int:
        return _HARM.index(self.examination.grade)

    def causes(self) -> list[Cause]:
        if kind_of(self.key) == "hash-order" and (found := self._of_hash_order()):
            return found
        of_model = self._of_model() if self.key == COMMAND else []
        return of_model or self._of_choices() or [self._of_key()]

    def _of_hash_order(self) -> list[Cause]:
        settings = {key: value for key, value in self.a.settings.items() if key != self.key}
        found = check.causes_of(self._bench.lab, settings, self._bench.limits)
        return [cause for cause in found if cause.kind == "hash-order"]

    def _of_model(self) -> list[Cause]:
        causes = []
        for mismatch in model_calls.mismatches(self.examination):
            undone = [("training", mismatch.site)]
            shrunk = mismatch.is_mode and self._improvement("with eval()", undone)
            proof = [f"With eval(), {shrunk}."] * bool(shrunk)
            said = [*mismatch.explanation, *self.examination.describe_size(), *proof]
            causes.append(cause_at(mismatch.site, "input", bool(shrunk), mismatch.fix, said, source_line))
        return causes

    def _of_choices(self) -> list[Cause]:
        """Takes back what the script chose for itself, on both sides."""
        is_rounding = self.examination.grade == "rounding"
        suspects = [
            chosen
            for chosen in choices_of(self._pairing.a, self._pairing.b)
            if chosen.name != "batch_size"
            and (chosen.differs or not is_rounding or chosen.name != "deterministic")
        ]

        def shrunk(chosen: Sequence[Chosen]) -> str | None:
            lines = " and ".join(dict.fromkeys(str(one.site) for one in chosen))
            return self._improvement(f"without {lines}", undone=[(one.name, one.site) for one in chosen])

        guilty = suspects and smallest_sufficient(suspects, lambda chosen: bool(shrunk(chosen)), guesses=0)
        causes = []
        for chosen in guilty or ():
            undone = "sorted" if chosen.name == "listing" else "taken back"
            proof = f"With {chosen.name} at {chosen.site} {undone} on both sides, {shrunk(guilty or ())}."
            if is_rounding and not chosen.differs:
                self.notes.append(proof)
            else:
                causes.append(self._of_choice(chosen, proof))
        return causes

    def _of_choice(self, chosen: Chosen, proof: str) -> Cause:
        site, (why, fix) = chosen.site, KINDS[chosen.kind]
        if chosen.differs:
            one, other = (value or "the default" for value in chosen.values)
            how = f": {chosen.name} at {site} is {one} on side A and {other} on side B"
            said = [f"It comes from {self._change}{how * (chosen.name != 'listing')}.", why]
            # A flag that follows a variable is set far from the op that it changes, and the user knows where.
            if not (chosen.is_of_data or self.key == COMMAND or kind_of(self.key)):
                site = self.examination.site
        else:
            said = [f"This sets {chosen.name} to {chosen.values[0]}, and so {self._change} matters."]
            fix = "remove this line"
        return cause_at(site, chosen.kind, True, fix, [*said, proof], source_line)

    def _of_key(self) -> Cause:
        examination, kind = self.examination, self._kind()
        wording = wording_of(kind, examination)
        # The launches varied the key. That tests a kind only if the key is a setting of that kind.
        is_proven, fix = kind_of(self.key) is not None, wording.fix
        explanation = [f"It comes from {self._change}.", *self._experiments, *examination.describe_size()]
        if is_proven or kind == "unknown" or examination.grade == "defect" or examination.nature == "stream":
            explanation.append(wording.explanation)
        if self.key == "python" and (suspicions := self._suspicions()[:_SHOWN_FACTS]):
            explanation.append(
                f"The likeliest of what that changes: {'; '.join(str(s.fact) for s in suspicions)}."
            )
        if kind == "batch-size" and examination.batches:
            explanation.append("The batches hold {} and {} items.".format(*examination.batches))
        elif examination.other_ops and examination.grade == "rounding":
            explanation.append("Side A runs {}, and side B {}.".format(*examination.other_ops))
        elif examination.nature != "arithmetic":
            explanation += [
                said for mismatch in model_calls.mismatches(examination) for said in mismatch.explanation
            ]
        for key, value in self._ways_out().items():
            if shrunk := self._improvement(f"with {key}={value}", settings={key: value}):
                explanation.append(f"With {key}={value} on both sides, {shrunk}.")
                fix = f"samebits run --set {key}={value}"
                kind, is_proven = "precision" if key == "tf32" else kind, True
        if not is_proven and kind != "unknown":
            explanation.append(f"The recordings suggest the kind {kind}. No launch tested that.")
        return cause_at(examination.site, kind, is_proven, fix, explanation, source_line)

    def _ways_out(self) -> dict[str, str]:
        """The settings that may do away with the worst of the error."""
        found = self.examination.judgement
        if not (found and found.audit and found.side is not None) or found.audit.grade == "rounding":
            return {}
        on_gpu, op = self._environments[found.side].used_gpu, found.place.op
        if found.grade == "reduced-precision":
            ways = {"tf32": "off"} if on_gpu else {}
        elif "attention" in op:
            ways = {"attention": "math"}
        else:
            ways = {"cudnn" if on_gpu else "onednn": "off"} if any(w in op for w in ("conv", "dnn")) else {}
        return {key: value for key, value in ways.items() if key != self.key}

    def _kind(self) -> str:
        if known := kind_of(self.key):
            return known
        examination = self.examination
        if examination.batches and examination.grade == "rounding":
            return "batch-size"
        if examination.nature in ("stream", "data"):
            return "input"
        if examination.grade == "reduced-precision":
            return "precision"
        if examination.grade == "defect":
            return "backend"
        if examination.grade is None:
            return "input" if model_calls.mismatches(examination) else "unknown"
        return next((found.kind for found in self._suspicions() if found.kind in _ROUNDING_KINDS), "backend")

    @property
    def _environments(self) -> tuple[Environment, Environment]:
        return self._bench.environment(self.a), self._bench.environment(self.b)

    def _suspicions(self) -> list[Suspicion]:
        """What else the key changes, as far as that may be how it works."""
        facts = side_by_side(*(environment.sections() for environment in self._environments))
        ranked = rank(facts, [], Evidence.of(self.examination, *self._environments))
        return [suspicion for suspicion in ranked if suspicion.support != "unlikely"]

    def _improvement(
        self, purpose: str, undone: Sequence[Undone] = (), settings: dict[str, str] | None = None
    ) -> str | None:
        """What a change to both sides does to the gap, if it clearly shrinks it."""
        a, b = (setup.undoing(undone).setting(settings or {}) for setup in (self.a, self.b))
        pairing = self._bench.pair(a, b, purpose)
        if pairing is None or not pairing.reaches(self._difference):
            return None
        if pairing.first is None:
            before = sizes.relative_gap(self._difference)
            gone = f"the error falls from {size(before)} to 0: " if before else ""
            return f"{gone}the sides match {observations.extent(pairing.a)}"
        found = next((d for d in pairing.comparison.everything if is_at(d, self._difference)), None)
        if found is None and self.examination.grade == "rounding":  # It only takes longer to show.
            return None
        for before, after in sizes.before_and_after(self._difference, found):
            if after * _SHRINKS <= before:
                return f"the error falls from {size(before)} to {size(after)}"
        return None
