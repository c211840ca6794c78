"""`samebits compare`: do two set-ups give the same result, and if not, which difference is to blame?"""

import shutil
from collections.abc import Hashable, Iterable, Sequence
from functools import partial

from samebits.diagnosis import observations
from samebits.diagnosis.contrast import differing
from samebits.diagnosis.contrast.defects import write_script
from samebits.diagnosis.contrast.pairing import Pairing
from samebits.diagnosis.coverage import investigate_fully
from samebits.diagnosis.experiments import Limits, in_lab
from samebits.diagnosis.hints import source_line
from samebits.diagnosis.search import smallest_sufficient
from samebits.diagnosis.sides.bench import Bench
from samebits.diagnosis.sides.culprit import Culprit
from samebits.diagnosis.sides.settle import settle
from samebits.diagnosis.sides.setup import CPU_AND_GPU, Setup, Side, implied_by, label_of
from samebits.errors import SamebitsError
from samebits.launch.lab import Lab
from samebits.recording.manifest import side_by_side
from samebits.report.result import Cause, Result, inconclusive

_GPU_TOOLS = ("nvidia-smi", "rocm-smi")


def compare(lab: Lab, sides: Sequence[Side], limits: Limits) -> Result:
    a, b = sides if len(sides) > 1 else _on_cpu_and_gpu(*sides)
    implied, other_command = implied_by(a.settings, b.settings), b.command if b.command != a.command else None
    setups = Setup.of(implied | a.settings), Setup.of(implied | b.settings, other_command)
    result = in_lab(lab, lambda: investigate_fully(lab, limits, partial(_investigate, lab, *setups)))
    result.sides = a.label, b.label
    return result


def _on_cpu_and_gpu(side: Side) -> list[Side]:
    if not any(map(shutil.which, _GPU_TOOLS)):
        raise SamebitsError(
            "with no sides given, compare sets the CPU against a GPU, and this machine has none. "
            "Name the sides, as in --a threads=1 --b threads=2, or try samebits sweep."
        )
    return [Side(side.command, side.settings | own, label_of(own, None)) for own in CPU_AND_GPU]


def _investigate(lab: Lab, a: Setup, b: Setup, limits: Limits) -> Result:
    settled = settle(lab, limits, {"Side A": a, "Side B": b})
    if isinstance(settled, Result):
        return settled
    bench, (a, b), notes = settled
    trials = bench.run(a, ""), bench.run(b, "")
    pairing = bench.pair_trials(*trials, a.command != b.command)
    result = _differing(bench, a, b, pairing) if pairing.first else differing.same(pairing, "sides")
    environments = bench.environment(a), bench.environment(b)
    result.environments = side_by_side(*(environment.sections() for environment in environments))
    if result.verdict == "same":
        for setup, environment in zip((a, b), environments, strict=True):
            if setup.settings.get("device", "cpu") != "cpu" and not environment.used_gpu:
                return inconclusive(
                    "The command never used the GPU. samebits does not move a model there by itself."
                )
    notices = [notice for trial in trials for notice in trial.recording.notices]
    result.notes = list(
        dict.fromkeys([*observations.never_reached(trials[0]), *result.notes, *notes, *notices])
    )
    return result


def _differing(bench: Bench, a: Setup, b: Setup, pairing: Pairing) -> Result:
    keys, first = a.differences(b), pairing.first
    assert first

    def suffices(held: Sequence[str]) -> bool:
        return bench.agree(a, b.like(a, held), first, f"with {' and '.join(held)} as on side A")

    guilty = smallest_sufficient(keys, suffices, guesses=0) or keys
    harmless = [key for key in keys if key not in guilty]
    # Without a harmless key, side B with the guilty ones as on side A is side A, and was not launched.
    extent = observations.extent(pairing.a)
    held = [f"With {' and '.join(guilty)} as on side A, side B matched it {extent}."] if harmless else []
    culprits = []
    for key in guilty:
        # It may need one of the keys that are harmless by themselves.
        for alone in (a.like(b, [key]), b.like(a, set(guilty) - {key})):
            found = bench.pair(a, alone, f"with {key} as the only cause")
            if found and found.first:
                varied = _describe_variation(a.differences(alone), is_side_b=alone == b)
                culprits.append(Culprit(bench, key, a, alone, found, [varied, *held]))
                break
    # Some mixtures of two set-ups cannot run.
    culprits = culprits or [
        Culprit(bench, " and ".join(guilty), a, b, pairing, [_describe_variation(keys, True), *held])
    ]
    culprits.sort(key=lambda culprit: -culprit.harm)

    worst = culprits[0]
    result = differing.differs(pairing, worst.examination, "sides", source_line)
    if len(culprits) > 1:
        earliest = min(culprits, key=lambda culprit: culprit.examination.onset).examination
        result.first_difference = observations.first_difference(first, earliest.origin)
    if result.numerics and result.numerics.grade == "defect":
        variables = [bench.environment(setup).variables | setup.variables for setup in (worst.a, worst.b)]
        result.numerics.script = write_script(worst.examination, variables, imports=True)
    result.causes = _one_for_each_line(cause for culprit in culprits for cause in culprit.causes())
    result.notes += [note for culprit in culprits for note in culprit.notes]
    if harmless:
        result.notes.append(f"Once that is equal, no bit depends on {' or '.join(harmless)}.")
    return result


def _describe_variation(keys: Sequence[str], is_side_b: bool) -> str:
    names = " and ".join(keys)
    if is_side_b:
        return f"The sides differ only in {names}, and each repeated its own result in a second launch."
    return f"Side A gave another result with only {names} as on side B."


def _one_for_each_line(causes: Iterable[Cause]) -> list[Cause]:
    merged: dict[Hashable, Cause] = {}
    for cause in causes:
        kept = merged.setdefault((cause.kind, cause.file, cause.line), cause)
        kept.explanation = list(dict.fromkeys(kept.explanation + cause.explanation))
    return list(merged.values())
