"""The words for each cause: its kind, what happens, and the fix. `docs/causes.md` explains each kind."""

import os
from dataclasses import dataclass
from typing import Literal, NamedTuple

from samebits.diagnosis.divergent_calls import DivergentCall
from samebits.diagnosis.hints import SourceLine, iterated_text, purpose_at, source_line
from samebits.diagnosis.races import Race
from samebits.diagnosis.suspects import uses
from samebits.frameworks import Framework
from samebits.probe.roles import is_loader_worker, is_pool_worker
from samebits.recording.events import Clue, Knob, Place, Site, Source
from samebits.recording.reader import Recording
from samebits.report.result import Cause

Cure = Literal["run", "pin"] | None
"""What helps without a change to the code."""


class Wording(NamedTuple):
    kind: str
    noun: str
    """As in "with ... held equal"."""
    explanation: str
    fix: str
    cure: Cure = None


def _unseeded(name: str, call: str) -> Wording:
    explanation = f"This draws from {name} global generator, which has no seed at that point."
    return Wording(
        "unseeded-rng", f"{name} generator", explanation, f"call {call} before this line runs", "run"
    )


WORDINGS = {
    Source.PYTHON_RANDOM: _unseeded("Python's", "random.seed(N)"),
    Source.NUMPY_RANDOM: _unseeded("NumPy's", "numpy.random.seed(N)"),
    Source.TORCH_RANDOM: _unseeded("PyTorch's", "torch.manual_seed(N)"),
    Source.TENSORFLOW_RANDOM: _unseeded("TensorFlow's", "tf.random.set_seed(N)"),
    Source.TENSORFLOW_GENERATOR: Wording(
        "unseeded-rng",
        "TensorFlow's global Generator",
        "This draws from tf.random.get_global_generator(), which tf.random.set_seed does not seed.",
        "call tf.random.set_global_generator(tf.random.Generator.from_seed(N)) before its first use",
        "run",
    ),
    Source.XLA_RANDOM: Wording(
        "unseeded-rng",
        "XLA's generator",
        "Under jit_compile this draws from XLA's own generator, which ignores every seed.",
        "draw from a tf.random.Generator with a seed, or use the stateless op",
        "run",
    ),
    Source.NUMBA_RANDOM: Wording(
        "unseeded-rng",
        "Numba's generator",
        "Compiled code draws from Numba's own generator here. Seeds that are set in Python do not reach it.",
        "call np.random.seed(N), or random.seed(N), inside a @numba.njit function, in each thread that draws",
        "run",
    ),
    Source.OPENCV_RANDOM: Wording(
        "unseeded-rng",
        "OpenCV's generator",
        "This draws from OpenCV's generator, which each worker of the pool carries over from its last task.",
        "pass each task a seed of its own, and call cv2.setRNGSeed(seed) in the task",
        "run",
    ),
    Source.DATASET_WORKERS: Wording(
        "concurrency",
        "the order of loading",
        "Several workers load this random or stateful PyDataset, and their order affects the results.",
        "draw from a generator that is seeded with the epoch and the batch index, or set workers=1",
        "run",
    ),
    Source.NEW_GENERATOR: Wording(
        "entropy",
        "that generator's seed",
        "A generator takes its seed from the operating system here. No global seed reaches it.",
        "give this generator a seed",
        "run",
    ),
    Source.URANDOM: Wording(
        "entropy",
        "those random bytes",
        "This takes random bytes from the system, as uuid, secrets and tempfile do. No seed reaches them.",
        "derive the value from the data or from a counter, or keep it from deciding any order or seed",
        "pin",
    ),
    Source.IDENTITY: Wording(
        "entropy",
        "that id",
        "The process id or object address that is read here affects the results, and varies between runs.",
        "derive the seed from a fixed one and the worker's or rank's number",
    ),
    Source.CLOCK: Wording(
        "clock",
        "the clock",
        "What the clock reads here decides what is computed.",
        "count steps or epochs in place of seconds",
    ),
    Source.STRING_SET: Wording(
        "hash-order",
        "this set's order",
        "This set of strings is iterated in a different order in each process.",
        "iterate over sorted(...) of the set",
        "run",
    ),
    Source.OBJECT_SET: Wording(
        "hash-order",
        "this set's order",
        "The order of this set of objects affects the results. They hash by address, which no seed fixes.",
        "keep the objects in a list or a dict, and use the set only to test membership",
    ),
    Source.HASH: Wording(
        "hash-order",
        "these hashes",
        "hash() of a string or of bytes is salted anew in each process.",
        "use zlib.crc32(text.encode()) or hashlib in place of hash()",
        "run",
    ),
    Source.HASH_SEED: Wording(
        "hash-order",
        "the hash seed",
        "The results depend on Python's hash seed, which decides hash() and the order of sets of strings.",
        "pass sorted lists in place of sets, or set PYTHONHASHSEED before Python starts",
        "run",
    ),
    Source.LISTING: Wording(
        "file-order",
        "the folder's order",
        "The folder's files are listed in a different order in each run.",
        "sort the listing",
        "run",
    ),
    Source.MEMORY: Wording(
        "uninitialized-memory",
        "that memory",
        "This allocates memory without filling it, and some of it is read before anything is written there.",
        "initialise it, or allocate with zeros",
    ),
    Source.FILES: Wording(
        "leftover-state",
        "the files",
        "This picks up what the previous run left behind.",
        "give each run its own output folder, or resume only when asked to",
    ),
}

