"""Compares two recordings."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from samebits.artifacts.exclusions import Exclusions
from samebits.diagnosis import coverage, observations
from samebits.diagnosis.apart.environments import best_supported, notes_on, pins
from samebits.diagnosis.apart.hosts import Hosts
from samebits.diagnosis.apart.stored import Stored
from samebits.diagnosis.artifacts.description import describe_difference
from samebits.diagnosis.artifacts.policy import MatchPolicy
from samebits.diagnosis.artifacts.tolerance import is_field_within
from samebits.diagnosis.causes import cause_at
from samebits.diagnosis.contrast import differing, model_calls, sizes
from samebits.diagnosis.contrast.choices import choices_of
from samebits.diagnosis.contrast.defects import write_script
from samebits.diagnosis.contrast.examination import SIDES, Examination, op_name
from samebits.diagnosis.contrast.kinds import OTHER_STREAM, wording_of
from samebits.diagnosis.contrast.pairing import Pairing
from samebits.diagnosis.contrast.suspicions import Evidence, fact_of, rank
from samebits.diagnosis.hints import SourceLine
from samebits.diagnosis.matching import Difference, is_void
from samebits.diagnosis.replicas import drifted
from samebits.diagnosis.tensors.gaps import Tolerance
from samebits.recording.events import Site
from samebits.recording.manifest import Manifest, side_by_side
from samebits.report.result import Cause, Result, Suspicion, inconclusive
from samebits.settings import ALLOWED_VARIABLES

_MAX_CAUSES = 3
_FACTS_OF_A_CAUSE = 4
_PINS = {"defect": "whatever holds that kernel", "stream": "the seeds, with samebits run"}
_ONLY_ROUNDING = "Pin only if you need the same bits. Otherwise compare with --rtol and --atol."
_ALIKE = (
    "The two set-ups show no difference that matters. samebits check finds why a command does not repeat."
)
_UNPROVEN = "Two recordings prove no cause. Where one machine can run both sides, samebits compare does."
_NOTHING_SHOWS = (
    "No difference between the environments accounts for it. The command may not repeat by itself."
)


def diff_recordings(
    a: Path, b: Path, tolerance: Tolerance | None, exclusions: Exclusions | None = None
) -> Result:
    sides = Hosts(a), Hosts(b)
    trains = [any(outcome.is_change for outcome in side.recording.outcomes) for side in sides]
    flaw = sides[0].flaw or sides[1].flaw
    # Under one command, a side that made no step is a difference.
    scripts = [_script(side.home().manifest) for side in sides]
    two_commands = trains[0] != trains[1] and scripts[0] != scripts[1] and not flaw
    pairing = Pairing(
        sides[0].recording,
        sides[1].recording,
        (sides[0].state, sides[1].state),
        two_commands,
        MatchPolicy(exclusions or Exclusions()),
    )
    role = pairing.first.source if pairing.first else None
    homes = sides[0].home(role), sides[1].home(role)
    one, other = (home.manifest for home in homes)
    if pairing.first:
        result = _differing(homes, pairing)
        if tolerance and not pairing.comparison.lost:
            _apply(tolerance, result, pairing, one)
        result.notes += notes_on(one.environment, other.environment)
    else:
        result = differing.same(pairing, "recordings")
    if flaw and result.verdict != "differs":
        return inconclusive(f"The recording {flaw}. Up to there, no difference shows.")
    if flaw:
        result.complete = False
        result.notes.insert(0, f"The recording {flaw}.")
    if result.verdict == "same":
        coverage.report_unobserved(result, sides[0].unobserved + sides[1].unobserved)
    if result.verdict == "same":
        result.pin = []
        if not pairing.comparison.has_artifacts:
            result.notes.append(
                "A recording of format 1 holds no files and no output, so those were not compared."
            )
    result.environments = side_by_side(one.sections(), other.sections())
    for side, home, name in zip(sides, homes, SIDES, strict=True):
        result.replicas += drifted(side.recording, home.source_line, name)
    return result


def _script(manifest: Manifest) -> list[str]:
    return [word for word in manifest.command[1:] if not word.startswith(("-", "digest:"))]


def _differing(sides: tuple[Stored, Stored], pairing: Pairing) -> Result:
    def source_line(site: Site) -> str:
        return sides[0].source_line(site) or sides[1].source_line(site)

    assert pairing.first
    examination = Examination.of(pairing.a, pairing.b, pairing.first)
    unseen = None if examination.judgement else pairing.first
    candidates = chain(_later_with_ops(pairing), differing.later_leaps(pairing))
    for leap in candidates if examination.grade == "rounding" or unseen else ():
        later = Examination.of(pairing.a, pairing.b, leap)
        if later.is_more_than_rounding or (later.judgement and not examination.judgement):
            examination, unseen = later, None
            break
        unseen = unseen or (None if later.judgement else leap)
    result = differing.differs(pairing, examination, "recordings", source_line)
    mismatches = model_calls.mismatches(examination) if examination.nature != "arithmetic" else []
    choices = choices_of(pairing.a, pairing.b)
    one, other = (side.manifest for side in sides)
    evidence = Evidence.of(examination, one.environment, other.environment, bool(mismatches))
    result.suspicions = rank(side_by_side(one.sections(), other.sections()), choices, evidence)
    lines = {fact_of(chosen): chosen.site for chosen in choices if chosen.is_of_data}
    for kind, found in list(_by_kind(result.suspicions).items())[:_MAX_CAUSES]:
        result.causes.append(
            _cause(kind, found, lines.get(found[0].fact) or examination.site, examination, source_line)
        )
    of_model = [cause_at(m.site, "input", False, m.fix, m.explanation, source_line) for m in mismatches]
    if of_model:
        result.causes = [
            cause for cause in result.causes if cause.kind in ("file-order", "worker-count")
        ] + of_model
    result.pin = pins(result.suspicions)
    result.causes = result.causes or [_unexplained(examination, source_line)]
    result.pin = result.pin or [_PINS.get(examination.grade or examination.nature, "not known yet")]
    result.notes.append(_UNPROVEN if best_supported(result.suspicions) else _ALIKE)
    if examination.grade == "rounding" and not unseen:
        result.notes.append(_ONLY_ROUNDING)
    if result.numerics:
        variables = [
            {k: v for k, v in manifest.environment.variables.items() if k in ALLOWED_VARIABLES}
            for manifest in (one, other)
        ]
        result.numerics.script = write_script(examination, variables, imports=False)
    is_checked = examination.judgement and all(op.op.detail for op in examination.judgement.stretch)
    if not pairing.first.field and (unseen or not (is_checked or evidence.nature in ("stream", "data"))):
        result.closer_look = _closer_look(one, unseen or examination.difference)
    if (found_at := examination.judgement) and found_at.nature == "unclear" and not mismatches:
        result.notes.insert(
            0,
            f"The gap leaps in or after {op_name(found_at.place)} "
            f"at {found_at.place.site}, and what was recorded does not show why.",
        )
    return result


def _later_with_ops(pairing: Pairing) -> list[Difference]:
    """In a closer look, the window may lie after the first difference."""
    traced = (
        d
        for d in pairing.comparison.everything
        if d.b and any(p.producer is not None for p in d.outcome.parts)
    )
    return [first for first in islice(traced, 1) if first is not pairing.first]


def _by_kind(suspicions: list[Suspicion]) -> dict[str, list[Suspicion]]:
    kinds: dict[str, list[Suspicion]] = {}
    for suspicion in best_supported(suspicions):
        kinds.setdefault(suspicion.kind, []).append(suspicion)
    return kinds


def _cause(
    kind: str, found: list[Suspicion], site: Site | None, examination: Examination, source_line: SourceLine
) -> Cause:
    wording = wording_of(kind, examination)
    facts = "; ".join(str(suspicion.fact) for suspicion in found[:_FACTS_OF_A_CAUSE])
    said = [f"{found[0].support.capitalize()}, as {found[0].reason}. {facts}.", wording.explanation]
    return cause_at(site, kind, False, wording.fix, said, source_line)


def _unexplained(examination: Examination, source_line: SourceLine) -> Cause:
    if examination.batches or examination.grade == "defect":
        kind = "batch-size" if examination.batches else "backend"
        wording = wording_of(kind, examination)
        return cause_at(examination.site, kind, False, wording.fix, [wording.explanation], source_line)
    if examination.nature == "unclear" and examination.judgement:
        return cause_at(examination.site, "unknown", False, "take the closer look below", [], source_line)
    said = [OTHER_STREAM.explanation] * (examination.nature == "stream") + [_NOTHING_SHOWS]
    return cause_at(examination.site, "unknown", False, "run samebits check on each side", said, source_line)


def _apply(tolerance: Tolerance, result: Result, pairing: Pairing, manifest: Manifest) -> None:
    """What counts is what the run ends with. The weights on the way there need only be as many."""
    ends = [
        d for d in pairing.comparison.everything if not (d.field or (d.outcome.is_change and d.a and d.b))
    ]
    steps = [d for d in pairing.comparison.everything if d.outcome.is_change and d.a and d.b]
    if steps and not any(difference.outcome.kind == "final" for difference in ends):
        ends.append(max(steps, key=lambda difference: difference.when))
    verdicts = [(sizes.is_within(d, tolerance), observations.name_of(d.outcome)) for d in ends]
    verdicts += [
        (is_field_within(field, tolerance), describe_difference(field))
        for field in pairing.comparison.get_fields("result")
    ]
    allowed = f"rtol={tolerance.rtol:g} and atol={tolerance.atol:g}"
    if beyond := next((name for within, name in verdicts if within is False), None):
        result.notes = [note for note in result.notes if note != _ONLY_ROUNDING]
        result.summary += f" Beyond {allowed}: the {beyond}."
        return
    if void := next((difference for difference in ends if is_void(difference.outcome)), None):
        result.verdict = "inconclusive"
        result.summary = (
            f"Inconclusive. The {observations.name_of(void.outcome)} is NaN, and NaN proves nothing."
        )
    elif all(within for within, _ in verdicts) and pairing.common_rows is None:
        result.verdict, result.summary = "same", f"Same within {allowed}, although not bit for bit."
        result.causes, result.closer_look, result.notes = [], None, []
        result.printed = []
        coverage.report_comparison(result, pairing.comparison)
    else:
        result.verdict = "inconclusive"
        result.summary = (
            f"Inconclusive. What was kept is within {allowed}, but some results were not kept whole."
        )
        result.closer_look = [*_record_command(manifest, "none")]


def _closer_look(manifest: Manifest, difference: Difference) -> list[str]:
    position = difference.outcome.position
    steps = ["--steps", str(position + 1)] if difference.outcome.is_change else []
    return [*_record_command(manifest, f"{position}:{position + 1}", *steps)]


def _record_command(manifest: Manifest, ops: str, *options: str) -> Iterator[str]:
    yield from ("samebits", "record", "-o", "closer", "--whole", "--ops", ops, *options)
    if manifest.mode != "none":
        yield from ("--mode", manifest.mode, "--seed", str(manifest.seed))
    yield "--"
    # A manifest keeps no argument's value.
    yield from (word.partition("digest:")[0] + "..." * ("digest:" in word) for word in manifest.command)
