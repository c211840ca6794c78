"""Ranks the differences between two environments by what the recordings say."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from samebits.diagnosis.contrast.choices import Chosen
from samebits.diagnosis.contrast.examination import Examination
from samebits.diagnosis.contrast.kinds import ARITHMETIC
from samebits.diagnosis.contrast.numerics import Nature
from samebits.frameworks import FRAMEWORK_PACKAGES, FRAMEWORKS
from samebits.recording.environment import Environment, is_numerical_package
from samebits.recording.events import Grade
from samebits.recording.manifest import Fact
from samebits.report.result import Suspicion
from samebits.settings import kind_of

Support = Literal["likely", "possible", "unlikely"]

_ORDER: tuple[Support, ...] = ("likely", "possible", "unlikely")
_KINDS_BY_SECTION = {"libraries": "library-version", "packages": "library-version", "flags": "backend"}
_CHANGES_DRAWS = {
    *("seed", "mode"),
    *FRAMEWORK_PACKAGES,
    *(flag for framework in FRAMEWORKS.values() for flag in framework.stream_flags),
}
_ALSO_IN = {"libraries": "packages", "flags": "settings"}
_KINDS_BY_NAME = {
    r"architecture|CPU|CPU kernels|instruction sets|system": "cpu-isa",
    r"cores": "threads",
    r"world size": "batch-size",
    r"GPU|GPU in use|compute capability": "device",
    r"driver": "library-version",
    r".* precision|default dtype": "precision",
}
_OF_GPU = re.compile(r"(?i)cuda|cudnn|cublas|nccl|gpu|nvidia|tf32|triton|^driver$|compute capability")
_OF_CPU = re.compile(
    r"(?i)cpu|mkl|blas|onednn|dnnl|omp_|threads|^cores$|^system$|^architecture$|instruction sets"
)
# The ops that a library or a flag has a part in.
_SERVES = {
    r"(?i)cudnn|conv precision|rnn precision": r"conv|rnn|lstm|gru|cudnn|batch_norm",
    r"(?i)onednn|dnnl": r"conv|rnn|mkldnn|gelu",
    r"(?i)^mkl": r"mm|mv|dot|linear|linalg|attention|fft|cos|sin|tan|exp|log|erf|sqrt",
    r"(?i)blas|matmul precision": r"mm|mv|dot|linear|linalg|attention",
    r"(?i)attention": r"attention|softmax|bmm",
    r"(?i)nccl": r"c10d",
}
_ADDS_UP = re.compile(r"sum|mean|norm|var|std|mm|mv|dot|conv|rnn|attention|loss|backward")


@dataclass(frozen=True)
class Evidence:
    """What is known of a difference. For two environments alone, nothing is."""

    nature: Nature = "unclear"
    grade: Grade | None = None
    ops: str = ""
    """The names of those that do the harm."""
    other_ops: bool = False
    on_gpu: tuple[bool, bool] | None = None
    exceeds_rounding: bool = False

    @classmethod
    def of(
        cls, examination: Examination, a: Environment, b: Environment, has_other_inputs: bool = False
    ) -> "Evidence":
        found = examination.judgement
        ops = " ".join([*(op.place.op for op in found.stretch), found.place.op]) if found else ""
        nature = "data" if has_other_inputs and examination.nature == "unclear" else examination.nature
        magnitude, on_gpu = examination.magnitude, (a.used_gpu, b.used_gpu)
        exceeds_rounding = bool(magnitude and not magnitude.is_rounding_sized)
        return cls(nature, examination.grade, ops, bool(examination.other_ops), on_gpu, exceeds_rounding)


def _kind_of(fact: Fact) -> str:
    if fact.section in ("hardware", "libraries", "flags"):
        for pattern, kind in _KINDS_BY_NAME.items():
            if re.fullmatch(pattern, fact.name):
                return kind
    known = kind_of(fact.name) if fact.section in ("flags", "variables", "settings") else None
    return known or _KINDS_BY_SECTION.get(fact.section, "input")


def rank(facts: Sequence[Fact], choices: Sequence[Chosen], evidence: Evidence) -> list[Suspicion]:
    equal = {fact.name for fact in facts if fact.a == fact.b}
    # A package is also there as a library, and a setting as the flag that it set.
    twice = {(_ALSO_IN.get(fact.section), fact.name.lower()) for fact in facts}
    libraries = {fact.name for fact in facts if fact.section == "libraries"}
    absent = FRAMEWORKS.keys() - libraries if libraries else ()
    unread = tuple(prefix for name in absent for prefix in FRAMEWORKS[name].variables)
    differing = [(fact_of(chosen), chosen.kind) for chosen in choices if chosen.differs] + [
        (fact, _kind_of(fact))
        for fact in facts
        if fact.a != fact.b
        and (fact.section, fact.name) not in twice
        and not (fact.section == "variables" and fact.name.startswith(unread))
    ]
    if evidence.exceeds_rounding:  # Another batch size then changes what is computed, and not just kernels.
        differing = [(fact, "input" if kind == "batch-size" else kind) for fact, kind in differing]
    found = [Suspicion(fact, kind, *_weigh(fact, kind, evidence, equal)) for fact, kind in differing]
    return sorted(found, key=lambda suspicion: _ORDER.index(suspicion.support))


def fact_of(chosen: Chosen) -> Fact:
    values = ("one order", "another") if chosen.name == "listing" else chosen.values
    return Fact("choices", f"{chosen.name} at {chosen.site}", *values)


def _weigh(fact: Fact, kind: str, evidence: Evidence, equal: set[str]) -> tuple[Support, str]:
    name = fact.name.partition(" at ")[0]
    if fact.section == "packages" and not is_numerical_package(name):
        return "unlikely", "not known to change numbers"
    if fact.section == "packages" and None in (fact.a, fact.b):
        return "unlikely", "both ran, and only one has it"
    if fact.section == "git":
        return "unlikely", "the code that ran is listed by file"
    if name == "Python":
        return "unlikely", "does no arithmetic itself"
    if kind == "threads" and "threads" in equal:
        return "unlikely", "both use the same number of threads"
    if kind in ARITHMETIC and evidence.on_gpu:
        if _OF_GPU.search(name) and not any(evidence.on_gpu):
            return "unlikely", "neither side used a GPU"
        if _OF_CPU.search(name) and not _OF_GPU.search(name) and any(evidence.on_gpu):
            return "unlikely", "the model ran on a GPU"
    if evidence.nature == "arithmetic":
        return _for_arithmetic(name, kind, evidence)
    if evidence.nature == "stream":
        if kind in ("device", "worker-count") or name in _CHANGES_DRAWS:
            return "likely", "it can change which random numbers are drawn"
        if kind in ARITHMETIC:
            return "unlikely", "it draws no random numbers"
        return "possible", "it may change a seed"
    if evidence.nature == "data":
        if kind not in ARITHMETIC or kind == "batch-size":
            return "likely", "the ops were given other values"
        if kind != "library-version" or _OF_GPU.search(name) or _OF_CPU.search(name):
            return "unlikely", "the gap is too large for arithmetic"
    if evidence.ops and kind in ("threads", "cpu-isa"):
        return "unlikely", "it changes only rounding, and the gap is larger"
    return "possible", "it can change kernels" if kind in ARITHMETIC else "it can change what is computed"


def _for_arithmetic(name: str, kind: str, evidence: Evidence) -> tuple[Support, str]:
    op = evidence.ops.split()[-1]
    if kind not in ARITHMETIC:
        return "unlikely", f"{op} was given the same values"
    if kind == "precision" and evidence.grade != "reduced-precision":
        return "unlikely", "the error is not that of fewer bits"
    if kind == "device":
        return "likely", f"{op} ran on another device"
    if evidence.on_gpu and evidence.on_gpu[0] != evidence.on_gpu[1] and kind != "precision":
        return "possible", "the devices differ anyway"
    for library, served in _SERVES.items():
        if re.search(library, name):
            serves = re.search(served, evidence.ops)
            return ("likely", f"it computes {op}") if serves else ("unlikely", f"it has no part in {op}")
    if evidence.grade == "reduced-precision":
        if kind == "precision":
            return "likely", f"{op} has the error of fewer bits"
        return "possible", "its defaults may keep fewer bits"
    if name in FRAMEWORK_PACKAGES and (evidence.grade == "defect" or evidence.other_ops):
        return "likely", f"it chooses and holds the kernel of {op}"
    if evidence.grade == "rounding" and kind == "threads":
        if _ADDS_UP.search(evidence.ops):
            return "likely", f"{op} can split its sums over threads"
        return "unlikely", f"{op} adds nothing up"
    if evidence.grade == "rounding" and kind in ("cpu-isa", "batch-size") and name != "CPU":
        return "likely", f"it can select the kernel of {op}"
    if kind == "library-version" and not (
        name in FRAMEWORK_PACKAGES or _OF_GPU.search(name) or op == "lift_fresh"
    ):
        return "unlikely", f"it has no part in {op}"
    return "possible", f"it may change the kernel of {op}"
