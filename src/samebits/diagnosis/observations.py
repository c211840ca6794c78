"""What a report says beside the verdict and its causes."""

import signal
import statistics
from itertools import pairwise

from samebits.diagnosis.artifacts.description import describe_difference
from samebits.diagnosis.causes import WORDINGS
from samebits.diagnosis.matching import Comparison, Difference, is_void
from samebits.diagnosis.origin import Origin, differing_parts
from samebits.diagnosis.ranks import Onset
from samebits.diagnosis.suspects import ORDERS, uses, varied
from samebits.frameworks import FRAMEWORKS, Framework
from samebits.launch.command import NOT_REACHED
from samebits.launch.trial import SPINNING_TIMEOUTS, Trial
from samebits.recording.events import Knob, Outcome, Source
from samebits.recording.outcome_kinds import OUTCOME_KINDS
from samebits.recording.reader import Recording
from samebits.report.result import FirstDifference, Harmless, Result
from samebits.report.wording import count, ranks_named

_NAMED_TENSORS = 3
_TIMED_STEPS = 5
POOLS = "The tasks of a pool can only be compared in runs that reach their end."
NO_COMMON_OUTCOME = "The runs have no outcome in common: no weights, model output, file or printed number."
NOTHING_OBSERVED = (
    "Nothing was observed: the command trained no weights, called no model, wrote no file and printed no "
    "number. samebits.mark(name, value) compares any value."
)


def framework_of(recording: Recording) -> Framework:
    """The one that did the computing, of those that were imported."""
    loaded = [loaded.framework for process in recording.processes.values() for loaded in process.loaded]
    working = [clue.detail for _, clue in recording.clues("computes")]
    return FRAMEWORKS[[*working, *loaded][0]]


def steps_of(recording: Recording) -> int:
    def last(kind: str) -> int:
        return max((outcome.step + 1 for outcome in recording.outcomes if outcome.kind == kind), default=0)

    return last("step") or last("update")


def extent(reference: Recording) -> str:
    """How far runs matched that matched this one."""
    steps = steps_of(reference)
    if not reference.cuts:
        return f"through all {count(steps, 'step')}" if steps > 1 else "to the end"
    calls = max(ended.calls for ended in reference.cuts)
    return f"through step {steps - 1}" if steps else f"through {count(calls, 'model call')}"


def never_reached(reference: Trial) -> list[str]:
    if reference.ending == "exited":
        return []
    recording = reference.recording
    evaluated = any(o.kind == "output" and not o.provisional and o.step for o in recording.outcomes)
    missed = (
        ["a second epoch"]
        if any(recording.clues("epoch")) and not any(recording.clues("second-epoch"))
        else []
    )
    missed += ["evaluation"] if steps_of(recording) and not evaluated else []
    return [
        f"The runs were cut short, and never reached {', '.join(missed)}{' or ' if missed else ''}"
        "the script's end."
    ]


def why_failed(trial: Trial, timeout: float, which: str) -> Result | None:
    """The result to give if the launch crashed or hung."""
    if trial.ending == "crashed":
        code = trial.exit_code or 0
        how = f"failed with exit code {code}"
        if code < 0:
            how = f"was killed by signal {-code} ({signal.strsignal(-code)})"
        return Result(
            verdict="inconclusive", summary=f"{which} {how}.", output=trial.output_tail(), error=True
        )
    if trial.failed:
        silent = (
            f"computed and printed nothing for {timeout:g} s"
            if trial.ending == "idle"
            else f"kept busy for {SPINNING_TIMEOUTS * timeout:g} s without a step or any output"
        )
        summary = f"{which} seems to hang: it {silent}. If it only needs longer, raise --timeout."
        return Result(verdict="inconclusive", summary=summary, output=trial.output_tail())
    return None


def why_unusable(trial: Trial, timeout: float, which: str = "The command") -> Result | None:
    """The result to give if the launch can tell nothing."""
    if failed := why_failed(trial, timeout, which):
        return failed
    recording = trial.recording
    if failure := recording.failure:
        return Result(
            verdict="inconclusive",
            summary=f"The recorder failed: {failure}.",
            output=trial.output_tail(),
            error=True,
        )
    if not recording.processes:
        summary = f"Nothing was observed: {NOT_REACHED}"
    elif recording.outcomes or recording.artifacts:
        return None
    else:
        summary = NOTHING_OBSERVED
    return Result(verdict="inconclusive", summary=summary, output=trial.output_tail())


