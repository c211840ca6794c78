"""All that the ops of two recordings say about one differing outcome, in a report's words."""

from dataclasses import dataclass

from samebits.diagnosis.contrast import sizes
from samebits.diagnosis.contrast.layers import layers_of
from samebits.diagnosis.contrast.magnitude import Magnitude, measure_magnitude
from samebits.diagnosis.contrast.numerics import Judgement, Nature, audits_of, judge, verify_rounding
from samebits.diagnosis.hints import SourceLine
from samebits.diagnosis.matching import Difference
from samebits.diagnosis.op_values import is_same_size
from samebits.diagnosis.origin import Origin, Stretch, Trail, follow, is_traceable
from samebits.probe.oplog import GRADIENTS_CALL
from samebits.recording.events import Audit, Grade, Place, Site
from samebits.recording.outcome_kinds import OUTCOME_KINDS
from samebits.recording.reader import Recording
from samebits.report.result import Layer, Numerics, Side
from samebits.report.wording import size

SIDES: tuple[Side, Side] = "A", "B"


def op_name(place: Place) -> str:
    name = f"{place.op} (module {place.module})" if place.module and place.module != place.op else place.op
    return f"the backward pass of this line, in {name}," if place.backward else name


@dataclass
class Examination:
    recordings: tuple[Recording, Recording]
    difference: Difference
    trail: Trail | None
    judgement: Judgement | None
    magnitude: Magnitude | None

    @classmethod
    def of(cls, a: Recording, b: Recording, difference: Difference) -> "Examination":
        trail = follow(a, b, difference)
        # An optimizer makes a full step of a gradient that is pure noise.
        gap = None if difference.outcome.is_change else sizes.relative_gap(difference)
        examination = cls((a, b), difference, trail, None, measure_magnitude((a, b), difference))
        if trail and (judgement := judge(trail.stretches, gap)):
            has_other_batches = examination._find_batch_sizes() is not None
            if has_other_batches and difference.outcome.is_change and judgement.nature == "data":
                # A micro-batch was paired with other rows of a batch, which locates nothing.
                examination.trail = None
                return examination
            has_other_shapes = has_other_batches or any(
                stretch.pair and not is_same_size(*stretch.pair) for stretch in trail.stretches
            )
            is_partial = has_other_shapes or not trail.is_located
            examination.judgement = verify_rounding(
                judgement, trail.stretches, examination.magnitude, is_partial
            )
        return examination

    @property
    def _stretches(self) -> list[Stretch]:
        return self.trail.stretches if self.trail else []

    @property
    def _is_located(self) -> bool:
        return bool(self.trail and self.trail.is_located)

    @property
    def origin(self) -> Origin | None:
        return self.trail.origin if self.trail else None

    @property
    def onset(self) -> tuple[int, int]:
        """Orders examinations that share their side A."""
        ops = self._stretches[0].ops[0] if self._stretches else []
        return self.difference.outcome.position, ops[0].number if ops else 0

    @property
    def nature(self) -> Nature:
        return self.judgement.nature if self.judgement else "unclear"

    @property
    def grade(self) -> Grade | None:
        return self.judgement.grade if self.judgement else None

    @property
    def is_more_than_rounding(self) -> bool:
        """In a way that shows even where the inputs have already drifted apart."""
        return self.grade in ("defect", "reduced-precision") or self.nature == "stream"

    @property
    def site(self) -> Site | None:
        """Where the harm is done or, if that is mere rounding, where it begins."""
        if self.judgement and self.origin:
            is_at_origin = self.grade == "rounding" or not (self.grade or self._is_located)
            return (self.origin if is_at_origin else self.judgement).place.site
        return self.difference.outcome.site

    @property
    def batches(self) -> tuple[int, int] | None:
        """The sides' batch sizes, if they differ and the difference is of rounding size."""
        is_small = self.magnitude and self.magnitude.is_rounding_sized and is_traceable(self.difference)
        return self._find_batch_sizes() if is_small and (self.grade or not self.judgement) else None

    def _find_batch_sizes(self) -> tuple[int, int] | None:
        calls = (
            [c for p in r.processes.values() for c in p.calls if c.inputs and c.name != GRADIENTS_CALL]
            for r in self.recordings
        )
        shapes = [found[0].inputs[0].shape for found in calls if found]
        if not (len(shapes) == 2 and shapes[0] != shapes[1]):
            pairs = (stretch.pair for stretch in self._stretches[:1])
            shapes = [op.place.shape for pair in pairs if pair and not is_same_size(*pair) for op in pair]
        differ = len(shapes) == 2 and all(shapes) and shapes[0][0] != shapes[1][0]
        return (shapes[0][0], shapes[1][0]) if differ and len(shapes[0]) == len(shapes[1]) else None

    @property
    def other_ops(self) -> tuple[str, str] | None:
        """The ops with which the sides begin to differ, if they run other ones."""
        sides = self._stretches[0].ops if self._is_located else ([], [])
        one, other = (", ".join([*dict.fromkeys(op.place.op for op in ops)][-4:]) for ops in sides)
        return (one, other) if one and other and one != other else None

    @property
    def kept_defect(self) -> Audit | None:
        """Of the wrong kernel's calls, the audit of the one whose inputs were kept."""
        found = self.judgement
        if not (found and found.grade == "defect" and found.side is not None and self.trail):
            return None
        calls = [op for op in self.trail.alignment.ops[found.side].values() if op.place.op == found.place.op]
        return next((audit for audit in audits_of(calls) if audit.defect), None)

    def layers(self) -> list[Layer]:
        position = self.difference.outcome.position
        return layers_of(self.trail, position) if self.trail and self._is_located else []

    def describe_size(self) -> list[str]:
        """Says which outcome differs and by how much, and nothing about why."""
        difference, outcome = self.difference, self.difference.outcome
        name = OUTCOME_KINDS[outcome.kind].label.format(name=outcome.name)
        if not (difference.a and difference.b):
            step = f" of step {outcome.step}" if outcome.is_change else ""
            return [f"Only side {SIDES[difference.a is None]} has the {name}{step}."]
        location = [] if outcome.is_change else [f"The difference shows in the {name}."]
        return location + ([self.magnitude.describe()] if self.magnitude else [])

    def numerics(self, source_line: SourceLine) -> Numerics | None:
        found = self.judgement
        if not (found and found.grade):
            return None
        if found.grade == "rounding" and self.origin and not self._is_located:
            return self._describe_unlocated_rounding(self.origin.place, source_line)
        place, site = found.place, found.place.site
        gap = next((stretch.gap for stretch in (found.stretch, *self._stretches) if stretch.gap), 0.0)
        return Numerics(
            grade=found.grade,
            op=place.op,
            module=place.module,
            backward=place.backward,
            file=site.file if site else None,
            line=site.line if site else None,
            relative_error=found.audit.error if found.audit else gap,
            errors=found.errors,
            further=None if found.side is None else SIDES[found.side],
            code=source_line(site) if site else "",
            explanation=self._explain(found),
        )

    def _describe_unlocated_rounding(self, place: Place, source_line: SourceLine) -> Numerics:
        assert self.magnitude  # `verify_rounding` requires it.
        return Numerics(
            grade="rounding",
            op=place.op,
            module=None,
            backward=False,
            file=place.site.file if place.site else None,
            line=place.site.line if place.site else None,
            relative_error=self.magnitude.relative_error,
            code=source_line(place.site) if place.site else "",
            explanation=[
                "The difference is of rounding size. Its layer is unknown: not all kernels could be recorded."
            ],
        )

    def _explain(self, found: Judgement) -> list[str]:
        op, audit, side = op_name(found.place), found.audit, SIDES[found.side or 0]
        sides = zip(SIDES, found.errors, strict=True)
        errors = " and by ".join(f"{size(e)} on side {name}" for name, e in sides if e is not None)
        said = [f"Against float64 on the same inputs, {op} is off by {errors}."] if errors else []
        if found.grade == "defect" and audit:
            said.append(
                f"Side {side}'s kernel is wrong: {audit.dtype} rounding explains up to {size(audit.bound)}."
            )
            if (kept := self.kept_defect) and kept.defect and kept.defect.module:
                said.append(f"The module {kept.defect.module} registered that kernel.")
            if self.origin and self.origin.place.site != found.place.site:
                said.append(f"The sides part earlier, at {self.origin.place.site}, and that does less harm.")
        elif found.grade == "reduced-precision" and audit and audit.grade == found.grade:
            said.append(
                f"Side {side}'s error is as large as TF32's or bfloat16's, although it uses {audit.dtype}."
            )
        elif found.grade == "reduced-precision":
            dtype = audit.dtype if audit else found.place.dtype
            said.append(f"Side {side} computes {op} in {dtype}, and the other with more bits.")
        elif audit and audit.grade == "defect":
            said.append("That is beyond rounding, but both sides share the fault, and differ by less.")
        elif errors:
            further = f" Side {side} is the further from the truth." if found.side is not None else ""
            is_sensitive = audit and audit.error > audit.bound
            why = "Given the op's sensitivity to its inputs, that" if is_sensitive else "That"
            said.append(f"{why} is within rounding, and both results are right.{further}")
        else:
            said.append(f"The sides part in {op.removesuffix(',')}, and by no more than rounding does.")
        return said