# Libraries that make a generator for the user, who never sees it.
_OWN_GENERATORS: dict[str | None, str] = {
    **dict.fromkeys(
        ("gym", "gymnasium"),
        "seed each environment, also one for evaluation: env.reset(seed=N) and env.action_space.seed(N)",
    ),
    "albumentations": "pass seed=N to Compose",
}
_NOT_WORTH_NAMING = (None, "torch", "tensorflow", "glob", "os", "pathlib", "import", "seeded", "__main__")
_LIBRARY_SOURCES = (Source.NUMBA_RANDOM, Source.OPENCV_RANDOM)
"""Their wordings already name the library."""
_TASK_SEED_FIX = "pass each task a seed N of its own, and at the start of the task {call}"
_NOTHING_HELPS = "The runs differed with everything else held equal."
_RACES = {
    "weights": (
        "Several {detail} update the same weights, in an order that scheduling decides.",
        "train in one process, or combine the gradients in a fixed order as DistributedDataParallel does",
    ),
    "generator": (
        "Several threads draw from {detail}, so scheduling decides which gets which numbers.",
        "give each thread, or each task, a generator with a seed of its own",
    ),
    "pool-generator": (
        "The workers of a pool draw from {detail}, and scheduling decides which worker gets which task.",
        "give each task a generator with a seed of its own",
    ),
    "loader": ("This loader hands out batches as its workers finish them.", "leave in_order at True"),
    "map-draws": (
        "The parallel calls of this map share a generator, so scheduling decides which gets which numbers.",
        "use stateless random ops with a seed for each element, or drop num_parallel_calls",
    ),
    "map-order": (
        "This hands out elements as its parallel calls finish them.",
        "leave deterministic at True, here and in the dataset's options",
    ),
    "map-python": (
        "This map calls Python in several threads. It is the only evidence found, and was not tested.",
        "drop num_parallel_calls, then look for what the calls share",
    ),
    "arrival": (
        "The same items come through here in a different order in each run.",
        "collect the results in the order of submission, or sort them before they are used",
    ),
    "writes": (
        "Threads or processes write here. Their order may vary, which was not tested.",
        "give each its own result, and combine those in a fixed order",
    ),
    "start": (
        "A thread or process starts here. It is the only evidence found, and was not tested.",
        "try the script with one worker, then look for what the workers share",
    ),
}


@dataclass
class Finding:
    cause: Cause
    site: Site | None
    cure: Cure

    @property
    def is_kernel(self) -> bool:
        return self.cause.kind in ("racy-kernel", "backend")


