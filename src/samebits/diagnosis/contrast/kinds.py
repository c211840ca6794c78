"""The words for each way in which two set-ups can differ. `docs/causes.md` explains each kind.

An explanation says what differs. It states no mechanism, since no launch tests one.
"""

from typing import NamedTuple

from samebits.diagnosis.contrast.examination import Examination


class Kind(NamedTuple):
    explanation: str
    fix: str


KINDS = {
    "threads": Kind(
        "The sides use different thread counts.",
        "use the same number of threads on both sides: samebits run --set threads=N",
    ),
    "cpu-isa": Kind(
        "The sides use different CPUs or instruction sets.",
        "on x86, cap both sides at one instruction set: samebits run --set cpu_isa=avx2",
    ),
    "backend": Kind("The sides select their kernels differently.", "select the same kernels on both sides"),
    "precision": Kind(
        "The sides compute with different precision.",
        "use the same precision on both sides, and full float32 where it matters",
    ),
    "batch-size": Kind(
        "The sides use different batch sizes.",
        "use the same batch size on both sides, padding the last batch if need be",
    ),
    "worker-count": Kind(
        "The sides use different numbers of loader workers.",
        "use the same num_workers on both sides, or seed each sample's draws from its index and the epoch",
    ),
    "file-order": Kind(
        "The folder's files are listed in another order on the two sides.", "sort the listing"
    ),
    "hash-order": Kind(
        "The sides use different hash seeds.",
        "sort the set; samebits check finds the line",
    ),
    "device": Kind(
        "The sides run on different devices.",
        "compare with a tolerance or, for PyTorch, use samebits run --mode portable on both",
    ),
    "library-version": Kind(
        "The sides use different interpreters or library versions.",
        "install the same versions on both sides",
    ),
    "input": Kind(
        "The sides differ in their data, their arguments or their code.",
        "give both sides the same data, arguments and code",
    ),
    "unknown": Kind(
        "The recordings do not show how that reaches the result.", "make it the same on both sides"
    ),
}
ARITHMETIC = frozenset(
    {"threads", "cpu-isa", "backend", "precision", "batch-size", "device", "library-version"}
)
OTHER_STREAM = Kind(
    "The sides draw other random numbers here.",
    "seed both sides alike; across devices, add --set draws=cpu",
)


def wording_of(kind: str, examination: Examination) -> Kind:
    if examination.grade == "defect":
        return Kind(
            "One side runs a kernel that is wrong against float64 on its own inputs.",
            "avoid that kernel, and report it to its makers",
        )
    if examination.nature == "stream":
        return OTHER_STREAM
    # The fixes of these kinds assume an error of arithmetic, such as "compare with a tolerance".
    is_refuted = examination.magnitude and not (examination.grade or examination.magnitude.is_rounding_sized)
    return KINDS["unknown" if kind in ARITHMETIC and is_refuted else kind]