def why_no_proof(comparison: Comparison) -> str | None:
    """Why it means nothing that the runs have no difference."""
    matched = comparison.matched
    weights = [outcome for outcome in matched if outcome.is_change]
    if comparison.lost:
        return f"One run lacks results that the other has from {comparison.lost}. A process may have died."
    if not comparison.has_matches:
        return POOLS if comparison.skipped_pools else NO_COMMON_OUTCOME
    if (matched and all(map(is_void, matched))) or (weights and is_void(weights[-1])):
        first = next(outcome for outcome in weights or matched if is_void(outcome))
        return f"The results are NaN from step {first.step}, and NaN proves nothing."
    return None


def name_of(outcome: Outcome) -> str:
    return OUTCOME_KINDS[outcome.kind].label.format(name=outcome.name)


def onset(difference: Difference, first: FirstDifference) -> str:
    when = f"from step {first.step}" if difference.outcome.is_change else f"in the {first.outcome}"
    if (
        first.step
        and not difference.outcome.is_change
        and not OUTCOME_KINDS[difference.outcome.kind].is_after_steps
    ):
        when += f", after {count(first.step, 'equal step')}"
    if not (began := difference.onset):
        return when
    everywhere = len(began.ranks) == began.world_size
    return f"{when}, on all ranks alike" if everywhere else f"{when}, beginning on {ranks_named(began.ranks)}"


def _passage(began: Onset) -> str:
    if exchange := began.exchange:
        where = f"{exchange.op} at {exchange.site}" if exchange.site else exchange.op
        if len(began.ranks) == began.world_size:
            return f"Each rank differs by itself, before {where}."
        return f"The other ranks receive it through {where}."
    if len(began.ranks) == began.world_size:
        return "All ranks send the same values, so it begins in a collective's own sum or after the last one."
    return "It does not come from another rank."


def first_difference(difference: Difference, origin: Origin | None) -> FirstDifference:
    outcome = difference.outcome
    parts = differing_parts(difference)
    weights = outcome.is_change
    if origin:
        op, module, site = origin.place.op, origin.place.module, origin.place.site
    else:
        op, site = outcome.name, outcome.site
        module = parts[0].name.rpartition(".")[0] or None if parts and weights else None
    what = name_of(outcome)
    if difference.field:
        what = describe_difference(difference.field)
        op = op if origin else name_of(outcome)
    elif not (difference.a and difference.b):
        what = "number of steps" if weights else f"{what}, which only one run had"
    file, line = (site.file, site.line) if site else (None, None)
    first = FirstDifference(outcome.step, op, module, file, line, what, difference.source)
    if len(outcome.parts) > 1 and not weights:
        first.tensors = [part.name for part in parts[:_NAMED_TENSORS]]
    if began := difference.onset:
        first.rank, first.ranks, first.passage = began.ranks[0], began.ranks, _passage(began)
    return first


def harmless(reference: Recording, matching: Recording, held: frozenset[Knob]) -> list[Harmless]:
    """What the user's own lines let vary in a launch that matched."""
    unwritten = {clue.site for _, clue in reference.clues("never-written")}
    found = []
    for knob, used in uses(reference).items():
        if knob in held or knob.site is None or knob.source not in WORDINGS:
            continue
        if knob.source in (*ORDERS, Source.HASH):
            shown = bool(varied(knob, reference, matching))
        elif knob.source is Source.MEMORY:
            shown = knob.site in unwritten
        else:
            is_draw = knob.source is Source.TORCH_RANDOM and used.via == "torch"
            shown = is_draw or (knob.source is not Source.IDENTITY and used.via is None)
        if shown:
            found.append(Harmless(WORDINGS[knob.source].kind, knob.site.file, knob.site.line))
    return found


def step_seconds(recordings: list[Recording]) -> float | None:
    """The lower quartile of the fastest launch, since other load only ever adds time.

    The first steps are left out: they warm up, and are watched more closely. Without training, a
    model call counts as a step.
    """

    def gaps(recording: Recording) -> list[float]:
        trains = steps_of(recording)
        lanes = (
            [
                o.time
                for o in p.outcomes
                if o.position >= 2 and (o.is_change if trains else o.kind == "output")
            ]
            for p in recording.processes.values()
        )
        return [later - earlier for times in lanes for earlier, later in pairwise(times)]

    timed = (found for found in map(gaps, recordings) if len(found) >= _TIMED_STEPS)
    return min((statistics.quantiles(found)[0] for found in timed), default=None)