def cause_at(
    site: Site | None,
    kind: str,
    proven: bool,
    fix: str,
    explanation: list[str],
    source_line: SourceLine,
) -> Cause:
    file, line, code = (site.file, site.line, source_line(site)) if site else (None, None, "")
    return Cause(kind, file, line, proven, fix, code, explanation)


def _finding(
    kind: str, site: Site | None, fix: str, explanation: list[str], cure: Cure = None, proven: bool = False
) -> Finding:
    return Finding(cause_at(site, kind, proven, fix, explanation, source_line), site, cure)


def wording_at(source: Source, site: Site | None) -> Wording:
    if source is Source.CLOCK and purpose_at(site) == "seed":
        return WORDINGS[source]._replace(
            explanation="What the clock reads here affects the results, and the source uses it as a seed.",
            fix="use a fixed seed",
        )
    return WORDINGS[source]


def from_knob(knob: Knob, site: Site | None, a: Recording, b: Recording, proof: str) -> Finding:
    wording, used = wording_at(knob.source, site), uses(a).get(knob)
    explanation, fix = [wording.explanation], wording.fix
    if used and used.via not in _NOT_WORTH_NAMING and knob.source not in _LIBRARY_SOURCES:
        explanation.append(f"It happens inside {used.via}, which this line calls.")
    if knob.source is Source.NEW_GENERATOR and used:
        fix = _OWN_GENERATORS.get(used.via, fix)
    if fix.endswith(" seed") and any(map(is_loader_worker, _users(knob, a))):
        fix += " that derives from the worker's own, torch.initial_seed()"
    if wording.kind == "unseeded-rng":
        explanation += _seeded_elsewhere(knob, a)
        # One seed for each worker would leave the results to scheduling.
        if knob.source is not Source.OPENCV_RANDOM and any(map(is_pool_worker, _users(knob, a))):
            fix = _TASK_SEED_FIX.format(call=fix.removesuffix(" before this line runs"))
    elif wording.cure == "run" and wording.kind == "hash-order":
        explanation += _hash_seed_set_late(a)
        if site and knob.source is Source.STRING_SET and (name := iterated_text(site)):
            fix = f"iterate over sorted({name})"
    elif knob.source is Source.FILES:
        seen = (clue.detail for _, clue in b.clues("leftover-read", "leftover-seen") if clue.site == site)
        explanation += [f"It looks at {os.path.relpath(path)}." for path in seen][:1]
    return _finding(wording.kind, site, fix, [*explanation, proof], wording.cure, proven=True)


def _users(knob: Knob, recording: Recording) -> set[str]:
    return {role for role, p in recording.processes.items() if any(used.knob == knob for used in p.used)}


def _seeded_elsewhere(knob: Knob, recording: Recording) -> list[str]:
    drawing = _users(knob, recording)
    seedings = [(role, clue) for role, clue in recording.clues("seeded") if clue.detail == knob.source.value]
    for role, clue in seedings:
        if role in drawing and knob.source is Source.OPENCV_RANDOM:
            return [f"The seed at {clue.site} applies only to the thread that sets it."]
        if role in drawing:
            return [f"The seed at {clue.site} comes too late for it."]
    for role, clue in seedings:
        if any(child.startswith(f"{role}/") for child in drawing):
            return [f"The seed at {clue.site} is set in the parent, and does not reach this process."]
    return []


def _hash_seed_set_late(recording: Recording) -> list[str]:
    return [
        f"Setting PYTHONHASHSEED at {clue.site} comes too late to change that."
        for _, clue in recording.clues("hash-seed-set")
    ][:1]


def from_race(race: Race) -> Finding:
    explanation, fix = _RACES[race.kind]
    said = [explanation.format(detail=race.detail), _NOTHING_HELPS]
    # With deterministic kernels, a pipeline keeps its order and runs a map that has state in one thread.
    return _finding("concurrency", race.site, fix, said, "run" if race.kind.startswith("map-") else None)


