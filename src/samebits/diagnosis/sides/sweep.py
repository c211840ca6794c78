"""`samebits sweep`: which settings change the result on this machine, by how much, and at what cost?"""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from samebits.diagnosis import observations
from samebits.diagnosis.artifacts.description import describe_difference
from samebits.diagnosis.artifacts.policy import get_setting_words
from samebits.diagnosis.contrast.choices import choices_of
from samebits.diagnosis.contrast.ends import end_results
from samebits.diagnosis.contrast.pairing import Pairing
from samebits.diagnosis.coverage import investigate_fully
from samebits.diagnosis.experiments import Limits, in_lab, state_of
from samebits.diagnosis.search import smallest_sufficient
from samebits.diagnosis.sides.bench import Bench
from samebits.diagnosis.sides.settle import settle
from samebits.diagnosis.sides.setup import Setup, Undone
from samebits.launch.lab import Lab
from samebits.recording.environment import Environment
from samebits.report.result import Effect, Result, inconclusive
from samebits.report.wording import count

_OPPOSITE = {"on": "off", "off": "on", "warn only": "on"}
_NARROWER = {"AVX512": ("avx2", "baseline"), "AVX2": ("baseline",)}


def sweep(lab: Lab, settings: Mapping[str, str], limits: Limits) -> Result:
    return in_lab(
        lab, lambda: investigate_fully(lab, limits, partial(_sweep, lab, settings), shortens_epochs=False)
    )


def _sweep(lab: Lab, fixed: Mapping[str, str], limits: Limits) -> Result:
    settled = settle(lab, limits, {"The command": Setup.of(fixed)})
    if isinstance(settled, Result):
        return settled
    bench, (base,), notes = settled
    itself = bench.pair_trials(bench.reference, bench.reference)
    if doubt := observations.why_no_proof(itself.comparison):
        return inconclusive(doubt)
    variations = [
        (key, value) for key, value in _applicable(bench.environment(base), bench) if key not in base.settings
    ]
    effects = [_effect(bench, base, key, value) for key, value in variations]
    effects.sort(key=lambda effect: (not effect.changes, -(effect.relative_error or 0)))
    changing, failed = (sum(effect.changes is state for effect in effects) for state in (True, None))
    tried = count(len(effects), "setting")
    if changing:
        result = Result(verdict="differs", summary=f"The result depends on {changing} of the {tried} tried.")
    elif failed or not effects:
        result = inconclusive(f"The command failed under {failed} of the {tried} tried.")
    else:
        result = Result(
            verdict="same", summary=f"Same {observations.extent(itself.a)} under all {tried} tried."
        )
    result.effects = effects
    result.steps, result.complete = observations.steps_of(itself.a), not itself.a.cuts
    result.notes = [*observations.never_reached(bench.reference), *notes]
    if changing:
        result.notes.append(
            f"For the line and the cause: samebits compare --b {effects[0].setting} -- COMMAND"
        )
    return result


def _applicable(environment: Environment, bench: Bench) -> Iterator[tuple[str, str]]:
    flags = environment.flags
    if any(choice.name == "listing" for choice in bench.reference.recording.choices):
        yield from (("file_order", order) for order in ("sorted", "reversed"))
    yield "hash_seed", "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    if "threads" in flags:
        cores = int(environment.hardware["cores"])
        counts = map(str, sorted({1, cores, max(4, cores)}))  # More than the cores show a larger machine.
        yield from (("threads", number) for number in counts if number != flags["threads"])
    yield from (("cpu_isa", isa) for isa in _NARROWER.get(flags.get("CPU kernels", ""), ()))
    switches = ["deterministic", "onednn"]
    kernels = ["math"]
    if environment.used_gpu:
        switches = ["deterministic", "cudnn", "cudnn_benchmark"]
        kernels += ["flash", "efficient", "cudnn"]
        yield from (("device", "cpu"), ("tf32", "on"), ("tf32", "off"))
    yield from ((name, _OPPOSITE[flags[name]]) for name in switches if name in flags)
    yield from (("attention", kernel) for kernel in kernels if "attention" in flags)


def _effect(bench: Bench, base: Setup, key: str, value: str) -> Effect:
    name, setup = f"{key}={value}", base.setting({key: value})
    trial = bench.run(setup, name)
    bench.policy.setting_words = get_setting_words([key], [value])
    bench.settle_undecided(base, setup)
    pairing = bench.pair_trials(bench.reference, trial)
    if trial.failed:
        return Effect(name, None, where=trial.output_tail().rpartition("\n")[2][:200])
    extents = {observations.extent(side) for side in (pairing.a, pairing.b)}
    if not pairing.first and not (pairing.matches and len(extents) == 1 and state_of(trial) != "unfinished"):
        return Effect(name, None, where="it ended without some of the results")
    if not pairing.first and (undecided := pairing.comparison.get_fields("undecided")):
        return Effect(name, None, where=f"the {describe_difference(undecided[0])} differs, and may be noise")
    plain, varied = (observations.step_seconds([side.recording]) for side in (bench.reference, trial))
    effect = Effect(
        name, bool(pairing.first), step_time=round(varied / plain, 2) if plain and varied else None
    )
    if difference := pairing.first:
        gaps, _ = end_results(pairing.comparison)
        effect.relative_error = max(filter(None, (gap.relative_error for gap in gaps)), default=None)
        effect.where = observations.onset(difference, observations.first_difference(difference, None))
        if key == "file_order" and (lines := _unsorted_listings(bench, base, setup, pairing)):
            effect.where += f", through the listing at {lines}"
    return effect


def _unsorted_listings(bench: Bench, a: Setup, b: Setup, pairing: Pairing) -> str:
    listings = [(c.name, c.site) for c in choices_of(pairing.a, pairing.b) if c.name == "listing"]

    def suffices(lines: Sequence[Undone]) -> bool:
        assert pairing.first
        setups = a.undoing(lines), b.undoing(lines)
        return bench.agree(*setups, pairing.first, "with some listings sorted", until_unlike=True)

    guilty = smallest_sufficient(listings, suffices, guesses=0) if len(listings) > 1 else listings
    return " and ".join(str(site) for _, site in guilty or ())