def from_kernel(place: Place, benchmark: Site | None, framework: Framework) -> Finding:
    op = f"{place.op}, in the backward pass of this line," if place.backward else place.op
    seen = f"{op} gave different results for the same inputs."
    if benchmark and "conv" in place.op and not place.backward:
        timed = "In benchmark mode, cuDNN times its algorithms in each run, and may pick different ones."
        return _finding(
            "backend", benchmark, "set cudnn.benchmark = False", [timed, f"At {place.site}, {seen}"], "run"
        )
    fix = framework.deterministic
    if benchmark:
        fix += f", and turn off cudnn.benchmark at {benchmark}"
    return _finding(
        "racy-kernel",
        place.site,
        fix,
        [seen, "The usual reason is threads that add up in a varying order."],
        "run",
    )


def from_kernel_seen(clue: Clue, framework: Framework) -> Finding:
    known = f"{clue.detail} is known to add up in a varying order, but was not observed to differ."
    return _finding("racy-kernel", clue.site, framework.deterministic, [known, _NOTHING_HELPS], "run")


def describe_call(divergent: DivergentCall, condition: str = "for equal arguments") -> str:
    """Returns a sentence that states how the outputs of `divergent` differed under `condition`."""
    call, is_reordered = divergent.call, divergent.differs_only_in_order
    if call.mutates_arguments:
        return f"{call.function_name} modified its receiver or an argument differently {condition}."
    subject = f"Iterating over {call.function_name}" if call.is_iteration else call.function_name
    if is_reordered:
        return f"{subject} returned the same items {condition}. Only their order differs."
    return f"{subject} returned different values {condition}."


def _from_call(divergent: DivergentCall, condition: str, evidence: str, is_proven: bool) -> Finding:
    explanation = [describe_call(divergent, condition)]
    if opaque_site := divergent.call.opaque_site:
        explanation.append(
            f"The argument from {opaque_site} was compared only by the calls that produced it."
        )
    if divergent.differs_only_in_order:
        fix = "sort the result by a unique key, or use the library's option that maintains the order"
    else:
        fix = "look for a seed, thread count or deterministic option of the function, or cache its result"
    return _finding("library-call", divergent.site, fix, [*explanation, evidence], proven=is_proven)


def from_proven_call(divergent: DivergentCall, call_count: int, extent: str) -> Finding:
    others = ", and those of the other calls," if call_count > 1 else ""
    proof = f"With its result{others} replayed, 3 runs matched {extent}. Without that, they differed."
    return _from_call(divergent, "for equal arguments", proof, is_proven=True)


def from_upstream_call(divergent: DivergentCall) -> Finding:
    evidence = "Its result reaches the arguments of another reported call, so it was not tested alone."
    return _from_call(divergent, "for equal arguments", evidence, is_proven=False)


def from_unproven_call(divergent: DivergentCall, is_replayed: bool) -> Finding:
    evidence = "Its result cannot be replayed, so its effect on the outcome was not tested."
    if is_replayed:
        evidence = "With its result replayed, 2 runs matched."
    if divergent.call.has_hidden_inputs:
        evidence += " The cause may also lie in your code or in unreadable state that the arguments hold."
        return _from_call(divergent, "in two runs", evidence, is_proven=False)
    return _from_call(divergent, "for equal arguments", evidence, is_proven=False)


def from_step_count(site: Site | None) -> Finding:
    seen = "The runs match until one of them stops. A library's time limit would do that, but was not tested."
    return _finding("clock", site, WORDINGS[Source.CLOCK].fix, [seen, _NOTHING_HELPS])


def from_addresses(site: Site | None) -> Finding:
    seen = "This uses the addresses of objects, which no seed fixes. Their effect was not tested."
    return _finding("hash-order", site, "order the objects by a counter or a name", [seen, _NOTHING_HELPS])


def from_nothing(site: Site | None, op: str) -> Finding:
    fix = "look for what reaches this line from outside: the network, a database, a C library's generator"
    return _finding(
        "unknown", site, fix, [f"The difference first shows here, in {op}.", _NOTHING_HELPS], "run"
    )
